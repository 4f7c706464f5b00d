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
	// byFile is set if the files that hold refs can simply be put back.
	byFile bool
	// worktrees is keyed by the folder that holds a worktree's HEAD and
	// index: "." for the main one.
	worktrees map[string]*worktree
}

type worktree struct {
	head struct{ before, after, present string }
	// foreign is set for a worktree whose files lie outside the workspace.
	foreign bool
	// returns is set if HEAD, and what belongs with it, goes back.
	returns bool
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
	r := &repo{Merger: m, sides: s, stayed: map[string]bool{}, worktrees: map[string]*worktree{}}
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

	r.decideRefs(before, after)
	for _, w := range r.worktrees {
		r.decideHead(w, before, after, tableMoved)
	}
	loose, err := m.at(s, "refs")
	if err != nil {
		return nil, err
	}
	packed, err := m.at(s, "packed-refs")
	r.byFile = identical(packed.after, packed.present) && (!sound || len(r.stayed) == 0 && identical(loose.after, loose.present))
	return r, err
}

func (r *repo) findWorktrees() error {
	dirs := []string{"."}
	linked, err := r.Trees.Lookup(r.present, "worktrees")
	if err != nil {
		return err
	}
	entries, err := r.Trees.List(linked)
	if err != nil {
		return err
	}
	for _, e := range entries {
		dirs = append(dirs, "worktrees/"+e.Name)
	}
	for _, dir := range dirs {
		w := &worktree{foreign: path.Base(r.path) == tree.SharedGit}
		head, err := r.at(r.sides, path.Join(dir, "HEAD"))
		if err != nil {
			return err
		}
		pointer, err := r.Trees.Lookup(r.present, path.Join(dir, "gitdir"))
		if err != nil {
			return err
		}
		var location string
		for text, e := range map[*string]tree.Entry{
			&w.head.before: head.before, &w.head.after: head.after, &w.head.present: head.present, &location: pointer,
		} {
			if *text, err = r.line(e); err != nil {
				return err
			}
		}
		if dir != "." {
			if !path.IsAbs(location) {
				location = path.Join(r.location(), dir, location)
			}
			// One that the step itself added is the step's to take back.
			added := w.head.before == "" && w.head.after != "" && !w.foreign && !r.restoring
			w.foreign = !added && !tree.Within(location, r.Workspace)
		}
		r.worktrees[dir] = w
	}
	return nil
}

// restoresShared reports a restore in the folder that other worktrees share.
// It cannot know whose a change there is, so beyond the workspace's own branch,
// HEAD and index it only brings back what is gone.
func (r *repo) restoresShared() bool { return r.restoring && path.Base(r.path) == tree.SharedGit }

// location returns the absolute path of the git folder.
func (r *repo) location() string {
	if r.present.Target != "" {
		return r.present.Target
	}
	return path.Join(r.Workspace, r.path)
}

func (r *repo) stay(name, reason string) {
	r.wanted[name] = r.now[name]
	if r.now[name] == "" {
		delete(r.wanted, name)
	}
	r.stayed[name] = true
	r.Kept = append(r.Kept, Note{tree.Join(r.path, name), reason})
}

func (r *repo) decideRefs(before, after refs) {
	elsewhere, here := map[string]bool{}, map[string]bool{}
	for _, w := range r.worktrees {
		if w.foreign {
			elsewhere[strings.TrimPrefix(w.head.present, "ref: ")] = true
		} else {
			here[strings.TrimPrefix(w.head.before, "ref: ")] = true
		}
	}
	r.wanted = maps.Clone(r.now)
	names := maps.Clone(before)
	maps.Copy(names, after)
	for name := range names {
		old, hadOld := before[name]
		left, hadLeft := after[name]
		now, hasNow := r.now[name]
		switch {
		case old == left && hadOld == hadLeft, now == old && hasNow == hadOld:
		case now != left || hasNow != hadLeft:
			r.stay(name, "moved again since")
		case r.restoresShared() && !here[name] && now != "":
			r.stayed[name] = true
		case elsewhere[name] && now != "":
			r.stay(name, "checked out in another worktree")
		case hadOld:
			r.wanted[name] = old
		default:
			delete(r.wanted, name)
		}
	}
}

