package run

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/belay-sh/belay/internal/audit"
	"github.com/belay-sh/belay/internal/cage"
	"github.com/belay-sh/belay/internal/history"
	"github.com/belay-sh/belay/internal/stage"
	"github.com/belay-sh/belay/internal/tree"
)

// InStage returns the workspace with the steps of a stage, or for "" with its own.
func (w *Workspace) InStage(name string) *Workspace {
	other := *w
	other.Stage = name
	return &other
}

func withHistory[T any](w *Workspace, use func(*history.History) (T, error)) (result T, err error) {
	h, err := w.Open()
	if err != nil {
		return result, err
	}
	result, err = use(h)
	return result, errors.Join(err, h.Close())
}

// Stages lists the workspace's stages, oldest first.
func (w *Workspace) Stages() ([]history.StageInfo, error) {
	list, err := withHistory(w.InStage(""), (*history.History).Stages)
	if errors.Is(err, history.ErrEmpty) {
		err = nil
	}
	return list, err
}

// CommitStage merges a stage's work into the workspace.
func (w *Workspace) CommitStage(name string, opts history.Options) (history.Result, error) {
	// A live run knows best whose its latest changes are.
	if err := errors.Join(w.InStage(name).Refresh(), w.InStage("").Refresh()); err != nil {
		return history.Result{}, err
	}
	result, err := withHistory(w.InStage(""), func(h *history.History) (history.Result, error) { return h.Commit(name, opts) })
	if result.Step.ID != 0 {
		records := []audit.Record{stepRecord(result.Step)}
		for _, f := range result.Held {
			records = append(records, HeldRecord(f))
		}
		w.record(records...)
	}
	return result, err
}

// DiscardStage ends a stage without its work. If it is running, or opts has paths, it stays,
// and its files go back to its base in a step of its own.
func (w *Workspace) DiscardStage(name string, opts history.Options) (history.Result, error) {
	if len(opts.Paths) == 0 {
		result, err := withHistory(w.InStage(""), func(h *history.History) (history.Result, error) { return h.Discard(name, opts.DryRun) })
		if result.Step.ID != 0 {
			w.record(stepRecord(result.Step))
		}
		if !errors.Is(err, history.ErrStageLive) {
			return result, err
		}
	}
	reply, err := w.InStage(name).Do(Request{Op: Reset, Options: opts})
	if err != nil {
		return history.Result{}, err
	}
	return *reply.Result, nil
}

func stepRecord(s history.Step) audit.Record {
	return audit.Record{Kind: audit.Undo, Verdict: audit.Allow, Subject: s.Label, Reason: fmt.Sprintf("step %d", s.ID)}
}

func (w *Workspace) record(records ...audit.Record) {
	for _, r := range records {
		if _, err := w.Audit().Append(r); err != nil && w.Notify != nil {
			w.Notify(err.Error())
		}
	}
}

func (w *Workspace) mounter() stage.Mounter {
	if !w.Policy.Mounts() {
		return nil
	}
	return cage.ProbeOverlay
}

// A View is the files that a cage has in place of the workspace.
type View struct{ folder *stage.Folder }

// Apply changes a cage's spec to use the view. It takes the paths as they are then, and can
// be called again when there are more.
func (v View) Apply(spec *cage.Spec) error {
	f := v.folder
	if spec.Stage = (cage.Stage{Dir: realPath(f.Dir), Copy: f.IsCopy()}); spec.Tier == cage.Full {
		return nil
	}
	// With no mounts, the command works at the copy's own path.
	spec.Workspace, spec.Dir = v.moved(spec.Workspace), v.moved(spec.Dir)
	for _, paths := range []*[]string{&spec.Write, &spec.Read, &spec.Hide} {
		*paths = slices.Clone(*paths)
		for i, path := range *paths {
			if (*paths)[i] = v.moved(path); paths == &spec.Write && tree.Within(f.Workspace, strings.TrimSuffix(realPath((*paths)[i]), "/")) {
				return fmt.Errorf("--write %q holds the real workspace, and the landlock tier cannot keep a stage from it; grant less, or use --cage full", path)
			}
		}
	}
	return nil
}

// moved returns where a path of the workspace is in a copy.
func (v View) moved(path string) string {
	if real := realPath(path); path != "" && tree.Within(real, v.folder.Workspace) {
		return realPath(v.folder.Files()) + real[len(v.folder.Workspace):]
	}
	return path
}

// Views makes throwaway views of checkpoints.
type Views struct{ *history.Views }

// Views must be closed.
func (w *Workspace) Views() (Views, error) {
	h, err := w.InStage("").Open()
	if err != nil {
		return Views{}, err
	}
	views, err := h.Views(w.mounter())
	if err != nil {
		return Views{}, errors.Join(err, h.Close())
	}
	return Views{views}, nil
}

// Of returns a view of c for one cage, in place of the last.
func (v Views) Of(c history.Checkpoint) (View, error) {
	folder, err := v.Views.Of(c)
	return View{folder}, err
}
