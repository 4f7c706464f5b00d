package history

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/belay-sh/belay/internal/gitfile"
	"github.com/belay-sh/belay/internal/merge"
	"github.com/belay-sh/belay/internal/protect"
	"github.com/belay-sh/belay/internal/tree"
)

// A HeldFile is a change to a protected file that was put back, and waits for
// the user. Its content is at Path in the tree before Step.
type HeldFile struct {
	// Path is a tree's, so it may start with tree.SharedGit.
	Path   string
	Reason string
	// Keys lists the keys of a git config, if only those were put back.
	Keys []string
	// Hash identifies the content, in hex.
	Hash string
	// Problem is set if the change could NOT be put back, and says why.
	Problem string

	Step int
	Run  RunID
	Time time.Time
}

func contentHash(e tree.Entry) string {
	switch e.Kind {
	case tree.File:
		return hex.EncodeToString(e.Ref.Hash[:])
	case tree.Symlink, tree.FIFO:
		sum := sha256.Sum256(append([]byte{0, byte(e.Kind)}, e.Target...))
		return hex.EncodeToString(sum[:])
	}
	return ""
}

func (s *Step) heldFiles() []HeldFile {
	files := slices.Clone(s.Held)
	for i := range files {
		files[i].Step, files[i].Run, files[i].Time = s.ID, s.Run, s.Time
	}
	return files
}

// unapproved returns what was held and has not been released since, oldest first.
func (l *Log) unapproved() (files []HeldFile) {
	var undone map[int]bool
	for i := range l.Steps {
		switch s := &l.Steps[i]; {
		case s.Kind == KindHold:
			files = append(files, s.heldFiles()...)
		case s.Kind == KindRelease && !s.Is(Partial) && len(s.Held) == 1:
			if undone == nil {
				undone = l.Undone()
			}
			files = slices.DeleteFunc(files, func(f HeldFile) bool {
				return !undone[s.ID] && f.Path == s.Held[0].Path && f.Hash == s.Held[0].Hash
			})
		}
	}
	return files
}

// Held returns the files that wait for approval, oldest first: for each path
// the newest version, unless that was released or its run has been taken back.
// Different keys of one git config wait separately.
func (l *Log) Held() (pending []HeldFile) {
	files := l.unapproved()
	if len(files) == 0 {
		return nil
	}
	subject := func(f HeldFile) string { return f.Path + "\x00" + strings.Join(f.Keys, "\x00") }
	newest, undone := map[string]int{}, l.Undone()
	for i := range l.Steps {
		if s := &l.Steps[i]; s.Kind == KindHold && !undone[s.ID] {
			for _, f := range s.Held {
				newest[subject(f)] = s.ID
			}
		}
	}
	return slices.DeleteFunc(files, func(f HeldFile) bool { return f.Problem != "" || newest[subject(f)] != f.Step })
}

// heldIn returns what a run had held, the newest for each path and reason.
func (l *Log) heldIn(id RunID) (files []HeldFile) {
	seen := map[[2]string]bool{}
	for _, f := range slices.Backward(l.unapproved()) {
		if key := [2]string{f.Path, f.Reason}; f.Run == id && !seen[key] {
			seen[key], files = true, append(files, f)
		}
	}
	slices.Reverse(files)
	return files
}

// withheldKey has the file's name and not its path, since its folder can move.
func withheldKey(path, hash string) string {
	_, name := split(path)
	return hash + name
}

// withheld returns the content that no commit can excuse, by withheldKey. It
// includes that of holds which retention has dropped.
func (l *Log) withheld() map[string]bool {
	keys := map[string]bool{}
	for _, key := range l.retention.withheld {
		keys[key] = true
	}
	for i := range l.Steps {
		if s := &l.Steps[i]; s.Kind == KindRelease && len(s.Held) == 1 {
			delete(keys, withheldKey(s.Held[0].Path, s.Held[0].Hash))
		}
	}
	for _, f := range l.unapproved() {
		if f.Hash != "" && !tree.InGit(f.Path) {
			keys[withheldKey(f.Path, f.Hash)] = true
		}
	}
	return keys
}

func (l *Log) withheldList() []string { return slices.Sorted(maps.Keys(l.withheld())) }

// Release puts the content that is held for a tree's path in place, as a step
// of the user's. It is a conflict if the file, or for a git config one of the
// held keys, has changed since. opts.Paths is not used.
func (h *History) Release(path string, opts Options) (Result, error) {
	opts.Paths, opts.Keep = nil, false
	return h.change(opts, func(*draft) (aim, error) {
		pending := slices.DeleteFunc(h.log.Held(), func(f HeldFile) bool { return f.Path != path || opts.Hash != "" && f.Hash != opts.Hash })
		if len(pending) == 0 {
			return aim{}, fmt.Errorf("nothing is held for %q; `belay approve` lists what is", h.shown(path))
		}
		f := pending[len(pending)-1]
		hold := *findStep(h.log.Steps, f.Step)
		f.Step, f.Run, f.Time = 0, 0, time.Time{}
		return aim{
			step: Step{Run: h.run, Kind: KindRelease, Author: User, Label: "approve" + strings.TrimPrefix(heldLabel([]HeldFile{f}), "hold"), Held: []HeldFile{f}},
			target: func(m *merge.Merger, present tree.Entry) (tree.Entry, error) {
				return h.released(m, f, &hold, present)
			},
		}, nil
	})
}

