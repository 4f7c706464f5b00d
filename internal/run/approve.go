package run

import (
	"github.com/belay-sh/belay/internal/audit"
	"github.com/belay-sh/belay/internal/store"
)

// Audit returns the workspace's decisions and approvals.
func (w *Workspace) Audit() audit.Log { return audit.Log{Dir: w.storeDir()} }

// Approve stores an approval. It returns how many live runs have taken a host on;
// if it is for one use and there were none, the next run will.
func (w *Workspace) Approve(a audit.Approval) (live int, err error) {
	if !store.Exists(w.Env.StateDir, w.Path) {
		s, err := store.Create(w.Env.StateDir, w.Path)
		if err != nil {
			return 0, err
		}
		_ = s.Close() // nothing was written through it
	}
	if err := w.Audit().Approve(a); err != nil || a.Kind != audit.Network {
		return 0, err
	}
	for _, socket := range w.sockets() {
		if conn, err := w.greet(socket, approvalGreeting()); err == nil {
			live++
			_ = conn.Close()
		}
	}
	if live > 0 {
		w.Audit().Use(a.Key)
	}
	return live, nil
}
