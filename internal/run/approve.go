package run

import (
	"errors"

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
	refused := false
	for _, socket := range w.sockets() {
		if conn, err := w.greet(socket, approvalGreeting()); err == nil {
			live++
			_ = conn.Close()
		} else if errors.Is(err, errRefused) {
			refused = true
		}
	}
	if refused && live == 0 {
		return 0, errors.New("the approval is stored, but the live run cannot open any host: belay cannot use the proxy that its environment names; " +
			"start it again with an http:// or socks5:// URL in --proxy")
	}
	if live > 0 {
		w.Audit().Use(a.Key)
	}
	return live, nil
}
