package run

import (
	"errors"
	"fmt"
	"slices"

	"github.com/belay-sh/belay/internal/audit"
	"github.com/belay-sh/belay/internal/cage"
	"github.com/belay-sh/belay/internal/cage/account"
	"github.com/belay-sh/belay/internal/snapshot"
	"github.com/belay-sh/belay/internal/store"
	"github.com/belay-sh/belay/internal/tree"
)

// keptSnapshots is how many of those before runs stay, for each volume and workspace.
const keptSnapshots = 10

// Snapshots returns the user's native snapshots.
func (w *Workspace) Snapshots() *snapshot.Manager {
	m := &snapshot.Manager{State: w.Env.StateDir, Workspace: w.Path}
	if account.Became() {
		m.AsRoot = account.AsRoot
	}
	return m
}

// Volumes returns those that hold the paths, or with none all that a run can write.
func (w *Workspace) Volumes(paths []string) (volumes []snapshot.Volume, _ error) {
	if len(paths) == 0 {
		paths = append([]string{w.Path}, w.Policy.Write...)
	}
	for _, path := range paths {
		v, err := snapshot.Probe(path)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(volumes, v) {
			volumes = append(volumes, v)
		}
	}
	return volumes, nil
}

// snapshotFirst takes the snapshots that the policy wants before a run.
func (s *supervisor) snapshotFirst(label string) error {
	if !s.Policy.Snapshot {
		return nil
	}
	volumes, err := s.Volumes(nil)
	if errors.As(err, new(*snapshot.UnsupportedError)) {
		return fmt.Errorf("%w; set snapshot = false to run without one", err)
	}
	m := s.Snapshots()
	for _, v := range volumes {
		made, err := m.Create(snapshot.Snapshot{Volume: v, Label: fmt.Sprintf("before %.200s", label), Workspace: s.Path})
		if err != nil {
			return err
		}
		s.notify(fmt.Sprintf("took snapshot %s of %q", made.ID, v.Path))
		if err := m.Prune(v, s.Path, keptSnapshots); err != nil {
			s.notify(err.Error())
		}
	}
	return err
}

// hideSnapshots keeps a cage from reading in a snapshot what is hidden from it.
func (w *Workspace) hideSnapshots(spec *cage.Spec) {
	for _, dir := range w.Snapshots().Exposed() {
		// The landlock tier can hide nothing inside the workspace.
		if spec.Tier == cage.Full || !tree.Within(dir, w.Path) {
			spec.Hide = append(slices.Clip(spec.Hide), dir)
		}
	}
}

// Record adds a decision that belongs to no run to the audit log, if the workspace
// has a history.
func (w *Workspace) Record(r audit.Record) error {
	if !store.Exists(w.Env.StateDir, w.Path) {
		return nil
	}
	_, err := w.Audit().Append(r)
	return err
}
