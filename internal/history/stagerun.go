package history

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/belay-sh/belay/internal/stage"
	"github.com/belay-sh/belay/internal/tree"
)

// EnterStage opens the stage that config names for a run, and first starts it if there is
// none. It brings the stage up to date with the workspace, and calls changed, from another
// goroutine, whenever Follow may have more to do. With no mounter, the stage is a copy.
func EnterStage(config Config, mounter stage.Mounter, changed func()) (staged *History, err error) {
	name := config.Stage
	config.Stage = ""
	h, err := Create(config)
	if err != nil {
		return nil, err
	}
	noOverlay := h.probe(mounter)
	err = h.locked(func() error {
		h.store.KeepReserve()
		if s, _ := h.log.stage(name); s == nil {
			// Someone who works only in stages has no other occasion for these.
			h.retainIfDue()
			h.sweep()
		}
		h.openScanner().Notify(changed)
		h.scanner.Watch(0)
		return h.unlessFull(func() error {
			d := h.newDraft()
			if err := h.capture(d, false); err != nil {
				return err
			}
			real, err := h.withoutSharedGit(d.head.Root)
			if err != nil {
				return err
			}
			s, _ := h.log.stage(name)
			isNew := s == nil
			if isNew {
				if s, err = h.startLane(d, name, real); err != nil {
					return err
				}
			}
			staged = h.enter(s)
			if err := staged.prepareFiles(real, isNew, noOverlay); err != nil {
				return fmt.Errorf("stage %s: %w", name, err)
			}
			return nil
		})
	})
	if _ = noOverlay(); err != nil {
		return nil, errors.Join(err, cmp.Or(staged, h).Close())
	}
	return staged, nil
}

// probe finds out, while the workspace is scanned, why no overlay can be had.
func (h *History) probe(mounter stage.Mounter) func() error {
	if mounter == nil {
		return func() error { return errors.New("this tier has no mounts") }
	}
	result := sync.OnceValue(func() error { return stage.Probe(h.Workspace, h.stagesDir(), mounter) })
	go func() { _ = result() }()
	return result
}

// foreignFile names a file that would be read-only in an overlay.
func (h *History) foreignFile() error {
	foreign, root := stage.Foreign(), h.scanner.Lookup("")
	paths := h.scanner.Search(func(_ func() string, e *tree.Entry) bool { return foreign(e) })
	if paths = slices.DeleteFunc(paths, func(path string) bool { return tree.Within(path, tree.SharedGit) }); foreign(&root) {
		paths = []string{"."}
	}
	if len(paths) > 0 {
		return fmt.Errorf("%q has another owner or group, and could not be written through an overlay", paths[0])
	}
	return nil
}

// withoutSharedGit leaves out what lies outside the workspace, and so outside its stages.
func (h *History) withoutSharedGit(root tree.Entry) (tree.Entry, error) {
	if !root.Exists() {
		return root, fmt.Errorf("%q does not exist", h.Workspace)
	}
	root, _, err := h.Trees.Set(root, tree.SharedGit, tree.Entry{})
	return root, err
}

// startLane records the steps of d, a checkpoint, and a stage that starts from it.
func (h *History) startLane(d *draft, name string, real tree.Entry) (*lane, error) {
	marker := Step{Kind: KindCheckpoint, Author: User, Label: "start stage " + name}
	if err := h.advance(d, marker, d.head, true); err != nil {
		return nil, err
	}
	id, base := d.last().ID, Checkpoint{Root: real}
	marker.ID, marker.Time, marker.Status, marker.Before, marker.After = d.nextID, h.Now(), -1, base, base
	own := inLane(id, [][]byte{stageRecord(id, name, marker.Time), baseRecord(id, base, nil), marker.record()})
	if err := h.append(slices.Concat(d.records(), h.rememberRaised(), own)...); err != nil {
		return nil, err
	}
	return h.log.lane(id), nil
}

