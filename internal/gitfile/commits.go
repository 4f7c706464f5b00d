package gitfile

import (
	"bytes"
	"io/fs"
	"path"
	"strings"
)

const (
	maxRefs = 100_000
	// maxWalk bounds the bytes that one search of the commits may unpack.
	maxWalk = 1 << 30
)

// A Folder is a git folder, on disk or as it once was. Its methods take paths
// within it, and return nothing for what they cannot read.
type Folder interface {
	Read(name string) []byte
	// List gives each folder's name a final "/".
	List(dir string) []string
}

// Disk is the Folder at a path.
type Disk string

// Read implements [Folder].
func (d Disk) Read(name string) []byte {
	data, _ := ReadFile(path.Join(string(d), name), maxIndex)
	return data
}

// List implements [Folder].
func (d Disk) List(dir string) (names []string) {
	for _, e := range listFolder(path.Join(string(d), dir), maxRefs) {
		if e.Type() == fs.ModeDir {
			names = append(names, e.Name()+"/")
		} else {
			names = append(names, e.Name())
		}
	}
	return names
}

// Resolve returns the object that a name such as HEAD stands for. own and
// common are a worktree's git folder and the one that it shares.
func Resolve(own, common Folder, name string) (ID, bool) {
	data := own.Read(name)
	for range 5 {
		line, _, _ := strings.Cut(string(data), "\n")
		ref, symbolic := strings.CutPrefix(line, "ref: ")
		if !symbolic || !isSafeRef(ref) {
			return ParseID(line)
		}
		if data = common.Read(ref); data == nil {
			packed, _ := PackedRefs(common.Read("packed-refs"))
			return ParseID(packed[ref])
		}
	}
	return "", false
}

// Tips returns what every ref, stash and worktree's HEAD in a common git folder
// names. Refs in the reftable format are not read.
func Tips(common Folder) (tips []ID) {
	add := func(text string) {
		if id, ok := ParseID(strings.TrimSpace(text)); ok {
			tips = append(tips, id)
		}
	}
	add(string(common.Read("HEAD")))
	for _, name := range common.List("worktrees") {
		add(string(common.Read("worktrees/" + name + "HEAD")))
	}
	packed, _ := PackedRefs(common.Read("packed-refs"))
	for queue, n := []string{"refs/"}, 0; len(queue) > 0 && n < maxRefs; queue, n = queue[1:], n+1 {
		name := queue[0]
		if dir, ok := strings.CutSuffix(name, "/"); ok {
			for _, child := range common.List(dir) {
				queue = append(queue, name+child)
			}
			continue
		}
		add(string(common.Read(name)))
		delete(packed, name)
	}
	for _, id := range packed {
		add(id)
	}
	for line := range strings.Lines(string(common.Read("logs/refs/stash"))) {
		if fields := strings.SplitN(line, " ", 3); len(fields) == 3 {
			add(fields[1])
		}
	}
	return tips
}

// Versions calls visit with what the commits reachable from tips have at each
// of paths, nearest commits first, until it returns true for that path. It
// looks at up to limit commits, and passes over what it cannot read.
func (o *Objects) Versions(tips []ID, paths []string, limit int, visit func(path string, e Entry) (done bool)) {
	w := walk{o, visit, map[treeAt]bool{}}
	wanted := new(wanted)
	for _, p := range paths {
		wanted.add(p, p)
	}
	seen, queue, start := map[ID]bool{}, tips[:len(tips):len(tips)], o.Spent
	for ; len(queue) > 0 && len(wanted.names) > 0 && len(seen) < limit && o.Spent-start < maxWalk; queue = queue[1:] {
		id := queue[0]
		if seen[id] {
			continue
		}
		seen[id] = true
		kind, data, err := o.Read(id)
		if err != nil || kind != Commit && kind != Tag {
			continue
		}
		for line := range bytes.Lines(data) {
			field, value, _ := strings.Cut(string(withoutNewline(line)), " ")
			other, ok := ParseID(value)
			if !ok {
				break
			}
			switch field {
			case "tree":
				w.tree(other, wanted)
			case "parent", "object":
				queue = append(queue, other)
			}
		}
	}
}

// wanted is the paths that are still looked for, as a tree.
type wanted struct {
	path  string // if this one is itself
	names map[string]*wanted
}

func (w *wanted) add(rest, path string) {
	name, rest, deeper := strings.Cut(rest, "/")
	if w.names == nil {
		w.names = map[string]*wanted{}
	}
	if w.names[name] == nil {
		w.names[name] = new(wanted)
	}
	if deeper {
		w.names[name].add(rest, path)
	} else {
		w.names[name].path = path
	}
}

type treeAt struct {
	id ID
	at *wanted
}

type walk struct {
	objects *Objects
	visit   func(string, Entry) bool
	seen    map[treeAt]bool
}

func (w *walk) tree(id ID, at *wanted) {
	if w.seen[treeAt{id, at}] {
		return
	}
	w.seen[treeAt{id, at}] = true
	data, _ := w.objects.ReadAs(Tree, id)
	for e := range treeEntries(data, len(id)) {
		child := at.names[e.Path]
		switch {
		case child == nil:
			continue
		case e.Mode == ModeFolder:
			w.tree(e.ID, child)
		case child.path != "" && w.visit(child.path, e):
			child.path = ""
		}
		if child.path == "" && len(child.names) == 0 {
			delete(at.names, e.Path)
		}
	}
}
