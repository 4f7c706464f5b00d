package run

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/belay-sh/belay/internal/cage"
	"github.com/belay-sh/belay/internal/history"
)

// Exit statuses for a command that did not get to give its own.
const (
	StatusFailed      = 125
	StatusNotRunnable = 126
	StatusNotFound    = 127
)

// watchAfter is how long a run lives before it is worth a watcher, which the
// kernel is slow to free.
const watchAfter = 250 * time.Millisecond

// A Command is what a run runs.
type Command struct {
	Args  []string
	Label string
	Dir   string
	// Saving is called when a checkpoint before or after the command begins,
	// and its result when that is done.
	Saving func() (done func())
}

// An Outcome is how a run ended.
type Outcome struct {
	Status int
	// Signal is the one that killed the command, or 0.
	Signal syscall.Signal
	// Ended is zero unless the last checkpoint was taken.
	history.Ended
}

type supervisor struct {
	*Workspace
	history *history.History
	cage    *cage.Cage
	id      history.RunID

	// gate is held for reading while a request is served, and for writing to
	// stop or to end.
	gate  sync.RWMutex
	ended bool

	mu sync.Mutex
	// While the command has the terminal, notices wait here.
	notices []string
	running bool
}

// Run runs a command in a cage, between two checkpoints. The Outcome's status
// is meaningful with an error too.
func (w *Workspace) Run(cmd Command) (Outcome, error) {
	failed := Outcome{Status: StatusFailed}
	s := &supervisor{Workspace: w}
	if err := s.openHistory(); err != nil {
		return failed, err
	}
	defer func() { _ = s.history.Close() }()

	// The cage is built while the checkpoint is taken.
	built := sync.OnceValue(func() (err error) {
		s.cage, err = cage.Start(s.spec(cmd))
		return err
	})
	go func() { _ = built() }()
	defer func() {
		if built() == nil {
			_ = s.cage.Close()
		}
	}()
	var control net.Listener
	closeControl := sync.OnceFunc(func() {
		if control != nil {
			_ = os.Remove(filepath.Join(w.storeDir(), socketName(s.id)))
			_ = control.Close()
		}
	})
	defer closeControl()
	done := cmd.Saving()
	err := s.history.Begin(cmd.Label, func(id history.RunID) (err error) {
		if err = built(); err == nil {
			s.id = id
			control, err = w.listen(id)
		}
		return err
	})
	done()
	if err != nil {
		return failed, err
	}

	outcome, runErr := s.supervise(control)
	closeControl()
	defer cmd.Saving()()
	if outcome.Ended, err = s.history.End(outcome.Status); err != nil {
		return failed, fmt.Errorf("the command ended with status %d, but what it changed is not saved yet: %w", outcome.Status, err)
	}
	return outcome, runErr
}

func (s *supervisor) openHistory() error {
	if err := s.mustExist(); err != nil {
		return err
	}
	config, err := s.config()
	if err != nil {
		return err
	}
	config.Notify = s.notify
	config.Waiting = func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !s.running && s.Waiting != nil {
			s.Waiting()
		}
	}
	config.Pause = func(live []history.RunID) (func(), error) {
		return pauseAll(live, func(id history.RunID) (func(), error) {
			if id == s.id {
				return s.cage.Pause()
			}
			return s.pauseOther(id)
		})
	}
	s.history, err = history.Create(config)
	return err
}

// supervise runs the command, and serves requests until it has ended.
func (s *supervisor) supervise(control net.Listener) (Outcome, error) {
	s.history.Follow(s.cage.PID())
	go accept(control, 1024, s.serveControl)
	go accept(s.cage.Listener(), maxInsideClients, s.serveInside)
	watch := time.AfterFunc(watchAfter, func() {
		s.serve(func() {
			// If this fails, so will the next checkpoint, which has someone to tell.
			_ = s.history.Watch()
			// A run is long, and its first scan is the most memory it will need.
			debug.FreeOSMemory()
		})
	})
	defer watch.Stop()

	s.setRunning(true)
	status, err := s.cage.Run()
	s.gate.Lock()
	s.ended = true
	s.gate.Unlock()
	s.setRunning(false)
	switch {
	case errors.Is(err, cage.ErrNotFound):
		status = StatusNotFound
	case errors.Is(err, cage.ErrNotRunnable):
		status = StatusNotRunnable
	case err != nil:
		status = StatusFailed
		// Nothing may be left to write while the last checkpoint is taken.
		_ = s.cage.Close()
	}
	return Outcome{Status: status, Signal: s.cage.Signaled()}, err
}

// serve does work for a client, unless the command has ended.
func (s *supervisor) serve(work func()) {
	s.gate.RLock()
	defer s.gate.RUnlock()
	if !s.ended {
		work()
	}
}

// suspend lets the work in hand finish, so that a supervisor stopped by Ctrl-Z
// holds no lock.
func (s *supervisor) suspend() (resume func()) {
	s.gate.Lock()
	return s.gate.Unlock
}

func accept(listener net.Listener, limit int, serve func(net.Conn)) {
	slots := make(chan struct{}, limit)
	for {
		slots <- struct{}{}
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(10 * time.Millisecond) // out of descriptors, for now
			<-slots
			continue
		}
		go func() {
			serve(conn)
			_ = conn.Close()
			<-slots
		}()
	}
}

func (s *supervisor) notify(message string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.running && s.Notify != nil {
		s.Notify(message)
	} else if len(s.notices) < 20 && !slices.Contains(s.notices, message) {
		s.notices = append(s.notices, message)
	}
}

func (s *supervisor) setRunning(running bool) {
	s.mu.Lock()
	notices := s.notices
	s.running, s.notices = running, nil
	s.mu.Unlock()
	for _, message := range notices {
		s.notify(message)
	}
}

// BecomeInit does not return if this process was started as a cage's init. It
// must be the first thing that the program does.
func BecomeInit() { cage.Main() }
