package run

import (
	"cmp"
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

	"github.com/belay-sh/belay/internal/audit"
	"github.com/belay-sh/belay/internal/cage"
	"github.com/belay-sh/belay/internal/credential"
	"github.com/belay-sh/belay/internal/egress"
	"github.com/belay-sh/belay/internal/history"
	"github.com/belay-sh/belay/internal/policy"
)

// Exit statuses for a command that did not get to give its own.
const (
	StatusTimedOut    = 124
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
	// Flags holds belay's own, as --NAME=VALUE, for the command that a rewind prints.
	Flags []string
	// Saving is called when a checkpoint before or after the command begins,
	// and its result when that is done.
	Saving func() (done func())

	checks *checks

	// A Session's command has streams of its own, and started is called as it starts.
	stdin, output *os.File
	started       func(*supervisor)
	// guest, if set, chooses the profile in place of Args.
	guest []string
}

// An Outcome is how a run ended.
type Outcome struct {
	Status int
	// Signal is the one that killed the command, or 0.
	Signal syscall.Signal
	// Ended is zero unless the last checkpoint was taken.
	history.Ended
	// Refused holds each thing that was denied or held, once.
	Refused []audit.Record
	// Withheld names the variables that the command did not get.
	Withheld []string
	// Write holds the paths that the policy and the user's own profile made writable.
	Write []string
	// Limits says in a sentence each which limits were hit.
	Limits []string
	// Gaps says in a phrase each what a weaker tier left unenforced.
	Gaps []string
}

type supervisor struct {
	*Workspace
	history *history.History
	cage    *cage.Cage
	id      history.RunID
	egress  *egress.Gate
	audit   *audit.Recorder
	limits  limits
	keeper  keeper
	steps   *steps
	guard   *guarding
	remotes remotes
	agent   *agentRun // nil without a profile
	// follower is nil unless the run is in a stage.
	follower *follower
	checks   *checks // nil unless the policy has any

	keys     agentKeys
	borrowed *credential.Set // nil without --credential
	origin   string          // the URL by which github's repository was chosen, if one was
	withheld []string
	// badProxy is why no host can be reached, if the environment names a proxy that
	// belay cannot use.
	badProxy error
	// onStart is called as the command starts, and closers when the run is over.
	onStart, closers []func()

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
	redact := w.Redactor().Redact
	cmd.Label = redact(cmd.Label)
	s := &supervisor{Workspace: w.InStage(cmp.Or(w.Stage, w.Policy.Stage)), steps: newSteps(cmd)}
	opened := cmd.Saving()
	err := s.openHistory()
	if opened(); err != nil {
		return failed, err
	}
	s.onClose(func() { _ = s.history.Close() })
	defer func() {
		for _, closer := range slices.Backward(s.closers) {
			closer()
		}
	}()
	if err := s.snapshotFirst(cmd.Label); err != nil {
		return failed, err
	}
	s.audit = &audit.Recorder{Log: w.Audit(), Redact: redact}
	if err := s.openAgent(cmd); err != nil {
		return failed, err
	}
	s.openGuard()
	if err := s.openNetwork(); err != nil {
		return failed, err
	}

	// The init builds the cage while the checkpoint is taken.
	if err := s.beginCage(cmd); err != nil {
		return failed, err
	}
	built := sync.OnceValue(s.cage.Finish)
	go func() { _ = built() }()
	s.onClose(func() {
		_ = built()
		_ = s.cage.Close()
	})
	var control net.Listener
	closeControl := sync.OnceFunc(func() {
		if control != nil {
			_ = os.Remove(filepath.Join(w.storeDir(), socketName(s.id)))
			_ = control.Close()
		}
	})
	defer closeControl()
	done := cmd.Saving()
	err = s.history.Begin(cmd.Label, func(id history.RunID) (err error) {
		s.id, s.audit.Run = id, id.String()
		control, err = w.listen(id)
		return err
	})
	done()
	if err != nil {
		return failed, err
	}

	cmd.checks.attach(s)
	outcome, runErr := failed, error(nil)
	if err := s.checkOrigin(); err != nil {
		runErr = err
	} else if err := s.noteURLs(); err != nil {
		runErr = err
	} else if err := s.openRemotes(); err != nil {
		runErr = err
	} else if stop, err := s.seal(built); err != nil {
		runErr = err
	} else {
		if cmd.started != nil {
			cmd.started(s)
		}
		outcome, runErr = s.supervise(control)
		stop()
	}
	closeControl()
	defer cmd.Saving()()
	outcome.Ended, err = s.history.End(outcome.Status)
	s.report(&outcome)
	s.guard.ended(cmd.Label, outcome.Status)
	if err != nil {
		return failed, fmt.Errorf("the command ended with status %d, but what it changed is not saved yet: %w", outcome.Status, err)
	}
	return outcome, runErr
}

// onClose has work done when the run is over, the last first.
func (s *supervisor) onClose(closer func()) { s.closers = append(s.closers, closer) }

// report completes the audit log, and the outcome from it.
func (s *supervisor) report(outcome *Outcome) {
	for _, text := range outcome.Limits {
		s.audit.Add(audit.Record{Kind: audit.Limit, Verdict: audit.Deny, Subject: text})
	}
	s.checkHeard(outcome.Status)
	defer s.reportAgent(outcome)
	var err error
	if outcome.Refused, err = s.audit.Finish(); err != nil {
		s.notify(fmt.Sprintf("%v; some decisions are not on record", err))
	}
	s.audit.Log.Prune(s.Policy.Keep)
	outcome.Withheld, outcome.Gaps, outcome.Write = s.withheld, s.cage.Gaps(), s.Policy.Write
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
	config.Holding = func(f history.HeldFile) { s.guard.add(HeldRecord(f)) }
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
	if s.Stage != "" {
		return s.enterStage(config)
	}
	s.history, err = history.Create(config)
	return err
}

// supervise runs the command, and serves requests until it has ended.
func (s *supervisor) supervise(control net.Listener) (Outcome, error) {
	s.history.Follow(s.cage.PID())
	defer s.followWorkspace()()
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

	s.allowApproved(true)
	if !s.cage.Supervised() && s.Policy.Cage != policy.CageSeatbelt {
		s.notify("another sandbox already watches system calls here, so these are off: the guard at exec, the cap on processes, and all access to the network")
	}
	for _, start := range s.onStart {
		start()
	}

	s.setRunning(true)
	finish := s.watchLimits()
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
	outcome := Outcome{Status: status, Signal: s.cage.Signaled()}
	finish(&outcome)
	return outcome, err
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
	return func() {
		// The user may have stopped the run in order to approve something.
		s.allowApproved(true)
		s.gate.Unlock()
	}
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

// BecomeInit does not return if this process was started as a cage's init, or as a
// Session's helper in one. It must be the first thing that the program does.
func BecomeInit() {
	cage.Main()
	becomeHelper()
}
