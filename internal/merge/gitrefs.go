package merge

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/belay-sh/belay/internal/gitfile"
	"github.com/belay-sh/belay/internal/tree"
)

// refs maps a ref's full name to an object id or to "ref: OTHER".
type refs map[string]string

// resolve follows symbolic refs. It returns "" for a branch that does not exist.
func (r refs) resolve(value string) string {
	for range 8 {
		name, symbolic := strings.CutPrefix(value, "ref: ")
		if !symbolic {
			return value
		}
		value = r[name]
	}
	return ""
}

// A repo is the decisions about one git folder, made before its files are merged.
type repo struct {
	*Merger
	sides
	wanted, now refs
	// stayed holds the refs that the step changed and that do not go back.
	stayed map[string]bool
	// forced holds those that go back although they have moved since.
	forced map[string]bool
	// byFile is set if the files that hold refs can simply be put back.
	byFile bool
	// worktrees starts with the main one.
	worktrees []*worktree
	// stash is set if both the step and later work changed the list of stashes.
	stash *stashList
}

func (m *Merger) line(e tree.Entry) (string, error) {
	if e.Kind != tree.File || e.Size > 8192 {
		return "", nil
	}
	data, err := m.Trees.ReadFile(e)
	return strings.TrimSpace(string(data)), err
}

// readRefs reads loose refs over packed ones. A packed-refs file that git
// would refuse counts as empty, and sound is then false.
func (m *Merger) readRefs(dir tree.Entry) (all refs, sound bool, err error) {
	packed, err := m.Trees.Lookup(dir, "packed-refs")
	if err != nil {
		return nil, false, err
	}
	data, err := m.Trees.ReadFile(packed)
	if err != nil {
		return nil, false, err
	}
	all = refs{}
	parsed, parseErr := gitfile.PackedRefs(data)
	maps.Copy(all, parsed)
	err = m.Trees.Compare(tree.Entry{}, dir, tree.Filter{Paths: tree.Paths{"refs"}}, func(c tree.Change) (err error) {
		if c.To.Kind == tree.File && !strings.HasSuffix(c.Path, ".lock") {
			all[c.Path], err = m.line(c.To)
		}
		return err
	})
	return all, parseErr == nil, err
}

// survey decides what becomes of each ref and each HEAD.
func (m *Merger) survey(s sides) (*repo, error) {
	r := &repo{Merger: m, sides: s, stayed: map[string]bool{}, forced: map[string]bool{}}
	before, _, err := m.readRefs(s.before)
	if err != nil {
		return nil, err
	}
	after, _, err := m.readRefs(s.after)
	if err != nil {
		return nil, err
	}
	var sound bool
	if r.now, sound, err = m.readRefs(s.present); err != nil {
		return nil, err
	}
	if err := r.findWorktrees(); err != nil {
		return nil, err
	}
	table, err := m.at(s, "reftable")
	if err != nil {
		return nil, err
	}
	tableMoved := !identical(table.after, table.present)
	if tableMoved && !identical(table.before, table.after) {
		m.keep(table, "refs in a reftable that has changed since")
	}

	r.wanted = maps.Clone(r.now)
	if err := r.decideStash(); err != nil {
		return nil, err
	}
	r.decideRefs(before, after)
	for _, w := range r.worktrees {
		r.decideHead(w, before, after, tableMoved)
	}
	loose, err := m.at(s, "refs")
	if err != nil {
		return nil, err
	}
	packed, err := m.at(s, "packed-refs")
	untouchedSince := len(r.stayed) == 0 && r.stash == nil && identical(loose.after, loose.present)
	r.byFile = identical(packed.after, packed.present) && (!sound || untouchedSince)
	return r, err
}

// restoresShared reports a restore in the folder that other worktrees share.
// It cannot know whose a change there is, so beyond the workspace's own branch,
// HEAD and index it only brings back what is gone.
func (r *repo) restoresShared() bool { return r.restoring && path.Base(r.path) == tree.SharedGit }

