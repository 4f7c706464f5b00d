package textdiff

import "bytes"

// settle gives a fixed place to each hunk that has a choice. Among repeated
// lines, an insertion or deletion has the same effect at several places. If two
// diffs placed the same edit differently, a merge would apply it twice. As in
// git, such a hunk joins a neighbour that it can reach, and otherwise goes as
// far down as it can.
func settle(hunks []hunk, old, new []byte) []hunk {
	return slideDown(joinUp(slideDown(hunks, old, new), old, new), old, new)
}

// onlySide returns the lines of a pure insertion or deletion, and their file.
func (h hunk) onlySide(old, new []byte) (data []byte, s span, ok bool) {
	if h.old.empty() {
		return new, h.new, true
	}
	return old, h.old, h.new.empty()
}

func (h hunk) moved(n int) hunk {
	return hunk{span{h.old.start + n, h.old.end + n}, span{h.new.start + n, h.new.end + n}}
}

func join(first, second hunk) hunk {
	return hunk{span{first.old.start, second.old.end}, span{first.new.start, second.new.end}}
}

func slideDown(hunks []hunk, old, new []byte) []hunk {
	settled := hunks[:0]
	for i, h := range hunks {
		last := i == len(hunks)-1
		limit := len(old)
		if !last {
			limit = hunks[i+1].old.start
		}
		if data, s, ok := h.onlySide(old, new); ok {
			h = h.moved(commonHead(data[s.start:], old[h.old.end:limit]))
		}
		if !last && h.old.end == limit {
			hunks[i+1] = join(h, hunks[i+1])
		} else if !bytes.Equal(h.old.of(old), h.new.of(new)) {
			settled = append(settled, h)
		}
	}
	return settled
}

func joinUp(hunks []hunk, old, new []byte) []hunk {
	settled := hunks[:0]
	for _, h := range hunks {
		for len(settled) > 0 {
			above := settled[len(settled)-1]
			gap := old[above.old.end:h.old.start]
			data, s, ok := h.onlySide(old, new)
			if !ok || !bytes.HasSuffix(data[:s.end], gap) || !startsLine(data, s.end-len(gap)) {
				break
			}
			h, settled = join(above, h.moved(-len(gap))), settled[:len(settled)-1]
		}
		settled = append(settled, h)
	}
	return settled
}
