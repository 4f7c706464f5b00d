package merge

import (
	"io/fs"
	"path"
	"strings"

	"github.com/belay-sh/belay/internal/gitfile"
	"github.com/belay-sh/belay/internal/tree"
)

func isGitDir(s sides) bool {
	name := path.Base(s.path)
	return (name == ".git" || name == tree.SharedGit) && (s.before.IsDir() || s.after.IsDir() || s.present.IsDir())
}

// isLock reports a file whose presence tells git that another git is at work.
func isLock(name string) bool {
	return strings.HasSuffix(name, ".lock") || strings.HasPrefix(name, "tmp_") || strings.HasPrefix(name, ".tmp-") || name == "gc.pid"
}

// isScratch reports a file that git overwrites at will.
func isScratch(name string) bool {
	switch name {
	case "FETCH_HEAD", "ORIG_HEAD", "AUTO_MERGE", "COMMIT_EDITMSG", "TAG_EDITMSG", "gc.log":
		return true
	}
	return false
}

// Significant reports whether a change matters to the user. Inside a git
// folder, scratch files and the index that `git status` rewrites do not.
func Significant(t *tree.Trees, c tree.Change) bool {
	if !tree.InGit(c.Path) {
		return true
	}
	name := path.Base(c.Path)
	if isLock(name) || isScratch(name) {
		return false
	}
	return name != "index" || !sameIndex(t, c.From, c.To)
}

func sameIndex(t *tree.Trees, a, b tree.Entry) bool {
	if a.Kind != tree.File || b.Kind != tree.File || a.Ref == b.Ref {
		return a.Same(b)
	}
	x, errX := t.ReadFile(a)
	y, errY := t.ReadFile(b)
	return errX == nil && errY == nil && gitfile.SameIndex(x, y)
}

// differs reports whether anything significant differs between two versions of
// the git folder at dir.
func (m *Merger) differs(dir string, a, b tree.Entry) (found bool, err error) {
	err = m.Trees.Compare(a, b, tree.Filter{}, func(c tree.Change) error {
		c.Path = path.Join(dir, c.Path)
		if found = Significant(m.Trees, c); found {
			return fs.SkipAll
		}
		return nil
	})
	return found, err
}

// at returns the sides of a path beneath s.
func (m *Merger) at(s sides, rel string) (sub sides, err error) {
	sub.path = path.Join(s.path, rel)
	if sub.before, err = m.Trees.Lookup(s.before, rel); err == nil {
		sub.after, err = m.Trees.Lookup(s.after, rel)
	}
	if err == nil {
		sub.present, err = m.Trees.Lookup(s.present, rel)
	}
	return sub, err
}

// repository merges a git folder by meaning.
func (m *Merger) repository(s sides) (tree.Entry, error) {
	switch {
	case !s.before.IsDir() && s.after.IsDir() && s.present.IsDir():
		// The step made the repository. It goes whole or stays whole.
		if used, err := m.differs(s.path, s.after, s.present); err != nil || used {
			return m.keep(s, "a repository that has been used since"), err
		}
		s.after = s.present
		return m.folder(s, always(strict), strict)
	case !s.present.Exists() && s.after.IsDir():
		return s.present, nil
	case !s.before.IsDir():
		return m.folder(s, always(strict), strict)
	}
	repo, err := m.survey(s)
	if err != nil {
		return s.present, err
	}
	dir, err := m.folder(s, repo.rule, strict)
	if err != nil || !dir.IsDir() {
		return dir, err
	}
	if dir, err = repo.writeRefs(dir); err != nil {
		return dir, err
	}
	if dir, err = repo.takeIndexes(dir); err != nil {
		return dir, err
	}
	if edited, err := m.differs(s.path, s.before, s.after); err != nil {
		return dir, err
	} else if edited {
		if dir, err = m.beneath(s, dir, "objects", m.objects); err != nil {
			return dir, err
		}
	}
	return m.beneath(s, dir, "modules", m.modules)
}

// beneath merges one entry of the git folder with its own function, and puts
// the result into dir.
func (m *Merger) beneath(s sides, dir tree.Entry, name string, merge func(sides) (tree.Entry, error)) (tree.Entry, error) {
	sub, err := m.at(s, name)
	if err != nil {
		return dir, err
	}
	e, err := merge(sub)
	if err != nil || e == sub.present {
		return dir, err
	}
	dir, _, err = m.Trees.Set(dir, name, e)
	return dir, err
}

// each merges a folder's differing entries with merge. against is the side
// that before is compared with to find them.
func (m *Merger) each(s sides, against tree.Entry, merge func(sides) (tree.Entry, error)) (tree.Entry, error) {
	pairs, err := m.Trees.Pairs(s.before, against)
	if err != nil {
		return s.present, err
	}
	after, err := m.Trees.List(s.after)
	if err != nil {
		return s.present, err
	}
	present, err := m.Trees.List(s.present)
	if err != nil {
		return s.present, err
	}
	var changed []tree.Entry
	for _, p := range pairs {
		e, err := merge(sides{tree.Join(s.path, p.Name), p.From, tree.Find(after, p.Name), tree.Find(present, p.Name)})
		if err != nil {
			return s.present, err
		}
		e.Name = p.Name
		changed = append(changed, e)
	}
	dir := s.present
	if !dir.IsDir() || s.before.IsDir() && dir.Same(s.after) {
		dir = s.before
	}
	return m.Trees.PutDir(dir, overlay(present, changed))
}

// modules finds the submodules' git folders, whose names may hold slashes.
func (m *Merger) modules(s sides) (tree.Entry, error) {
	if identical(s.before, s.after) {
		return s.present, nil
	}
	head, err := m.at(s, "HEAD")
	switch {
	case err != nil:
		return s.present, err
	case s.before.Kind == tree.Omitted || s.after.Kind == tree.Omitted || s.present.Kind == tree.Omitted:
	case head.before.Kind == tree.File || head.after.Kind == tree.File:
		return m.repository(s)
	case s.present.IsDir() || s.before.IsDir() && !s.present.Exists():
		dir, err := m.each(s, s.after, m.modules)
		if entries, _ := m.Trees.List(dir); err == nil && len(entries) == 0 && !s.before.Exists() {
			return tree.Entry{}, nil
		}
		return dir, err
	}
	return m.merge(s, always(yielding))
}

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
	case isLock(path.Base(s.path)):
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

// reflog returns a log with the old lines and all later ones.
func (m *Merger) reflog(s sides) (tree.Entry, error) {
	if s.before.Kind != tree.File || s.present.Kind != tree.File {
		if !s.present.Exists() && !s.after.Exists() {
			return s.before, nil
		}
		return s.present, nil
	}
	before, _, present, err := m.read(s)
	if err != nil {
		return s.present, err
	}
	return m.Trees.PutFile(s.present, gitfile.MergeLog(before, present))
}
