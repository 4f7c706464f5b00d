package merge

import (
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/belay-sh/belay/internal/gitfile"
	"github.com/belay-sh/belay/internal/tree"
)

func isGitDir(s sides) bool {
	name := path.Base(s.path)
	return (name == ".git" || name == tree.SharedGit) && (s.before.IsDir() || s.after.IsDir() || s.present.IsDir())
}

// isLock reports a path whose presence tells git that another git is at work.
func isLock(p string) bool {
	dir, name := path.Split(p)
	// Elsewhere, such a name could be a branch's or a hook's.
	temporary := strings.Contains(dir, "/objects/") && (strings.HasPrefix(name, "tmp_") || strings.HasPrefix(name, ".tmp-"))
	return temporary || strings.HasSuffix(name, ".lock") || name == "gc.pid"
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
	if isLock(c.Path) || isScratch(name) || isSharedIndex(name) && !c.From.Exists() {
		return false
	}
	return name != "index" || !sameIndex(t, c.From, c.To, nil)
}

func isSharedIndex(name string) bool { return strings.HasPrefix(name, "sharedindex.") }

// sameIndex reports whether two indexes stage the same. beside reads the shared
// part of a split index, and may be nil.
func sameIndex(t *tree.Trees, a, b tree.Entry, beside func(name string) []byte) bool {
	if a.Kind != tree.File || b.Kind != tree.File || a.Ref == b.Ref {
		return a.Same(b)
	}
	x, errX := t.ReadFile(a)
	y, errY := t.ReadFile(b)
	return errX == nil && errY == nil && gitfile.SameSplitIndex(x, y, beside)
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
	case m.restoring && !s.before.Exists() && s.present.IsDir():
		return m.keep(s, "a repository; restore never removes git's objects"), nil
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
	if dir, err = repo.writeStash(dir); err != nil {
		return dir, err
	}
	if dir, err = repo.finishWorktrees(dir); err != nil {
		return dir, err
	}
	if edited, err := m.differs(s.path, s.before, s.after); err != nil || !edited {
		return dir, err
	}
	return m.beneath(s, dir, "objects", m.objects)
}

// rule picks the manner for a path in the git folder.
func (r *repo) rule(s sides) (manner, error) {
	rel := strings.TrimPrefix(s.path, r.path+"/")
	top, _, _ := strings.Cut(rel, "/")
	switch {
	case rel == "objects", rel == stashLog && r.stash != nil:
		return untouched, nil // each has a pass of its own
	case isLock(s.path):
		return lock, nil
	case top == "packed-refs" && r.byFile, top == "refs" && r.byFile:
		return yielding, nil
	case top == "packed-refs", top == "refs":
		return untouched, nil
	case rel == "reftable" && !identical(s.after, s.present):
		return untouched, nil
	case strings.HasPrefix(rel, "logs/refs/") && r.stayed[rel[len("logs/"):]]:
		return allLines, nil
	case tree.Within(rel, "logs/refs"):
		return reflog, nil
	case r.restoresShared() && slices.Contains([]string{"config", "config.worktree", "hooks", "info", "reftable", "shallow"}, top), top == "lfs":
		return missing, nil
	case rel == "config" || rel == "config.worktree":
		return config, nil
	case top == "hooks" || rel == "commondir" || rel == "info/exclude" || rel == "info/attributes":
		return strict, nil
	case rel == "shallow" && !r.byFile:
		return missing, nil // later refs may stand on the boundary it draws
	case rel == "worktrees" || rel == "shallow" || top == "info" || top == "reftable":
		return yielding, nil
	case top != "worktrees":
		return r.worktrees[0].rule(rel), nil
	}
	for _, w := range r.worktrees[1:] {
		if tree.Within(rel, w.dir) {
			return w.rule(strings.TrimPrefix(rel[len(w.dir):], "/")), nil
		}
	}
	return yielding, nil // a worktree that is gone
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
	return m.Trees.PutDir(dir, tree.Overlay(present, changed))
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
