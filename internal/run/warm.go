package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/belay-sh/belay/internal/spawn"
)

// A warm is a run whose command is the spawner, so that one cage serves many commands.
type warm struct {
	*supervisor
	spawner *spawn.Client
	env     []string // the cage's

	// over is closed when the run has ended, as outcome and err then say.
	over    chan struct{}
	outcome Outcome
	err     error
}

// warmUp starts such a run, and returns when it is ready.
func (w *Workspace) warmUp(label string, guest []string) (*warm, error) {
	spawner, stdin, err := spawn.NewClient()
	if err != nil {
		return nil, err
	}
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		spawner.Close()
		return nil, errors.Join(err, stdin.Close())
	}
	r, started := &warm{spawner: spawner, over: make(chan struct{})}, make(chan struct{})
	go func() {
		defer close(r.over)
		r.outcome, r.err = w.Run(Command{
			Args: []string{"belay", spawn.Arg}, Label: label, Dir: w.Path, Saving: func() func() { return func() {} },
			stdin: stdin, output: null, guest: guest,
			started: func(s *supervisor) {
				r.supervisor = s
				close(started)
			},
		})
		spawner.Close()
		_, _ = stdin.Close(), null.Close()
	}()
	select {
	case <-started:
		if r.env, err = spawner.Hello(context.Background()); err == nil {
			r.setRunning(false) // no command has the terminal, so notices need not wait
			return r, nil
		}
		spawner.Close()
		<-r.over
	case <-r.over:
	}
	return nil, cmp.Or(r.err, fmt.Errorf("belay could not start itself in the cage (status %d); if a limit such as --procs or --memory is set, raise it", r.outcome.Status))
}

// share lets the run rest between calls, as a hooked agent's does.
func (r *warm) share() {
	t := r.steps
	t.mu.Lock()
	defer t.mu.Unlock()
	t.rest.heard = true
	t.rest.residents, _ = r.cage.Census()
	r.awaitRest()
}

// stillOpen says that no call is overdue, since a session hears the end of each.
func (r *warm) stillOpen() {
	t := r.steps
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := range t.calls {
		t.calls[i].overdue = false
	}
}

// endCall is the supervisor's, and leaves the other calls open.
func (r *warm) endCall(id string) error {
	defer r.stillOpen()
	return r.supervisor.endCall(id)
}

// end kills what is in the cage, and waits for the last checkpoint.
func (r *warm) end() {
	r.spawner.Close()
	// A spawner that a command has stopped would never see that.
	defer time.AfterFunc(time.Second, func() { _ = r.cage.Close() }).Stop()
	<-r.over
}

// do is serve for work that can fail.
func (r *warm) do(work func() error) error {
	err := spawn.ErrGone
	r.serve(func() { err = work() })
	return err
}
