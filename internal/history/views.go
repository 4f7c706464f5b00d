package history

import (
	"cmp"
	"errors"
	"os"

	"github.com/belay-sh/belay/internal/merge"
	"github.com/belay-sh/belay/internal/stage"
	"github.com/belay-sh/belay/internal/tree"
)

// Views makes throwaway stages that show checkpoints, one at a time. It records nothing.
type Views struct {
	h      *History
	folder *stage.Folder
	// NoOverlay is why the views are a copy of the workspace, or nil.
	NoOverlay error
	// Fallback, if set, has the rebuildable folders for checkpoints that lack their own.
	Fallback Checkpoint
}

// Views is for a workspace's History, and is as EnterStage about mounter.
func (h *History) Views(mounter stage.Mounter) (*Views, error) {
	if err := os.MkdirAll(h.stagesDir(), 0o700); err != nil {
		return nil, err
	}
	f, err := stage.Scratch(h.stagesDir())
	if err != nil {
		return nil, err
	}
	f.Workspace, f.Trees, f.Rules = h.Workspace, h.Trees, h.Rules
	return &Views{h: h, folder: f, NoOverlay: h.probe(mounter)()}, nil
}

// Of returns a folder that shows c, in place of the last. Where c leaves something out,
// or has lost its rebuildable folders, it shows what the workspace has now.
func (v *Views) Of(c Checkpoint) (*stage.Folder, error) {
	h, f := v.h, v.folder
	return f, h.locked(func() error {
		return h.unlessFull(func() error {
			// The scans after the first follow events.
			h.openScanner().Watch(0)
			real, err := h.scanner.Scan(tree.Options{Quick: true, Progress: h.Progress})
			if err != nil {
				return err
			}
			v.NoOverlay = cmp.Or(v.NoOverlay, h.foreignFile())
			base, err := h.withoutSharedGit(real.Root)
			if err != nil {
				return err
			}
			view := base
			if v.Fallback.Root.Exists() && c.known() != merge.Exact {
				if view, err = v.over(view, &v.Fallback); err != nil {
					return err
				}
			}
			view, err = v.over(view, &c)
			// As in a restore: only the recorded times tell a build which of its outputs are out of date.
			whole := err == nil && h.isWhole(&draft{report: Report{Omitted: h.scanner.Omissions()}}, view, c)
			if whole {
				view, err = h.Trees.WithTimes(view, c.Root)
			}
			if err != nil {
				return err
			}
			// A copy is made once, and then taken from one checkpoint to the next.
			if v.NoOverlay == nil || !f.IsCopy() {
				if err := f.Make(v.NoOverlay != nil); err != nil {
					return err
				}
			}
			if whole {
				return f.Rebuild(base, view)
			}
			return f.Show(base, view)
		})
	})
}

// AddUnsaved adds to the view of c, a checkpoint of a stage, the files that the stage has
// written and history leaves out.
func (v *Views) AddUnsaved(name string, c Checkpoint) error {
	return v.h.locked(func() error {
		s, err := v.h.log.stage(name)
		if err != nil {
			return err
		}
		return v.folder.ShowUnsaved(v.h.folderOf(s), c.Root)
	})
}

// over restores c in a tree, after taking the shared git folder out of it.
func (v *Views) over(present tree.Entry, c *Checkpoint) (_ tree.Entry, err error) {
	if c.Root, err = v.h.withoutSharedGit(c.Root); err != nil {
		return present, err
	}
	return v.h.restoring(*c, "").target(v.h.merger(Options{}), present)
}

// HasFolder reports whether a view of c may have a folder at path.
func (v *Views) HasFolder(c Checkpoint, path string) bool {
	e, err := v.h.Trees.Lookup(c.Root, path)
	for !e.Exists() && path != "" && err == nil {
		path, _ = split(path)
		if e, err = v.h.Trees.Lookup(c.Root, path); e.Exists() {
			return e.Kind == tree.Omitted || e.Rebuildable
		}
	}
	return err != nil || e.IsDir() || e.Kind == tree.Omitted
}

// Close removes the views, and closes the History.
func (v *Views) Close() error { return errors.Join(v.folder.Remove(), v.h.Close()) }
