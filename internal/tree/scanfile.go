package tree

import (
	"time"
)

// largeOpenFile is the size above which a file that is merely held open, with
// no mapping seen, is not read again at every step.
const largeOpenFile = 8 << 20

func (p *pass) tooLarge(st *status) bool { return p.maxFile > 0 && st.size > p.maxFile }

func (p *pass) saveFile(sc *scope, at place, n *node, m mark, st *status) error {
	if p.tooLarge(st) {
		p.omit(n, TooLarge)
		// It can shrink through another link, with no event for this name.
		n.restless = st.linked
		return nil
	}
	if st.linked && n.Link != st.ino && !p.thorough {
		p.mu.Lock()
		if p.newLinks == nil {
			p.newLinks = map[uint64]bool{}
		}
		p.newLinks[st.ino] = true
		p.mu.Unlock()
	}
	blind := sc.fs == inMemory && (sc.thorough || sc.folder.watch == 0)
	if m&^markLook == 0 && !blind && n.matches(st) && (!p.doubt || p.trees.holds(n.Ref)) {
		n.restless = n.restless || st.linked
		return nil
	}
	if sc.within != nil && !sc.within.fits() {
		return nil
	}
	if p.largest > 0 && (st.size > p.largest || p.budget.Add(-st.size) < 0) {
		p.omit(n, NoSpace)
		return nil
	}
	for attempt := 0; ; attempt++ {
		steady, err := p.readFile(sc, at, n, st)
		if err != nil || steady {
			return err
		}
		if attempt == 1 || st.size > largeOpenFile {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.busy = append(p.busy, sc.pathOf(n))
			return nil
		}
	}
}

// readFile stores a file, and reports whether it stayed the same meanwhile.
func (p *pass) readFile(sc *scope, at place, n *node, st *status) (steady bool, err error) {
	began := time.Now().UnixNano()
	h, err := at.openAs(st, 0o400)
	if err != nil {
		return false, err
	}
	defer h.close()
	if p.tooLarge(&h.status) {
		return false, errChanged
	}
	written := sc.fs != remote && h.hasWriter()
	fresh := node{Entry: h.describe(n.Name), ino: h.ino, ctime: h.ctime, restless: written || h.linked}
	fresh.unsettled = withinTick(h.ctime, began) || written && (h.size <= largeOpenFile || !p.unmapped[sc.pathOf(n)])
	if fresh.Ref, fresh.Size, err = putContent(p.put, &h, h.size); err != nil {
		return false, err
	}
	steady = fresh.Size == h.size
	if written || fresh.unsettled || h.size > maxChunk {
		after, err := fstat(h.fd)
		steady = steady && err == nil && after.mtime == h.mtime && after.size == h.size
	}
	fresh.unsettled = fresh.unsettled || !steady
	p.replace(n, fresh)
	p.read.Add(fresh.Size + 4096)
	p.progress.add(0, fresh.Size)
	return steady, nil
}

// withinTick reports whether a file changed at ctime could change again after
// now and keep that ctime. The kernel's file clock ticks every 10 ms at worst;
// a time with no fraction comes from a file system that counts in seconds, or
// in two.
func withinTick(ctime, now int64) bool {
	tick := 20 * time.Millisecond
	if ctime%int64(time.Second) == 0 {
		tick += 2 * time.Second
	}
	return ctime > now-int64(tick)
}