func (r *repo) stay(name, reason string) {
	if r.wanted[name] = r.now[name]; r.now[name] == "" {
		delete(r.wanted, name)
	}
	r.stayed[name] = true
	r.Kept = append(r.Kept, Note{tree.Join(r.path, name), reason})
}

func (r *repo) decideRefs(before, after refs) {
	names := maps.Clone(before)
	maps.Copy(names, after)
	for name := range names {
		old, hadOld := before[name]
		left, hadLeft := after[name]
		now, hasNow := r.now[name]
		switch {
		case old == left && hadOld == hadLeft, now == old && hasNow == hadOld, name == stashRef && r.stash != nil:
		case (now != left || hasNow != hadLeft) && r.forward && !strings.HasPrefix(name, "refs/remotes/"):
			if r.forced[name] = r.diverges(name, movedOnBothSides(old)); !r.forced[name] {
				r.stayed[name] = true
			} else if r.wanted[name] = old; !hadOld {
				delete(r.wanted, name)
			}
		case now != left || hasNow != hadLeft:
			r.stay(name, "moved again since")
		case r.restoresShared() && !r.wasCheckedOutHere(name) && now != "":
			r.stayed[name] = true
		case r.isCheckedOutElsewhere(name) && now != "":
			r.stay(name, "checked out in another worktree")
		case hadOld:
			r.wanted[name] = old
		default:
			delete(r.wanted, name)
		}
	}
}

// writeRefs changes the present refs one by one, where their files could not
// simply be put back. A loose ref overrides a packed one, so only a deletion
// touches packed-refs.
func (r *repo) writeRefs(dir tree.Entry) (_ tree.Entry, err error) {
	if r.byFile {
		return dir, nil
	}
	dropped := map[string]bool{}
	for name := range r.now {
		if _, ok := r.wanted[name]; !ok {
			dropped[name] = true
			if dir, _, err = r.Trees.Set(dir, name, tree.Entry{}); err != nil {
				return dir, err
			}
		}
	}
	if len(dropped) > 0 {
		if dir, err = r.unpack(dir, dropped); err != nil {
			return dir, err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.wanted)) {
		if r.wanted[name] != r.now[name] {
			if dir, err = r.writeRef(dir, name); err != nil {
				return dir, err
			}
		}
	}
	return dir, nil
}

func (r *repo) unpack(dir tree.Entry, names map[string]bool) (tree.Entry, error) {
	packed, err := r.Trees.Lookup(dir, "packed-refs")
	if err != nil || packed.Kind != tree.File {
		return dir, err
	}
	data, err := r.Trees.ReadFile(packed)
	if err == nil {
		packed, err = r.Trees.PutFile(packed, gitfile.WithoutPackedRefs(data, names))
	}
	if err == nil {
		dir, _, err = r.Trees.Set(dir, "packed-refs", packed)
	}
	return dir, err
}

func (r *repo) writeRef(dir tree.Entry, name string) (tree.Entry, error) {
	if _, exists := r.now[name]; !exists {
		for other := range r.wanted {
			if other != name && (tree.Within(other, name) || tree.Within(name, other)) {
				r.Kept = append(r.Kept, Note{tree.Join(r.path, name), "its name clashes with the later " + other})
				return dir, nil
			}
		}
	}
	file, err := r.Trees.PutFile(fileIn(dir), []byte(r.wanted[name]+"\n"))
	if err != nil {
		return dir, err
	}
	dir, ok, err := r.Trees.Set(dir, name, file)
	if err == nil && !ok {
		r.Kept = append(r.Kept, Note{tree.Join(r.path, name), "a file is in its way"})
	}
	return dir, err
}

// fileIn returns the mode, owner and time for a new file in a git folder.
func fileIn(dir tree.Entry) tree.Entry {
	return tree.Entry{Perm: dir.Perm & 0o666, UID: dir.UID, GID: dir.GID, ModTime: dir.ModTime}
}