func (r *repo) decideHead(w *worktree, before, after refs, tableMoved bool) {
	h := w.head
	w.returns = !w.foreign && !tableMoved && h.present == h.after && r.now.resolve(h.present) == after.resolve(h.after) &&
		// HEAD must not return to a branch that has been deleted since.
		(before.resolve(h.before) == "" || r.wanted.resolve(h.before) != "")
	if branch, ok := strings.CutPrefix(h.present, "ref: "); ok && !w.returns && r.now[branch] != "" && r.wanted[branch] == "" {
		r.stay(branch, "checked out now")
	}
}

// rule picks the manner for a path in the git folder.
func (r *repo) rule(s sides) (manner, error) {
	rel := strings.TrimPrefix(s.path, r.path+"/")
	top, _, _ := strings.Cut(rel, "/")
	switch {
	case rel == "objects" || rel == "modules":
		return untouched, nil // each has a pass of its own
	case strings.HasSuffix(rel, ".lock") || top != "refs" && top != "logs" && top != "hooks" && isLock(path.Base(rel)):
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
	case r.restoresShared() && (top != "worktrees" || rel == top):
		return missing, nil
	case rel == "config":
		return config, nil
	case top == "hooks" || rel == "info/exclude" || rel == "info/attributes":
		return strict, nil
	case top == "lfs":
		return missing, nil
	case rel == "shallow" && !r.byFile:
		return untouched, nil // later refs may stand on the boundary it draws
	case rel == "worktrees" || top == "info" || top == "reftable":
		return yielding, nil
	}
	dir := "."
	if top == "worktrees" {
		parts := strings.SplitN(rel, "/", 3)
		dir, rel = "worktrees/"+parts[1], strings.Join(parts[2:], "")
	}
	return r.worktrees[dir].rule(rel), nil
}

// rule picks the manner for a path beside a worktree's HEAD. w is nil if the
// worktree is gone.
func (w *worktree) rule(rel string) manner {
	switch {
	case w == nil:
		return yielding
	case w.foreign || strings.HasPrefix(rel, "sharedindex."):
		return missing
	case rel == "logs/HEAD" && w.returns:
		return reflog
	case rel == "logs/HEAD":
		return allLines
	case rel == "index":
		return missing // and see takeIndexes
	case w.returns || rel == "logs" || rel == "description" || isScratch(rel):
		return yielding
	case rel == "HEAD":
		return missing
	}
	// A merge or rebase in progress belongs with the HEAD that stays.
	return untouched
}

// takeIndexes puts back each index whose HEAD and entries are as the step left
// them.
func (r *repo) takeIndexes(dir tree.Entry) (tree.Entry, error) {
	for _, name := range slices.Sorted(maps.Keys(r.worktrees)) {
		w, rel := r.worktrees[name], path.Join(name, "index")
		s, err := r.at(r.sides, rel)
		switch {
		case err != nil:
			return dir, err
		case w.foreign || s.before.Same(s.after) || s.before.Kind == tree.Omitted || s.present.Kind != tree.File:
		case w.returns && sameIndex(r.Trees, s.after, s.present):
			if dir, _, err = r.Trees.Set(dir, rel, s.before); err != nil {
				return dir, err
			}
		case w.returns && !sameIndex(r.Trees, s.before, s.after):
			r.keep(s, "other changes were staged since")
		}
	}
	return r.dropEmptyWorktrees(dir)
}

// dropEmptyWorktrees removes the folders of worktrees that the step added,
// which their index kept from going with the rest.
func (r *repo) dropEmptyWorktrees(dir tree.Entry) (tree.Entry, error) {
	for _, name := range append(slices.Sorted(maps.Keys(r.worktrees))[1:], "worktrees") {
		s, err := r.at(sides{before: r.before, after: r.after, present: dir}, name)
		if err != nil {
			return dir, err
		}
		entries, err := r.Trees.List(s.present)
		if err == nil && s.present.IsDir() && len(entries) == 0 && !s.before.Exists() && s.after.Exists() {
			dir, _, err = r.Trees.Set(dir, name, tree.Entry{})
		}
		if err != nil {
			return dir, err
		}
	}
	return dir, nil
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
	like := tree.Entry{Perm: dir.Perm & 0o666, UID: dir.UID, GID: dir.GID, ModTime: dir.ModTime}
	file, err := r.Trees.PutFile(like, []byte(r.wanted[name]+"\n"))
	if err != nil {
		return dir, err
	}
	dir, ok, err := r.Trees.Set(dir, name, file)
	if err == nil && !ok {
		r.Kept = append(r.Kept, Note{tree.Join(r.path, name), "a file is in its way"})
	}
	return dir, err
}