// prepareFiles takes the stage's files, and makes them ready for a cage.
func (h *History) prepareFiles(real tree.Entry, isNew bool, noOverlay func() error) error {
	f := h.staging.folder
	if err := f.Take(); errors.Is(err, stage.ErrBusy) {
		return fmt.Errorf("%w; wait for that to end, or name another stage", err)
	} else if err != nil {
		return err
	}
	if err := h.recoverStage(); err != nil {
		return err
	}
	if why := cmp.Or(noOverlay(), h.staging.work.foreignFile()); why != nil && !f.IsCopy() {
		switch unsaved, err := f.Unsaved(h.log.head.Root); {
		case err != nil:
			return err
		case len(unsaved) == 0:
			h.notify("stage %s is a copy of the workspace, reflinked where the file system can: %v", h.Stage, why)
			if err := h.becomeCopy(isNew); err != nil {
				return err
			}
		case noOverlay() != nil:
			return fmt.Errorf("%w, and a copy would lack %q, which history leaves out; commit or discard the stage first", why, unsaved[0].Path)
		default:
			h.notify("warning: %v", why)
		}
	}
	return h.takeOver(real, true)
}

func (h *History) becomeCopy(isNew bool) error {
	f := h.staging.folder
	if err := f.Make(true); err != nil {
		return err
	}
	if !isNew {
		return f.Rebuild(h.staging.base.Root, h.log.head.Root)
	}
	// The copy is the truth, whatever has changed since the scan or could not be copied.
	copied, err := f.Scan(tree.Entry{}, tree.Options{Previous: h.log.head.Root, Progress: h.Progress})
	if err != nil {
		return err
	}
	if err := h.moveBase(h.newDraft(), copied.Root, Checkpoint{Root: copied.Root}, true); err != nil {
		return err
	}
	return f.Vouch()
}

// takeOver records the stage's work so far, and then what it takes over from real.
func (h *History) takeOver(real tree.Entry, prune bool) error {
	f, d := h.staging.folder, h.newDraft()
	if err := h.capture(d, !prune); err != nil {
		return err
	}
	if prune {
		if err := f.Prune(h.staging.base.Root, real); err != nil {
			return err
		}
	}
	base, err := f.Follow(h.staging.base.Root, real)
	if err != nil {
		return err
	}
	view := d.head
	if view.Root, err = f.View(base); err == nil {
		if f.StrandsIndex(base, d.head.Root, view.Root) {
			h.notify("warning: git's HEAD has followed the workspace, but stage %s has staged changes of its own; run `git reset` in it, or its next git commit takes back the workspace's", h.Stage)
		}
		err = h.moveBase(d, base, view, false)
	}
	if err == nil {
		h.staging.real = real
	}
	return err
}

// moveBase records the steps of d, and a new base with the view that comes of it.
func (h *History) moveBase(d *draft, base tree.Entry, view Checkpoint, always bool) error {
	if base == h.staging.base.Root && !always {
		return h.append(d.records()...)
	}
	s := Step{Kind: KindEdits, Author: User, Label: "changes in the workspace", Flags: Implicit}
	// Even if only times differ, the recorded view has to keep up with the base.
	if err := h.advance(d, s, view, true); err != nil {
		return err
	}
	if err := h.append(append(d.records(), baseRecord(h.staging.id, Checkpoint{Root: base}, h.lane().settled))...); err != nil {
		return err
	}
	h.staging.base.Root = base
	return nil
}

// StageFolder returns the files of a stage that is about to run.
func (h *History) StageFolder() *stage.Folder { return h.staging.folder }

// Mounted says where this process finds the stage's overlay, or with "" that it is gone.
func (h *History) Mounted(path string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.staging.folder.Mounted = path
}

// FollowWorkspace lets a running stage see what has changed in the workspace, and returns
// those paths. refresh makes the overlay forget what it has looked up. If the stage
// is left behind, another call may help.
func (h *History) FollowWorkspace(refresh func() error) (paths []string, behind bool, err error) {
	err = h.locked(func() error {
		return h.unlessFull(func() error {
			work, last := h.staging.work, h.staging.real
			result, err := work.scanner.Scan(tree.Options{Quick: true, Previous: last})
			if err != nil {
				return err
			}
			real, err := work.withoutSharedGit(result.Root)
			if err != nil || real.Ref == last.Ref && !h.staging.folder.Behind {
				return err
			}
			// The order matters: whatever is written before the refresh gets the old base.
			if err := refresh(); err != nil {
				return err
			}
			// The last tree may have been collected, and then there is no list.
			_ = h.Changes(Checkpoint{Root: last}, Checkpoint{Root: real}, nil, func(c tree.Change) error {
				if !c.From.IsDir() && !c.To.IsDir() {
					paths = append(paths, c.Path)
				}
				return nil
			})
			err = h.takeOver(real, false)
			behind = h.staging.folder.Behind
			return err
		})
	})
	return paths, behind, err
}
