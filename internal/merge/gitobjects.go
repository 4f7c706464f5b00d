package merge

import (
	"path"
	"strings"

	"github.com/belay-sh/belay/internal/tree"
)

// isObject reports a loose object, or a pack or one of its companions.
func isObject(p string) bool {
	dir, name := path.Base(path.Dir(p)), path.Base(p)
	return dir == "pack" && strings.HasPrefix(name, "pack-") ||
		len(dir) == 2 && len(name) >= 38 && strings.Trim(dir+name, "0123456789abcdef") == ""
}

// objects only adds. It compares the old side with the present rather than
// with the step's result: a `git gc` since then may have pruned what the
// restored refs need.
func (m *Merger) objects(s sides) (tree.Entry, error) {
	switch {
	case identical(s.before, s.present):
		return s.present, nil
	case isLock(s.path):
		return m.merge(s, always(lock))
	case path.Base(s.path) == "commit-graphs" && !identical(s.after, s.present):
		return s.present, nil // its files make sense only together
	case isObject(s.path) && !s.before.Exists():
		return s.present, nil
	case isObject(s.path) && !s.present.Exists():
		s.after = s.present
	case s.present.IsDir() && path.Base(s.path) != "commit-graphs" && (s.before.IsDir() || !s.before.Exists()),
		s.before.IsDir() && !s.present.Exists() && path.Base(s.path) != "commit-graphs":
		return m.each(s, s.present, m.objects)
	}
	return m.merge(s, always(yielding))
}
