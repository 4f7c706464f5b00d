package tree

import (
	"bytes"
	"path"
	"slices"
	"strings"
	"time"
)

// When only part of a workspace goes back, a build tool must not take output
// for newer than its source. A source is therefore given the present time, and
// what is plainly output keeps its recorded one, which is as out of date as it
// was then. For files that could be either, newTimes reverses their order by
// nanoseconds: whatever was built from another restored file now looks older.
type newTimes struct {
	now      int64
	recorded []int64 // sorted
}

func (t *newTimes) after(recorded int64) int64 {
	rank, _ := slices.BinarySearch(t.recorded, recorded)
	return t.now - int64(rank)
}

func isCompiled(name string) bool {
	switch path.Ext(name) {
	case ".o", ".lo", ".ko", ".class", ".pyc", ".rlib", ".beam", ".hi":
		return true
	}
	return false
}

// isProgram reports a linked executable. A shared library may be an input.
func isProgram(e Entry, start []byte) bool {
	return e.Perm&0o100 != 0 && bytes.HasPrefix(start, []byte("\x7fELF")) && !strings.Contains(e.Name, ".so")
}

// survey notes the times and hard links of the files that will be written.
// Whatever cannot be read is reported when its turn comes.
func (a *applier) survey() {
	a.links = map[linkKey]*linkGroup{}
	_ = a.Compare(a.From, a.To, Filter{}, func(c Change) error {
		if c.To.Kind == File && !c.From.SameContent(c.To) {
			a.times.recorded = append(a.times.recorded, c.To.ModTime)
			a.countLink(c.To)
		}
		return nil
	})
	slices.Sort(a.times.recorded)
	a.times.now = time.Now().UnixNano()
}
