package history

import (
	"cmp"
	"errors"
	"os"

	"github.com/belay-sh/belay/internal/stage"
	"github.com/belay-sh/belay/internal/tree"
)

// Views makes throwaway stages that show checkpoints, one at a time. It records nothing.
type Views struct {
	h      *History
	folder *stage.Folder
	// NoOverlay is why the views are a copy of the workspace, or nil.
	NoOverlay error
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
			v.NoOverlay = cmp.Or(v.NoOverlay, h.foreignFile(true))
			base, err := h.withoutSharedGit(real.Root)
			if err != nil {
				return err
			}
			view, err := h.withoutSharedGit(c.Root)
			if err == nil {
				view, err = h.restoring(Checkpoint{view, c.Stale, c.Evicted}, "").target(h.merger(Options{}), base)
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
			return f.Show(base, view)
		})
	})
}

// Close removes the views, and closes the History.
func (v *Views) Close() error { return errors.Join(v.folder.Remove(), v.h.Close()) }