func (h *History) released(m *merge.Merger, f HeldFile, hold *Step, root tree.Entry) (_ tree.Entry, failed error) {
	present := h.view(root, nil, &failed)
	wanted, left := h.view(hold.Before.Root, nil, &failed).Lookup(f.Path), h.view(hold.After.Root, nil, &failed).Lookup(f.Path)
	now, err := h.Trees.Lookup(root, f.Path)
	if err := cmp.Or(failed, err, h.Trees.Verify(wanted)); err != nil {
		return root, fmt.Errorf("read the held %q: %w", h.shown(f.Path), err)
	}
	if now.Kind == tree.Omitted {
		return root, fmt.Errorf("what is at %q now is not saved (%s); move it away first", h.shown(f.Path), now.Why)
	}
	unchanged := now.SameContent(left) || now.SameContent(wanted)
	if !unchanged && len(f.Keys) > 0 && now.Kind == tree.File {
		data := present.Read(f.Path)
		if edited, err := protect.WithKeys(data, present.content(wanted, gitfile.MaxConfig), f.Keys); err == nil && data != nil {
			unchanged = len(protect.SameKeys(data, present.content(left, gitfile.MaxConfig), f.Keys)) == len(f.Keys)
			if wanted, err = h.Trees.PutFile(now, edited); err != nil {
				return root, err
			}
		}
	}
	if !unchanged {
		if m.Conflicts = append(m.Conflicts, merge.Note{Path: f.Path, Reason: "changed since it was held"}); !m.Force {
			return root, failed
		}
	}
	wanted.Link = 0
	target, ok, err := h.Trees.Set(root, f.Path, wanted)
	if err == nil && !ok {
		err = fmt.Errorf("something that is not a folder is on the way to %q; move it away first", h.shown(f.Path))
	}
	return target, cmp.Or(failed, err)
}

// withhold keeps an undo or a restore from bringing back what a run wrote to a
// path that was held. It returns the target without that, and notes for the user.
func (h *History) withhold(present, target tree.Entry) (_ tree.Entry, notes []merge.Note, failed error) {
	files := h.log.unapproved()
	if len(files) == 0 {
		return target, nil, nil
	}
	var damage error // a tree that cannot be read cannot be written either
	from, to := h.view(present, nil, &damage), h.view(target, nil, &damage)
	edits := map[string]tree.Entry{}
	for _, f := range files {
		now := from.Lookup(f.Path)
		next, edited := edits[f.Path]
		if !edited {
			next = to.Lookup(f.Path)
		}
		if !next.Exists() || next.IsDir() || next.Kind == tree.Omitted || sameProgram(now, next) || h.wasUsers(f, next) {
			continue
		}
		if len(f.Keys) > 0 && next.Kind == tree.File {
			held, _ := h.Trees.Lookup(findStep(h.log.Steps, f.Step).Before.Root, f.Path)
			data, old := to.content(next, gitfile.MaxConfig), from.Read(f.Path)
			keys := protect.SameKeys(data, to.content(held, gitfile.MaxConfig), f.Keys)
			if len(protect.SameKeys(data, old, keys)) == len(keys) {
				continue
			}
			if data, err := protect.WithKeys(data, old, keys); err == nil {
				if now, err = h.Trees.PutFile(next, data); err != nil {
					return target, nil, err
				}
			}
		}
		if edits[f.Path] = now; !edited {
			notes = append(notes, merge.Note{Path: f.Path, Reason: "held for `belay approve`: " + f.Reason})
		}
	}
	if len(edits) > 0 {
		target, failed = h.Trees.SetAll(target, edits)
	}
	return target, notes, failed
}

// wasUsers reports whether e has stood at a held file's path outside any run,
// or was put there by the user or by a hold.
func (h *History) wasUsers(f HeldFile, e tree.Entry) bool {
	has := func(c Checkpoint) bool {
		was, _ := h.Trees.Lookup(c.Root, f.Path)
		return sameProgram(was, e)
	}
	// A run that overlapped may have begun with the held content in place.
	if contentHash(e) != f.Hash && slices.ContainsFunc(h.log.Runs, func(r Run) bool { return has(r.Tree) }) {
		return true
	}
	if run := h.log.Run(f.Run); run != nil && has(run.Tree) {
		return true
	}
	return lastStep(h.log.Steps, func(s *Step) bool {
		switch s.Kind {
		case KindEdits:
			if !s.surelyUsers() {
				return false
			}
			return has(s.After) || has(s.Before)
		case KindHold, KindRelease:
			return slices.ContainsFunc(s.Held, func(o HeldFile) bool { return o.Path == f.Path && o.Problem == "" }) && has(s.After)
		}
		return s.Is(EndsRun) && contentHash(e) != f.Hash && has(s.After)
	}) != nil
}

// withItsHold returns a command's step with the hold that answered it, so that
// the two are taken back as one.
func (h *History) withItsHold(all []Step, s *Step) []Step {
	hold := findStep(all, s.ID+1)
	if s.Kind != KindCommand || hold == nil || hold.Kind != KindHold || slices.ContainsFunc(hold.Held, func(f HeldFile) bool {
		touches, _ := h.Touches(s, tree.Paths{f.Path})
		return !touches && f.Problem == ""
	}) {
		return []Step{*s}
	}
	return []Step{*s, *hold}
}
