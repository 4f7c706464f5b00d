package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/belay-sh/belay/internal/audit"
	"github.com/belay-sh/belay/internal/history"
	"github.com/belay-sh/belay/internal/spawn"
	"github.com/belay-sh/belay/internal/stage"
	"github.com/belay-sh/belay/internal/tree"
	"github.com/belay-sh/belay/internal/verify"
)

// Errors of a [Session] that a front end branches on.
var (
	ErrClosed    = errors.New("the session is closed")
	ErrHalted    = errors.New("the session is halted, as its verifier gave no verdict; verify again, resolve it, or roll back")
	ErrNotHalted = errors.New("the session is not halted, so there is nothing to resolve")
)

// SessionOptions say how to open a [Session].
type SessionOptions struct {
	Name string
	// Attach goes on with the session of that name, with its checkpoints and messages.
	// Otherwise a new one takes the name, and starts from the files as they are.
	Attach bool
	// Manual turns auto-commit off.
	Manual bool
	// Shared is for a client that changes files only within calls. What changes while
	// neither a call nor a job that one has left is alive is then the user's, and stays
	// in a rollback. Otherwise every change is the session's.
	Shared bool
	// Guest is the command of an agent that the client will start, for its profile.
	Guest []string
}

// A Session is a cage that stays warm, with checkpoints that hold a conversation. It
// is safe for concurrent use, and a process can have one at a time.
//
// It is a run like any other. If the cage dies, the next call starts another.
type Session struct {
	w        *Workspace
	opts     SessionOptions
	hidden   []string
	deadline time.Time // of the policy's timeout
	// turnstile is held by the call that a failure would roll back.
	turnstile chan struct{}
	// final is the policy's verifier, which has the last word at a clean exit.
	final *Verifier
	// workDir is where the cage has the workspace.
	workDir atomic.Pointer[string]

	mu       sync.Mutex
	warm     *warm
	closed   bool
	settings Settings
	messages *history.Messages
	revision int
	calls    []*Call // that have begun
	numbered int
	// halt is the verdict that has halted the session.
	halt *Verdict
	// rounds counts the turn ends since the prompt that failed the policy's verifier.
	rounds int
}

// Settings say what a session does by itself.
type Settings struct {
	// AutoCheckpoint takes one before each command and write, as before each tool.
	AutoCheckpoint bool
	// KeepLast, if not zero, is how many automatic checkpoints remain.
	KeepLast int
	// OnException and OnTestFailure roll back to the checkpoint To, or the latest.
	OnException, OnTestFailure bool
	To                         string
	Verifier                   *Verifier
}

// OpenSession starts the cage. The caller must call Close or Detach.
func (w *Workspace) OpenSession(opts SessionOptions) (*Session, error) {
	if err := w.checkName("session", opts.Name); err != nil {
		return nil, err
	}
	s := &Session{w: w.InStage(cmp.Or(w.Stage, w.Policy.Stage)), opts: opts, turnstile: make(chan struct{}, 1), revision: 1}
	for _, path := range w.Policy.Hide {
		s.hidden = append(s.hidden, path, realPath(path))
	}
	if p := &w.Policy; p.Verify != "" {
		s.final = &Verifier{Command: p.Verify, Timeout: p.VerifyTimeout, Retries: p.VerifyRetries, RetryDelay: p.VerifyRetryDelay}
	}
	if w.Policy.Timeout > 0 {
		s.deadline = time.Now().Add(w.Policy.Timeout)
	}
	err := s.claim()
	if err != nil {
		return nil, err
	}
	if s.messages, err = s.warm.history.Recall(opts.Name, 0, new(history.Messages)); err != nil {
		s.warm.end()
		return nil, err
	}
	return s, nil
}

// handOver is how long the last run of a session may take to end. That of a client that
// was killed just now is still taking its last checkpoint.
const handOver = 5 * time.Second

// claim starts the first cage, once the session's name and its stage are free.
func (s *Session) claim() error {
	for deadline := time.Now().Add(handOver); ; time.Sleep(50 * time.Millisecond) {
		err := s.locate()
		if err == nil {
			err = s.start(s.opts.Attach)
		}
		if busy := errors.As(err, new(*history.BusyError)) || errors.Is(err, stage.ErrBusy); !busy || time.Now().After(deadline) {
			return err
		}
	}
}

// locate refuses early what would leave a run or a stage for nothing. To attach, the
// name is enough to find the stage.
func (s *Session) locate() error {
	found, err := withHistory(s.w.InStage(""), func(h *history.History) ([]history.Whereabouts, error) { return h.Locate(s.opts.Name) })
	if err != nil && !errors.Is(err, history.ErrEmpty) {
		return err
	}
	for _, at := range found {
		if at.Stage != s.w.Stage && (!s.opts.Attach || s.w.Stage != "") {
			continue
		} else if at.Live {
			return &history.BusyError{Name: s.opts.Name, Run: at.Run}
		}
		s.w = s.w.InStage(at.Stage)
		return nil
	}
	if s.opts.Attach {
		return fmt.Errorf("attach to %q: %w; open it without attaching to begin one", s.opts.Name, history.ErrNoSession)
	}
	return nil
}

func (w *Workspace) checkName(of, name string) error {
	if history.CheckName(name) != nil {
		return usagef(`%.120q cannot name a %s: start with a letter, use at most 100 bytes, no ":", ".." or control character, and not "now"`, name, of)
	} else if w.Redactor().Redact(name) != name {
		return usagef("that name holds a credential, which history must not; choose another")
	}
	return nil
}

func usagef(format string, args ...any) error {
	return history.UsageError(fmt.Sprintf(format, args...))
}

func (s *Session) start(resume bool) error {
	w := *s.w
	if !s.deadline.IsZero() {
		if w.Policy.Timeout = time.Until(s.deadline); w.Policy.Timeout <= 0 {
			return fmt.Errorf("--timeout %s has ended the session's cage; close the session", shortDuration(s.w.Policy.Timeout))
		}
	}
	r, err := w.warmUp(cmp.Or(ShellText(s.opts.Guest), "session "+s.opts.Name), s.opts.Guest)
	if err != nil {
		return err
	}
	if err := r.do(func() error { return r.history.Join(s.opts.Name, resume) }); err != nil {
		r.end()
		return err
	}
	if s.warm == nil && !resume {
		r.guard.sessions.forget(s.conversation())
	}
	s.workDir.Store(new(r.workDir()))
	if s.warm = r; s.opts.Shared {
		r.share()
	}
	return nil
}

// conversation names the guard's memory of the session.
func (s *Session) conversation() string { return "session " + s.opts.Name }

// locked calls work with the session's lock, and a run that was alive just now.
func (s *Session) locked(work func(*warm) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return ErrClosed
	}
	ending := true
	if s.warm.serve(func() { ending = false }); ending {
		<-s.warm.over
		if err := s.start(true); err != nil {
			return err
		}
		s.warm.notify("the session's cage had ended, and another has begun; the files are kept, and its /tmp and processes are gone")
	}
	return work(s.warm)
}

// served is locked for work on the history.
func (s *Session) served(work func(*warm) error) error {
	return s.locked(func(r *warm) error { return r.do(func() error { return work(r) }) })
}

func (s *Session) current() (r *warm, err error) {
	err = s.locked(func(now *warm) error {
		r = now
		return nil
	})
	return r, err
}

// outlive makes the next call start a new cage, if err says that this one is dying.
func (r *warm) outlive(err error) {
	if errors.Is(err, spawn.ErrGone) {
		r.end()
	}
}

// Workspace returns the session's, for its policy, its history and its audit log.
func (s *Session) Workspace() *Workspace { return s.w }

// IsClosed reports whether Close or Detach has been called.
func (s *Session) IsClosed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.closed
}

// SetManual changes the option of that name, for a client that takes the session over.
func (s *Session) SetManual(manual bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.opts.Manual = manual
}

// Configure changes the settings. After an error they are as they were.
func (s *Session) Configure(change func(*Settings)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := s.settings
	if change(&next); next.KeepLast < 0 {
		return usagef("the number of checkpoints to keep cannot be negative")
	}
	if err := next.Verifier.check(); err != nil {
		return err
	}
	s.settings = next
	return nil
}

// A Status describes a session.
type Status struct {
	Name       string `json:"name"`
	Workspace  string `json:"workspace"`
	Stage      string `json:"stage"`
	Cage       string `json:"cage"`
	Run        string `json:"run"`
	AutoCommit bool   `json:"auto_commit"`
	Halted     bool   `json:"halted"`
	// Messages counts them.
	Messages    int    `json:"messages"`
	Checkpoints []Mark `json:"checkpoints"`
	// Changes are those since the session began or last committed.
	Changes
	// NoUndo lists what is writable outside the workspace.
	NoUndo []string `json:"no_undo"`
}

// Status records what has changed, and describes the session.
func (s *Session) Status() (st Status, err error) {
	err = s.served(func(r *warm) error {
		st = Status{
			Name: s.opts.Name, Workspace: s.w.Path, Stage: s.w.Stage, Cage: s.w.Policy.Cage, Run: r.id.String(),
			AutoCommit: !s.opts.Manual, Halted: s.halt != nil, Messages: len(s.messages.List), Checkpoints: []Mark{},
			NoUndo: slices.DeleteFunc(append([]string{}, s.w.Policy.Write...), func(path string) bool { return tree.Within(realPath(path), s.w.Path) }),
		}
		if st.Changes, err = s.changes(r); err != nil {
			return err
		}
		return r.history.Session(s.opts.Name, func(saved *history.Session) {
			for _, m := range saved.Marks {
				st.Checkpoints = append(st.Checkpoints, markOf(saved, m))
			}
		})
	})
	return st, err
}

// Audit returns the workspace's decisions since a time, oldest first, and at most
// the last limit of them.
func (s *Session) Audit(since time.Time, limit int) (records []audit.Report, err error) {
	_, err = s.w.Audit().Read(since, func(r audit.Record) error {
		records = append(records[max(0, len(records)+1-limit):], r.Report())
		return nil
	})
	return append([]audit.Report{}, records...), err
}

// What became of a session's work.
const (
	Kept      = "kept" // it is in the workspace
	Staged    = "staged"
	TakenBack = "taken_back"
)

// Closed is how a session ended.
type Closed struct {
	// Work is Kept, Staged or TakenBack.
	Work string `json:"work"`
	// Verdict is the policy's verifier's, or the one that halted the session.
	Verdict *Verdict `json:"verdict,omitempty"`
	// Stage is the session's, if it had one.
	Stage string `json:"-"`
	// Outcome is that of its last run.
	Outcome Outcome `json:"-"`
}

// Close ends every caged process, and then keeps the work or takes it back, as
// auto-commit says. failed is set if the client ends with an error. A halted session
// is only detached. The session is closed after an error too, and its work is then
// where it was.
func (s *Session) Close(ctx context.Context, failed bool) (Closed, error) {
	s.mu.Lock()
	verifies := s.final != nil && !failed && !s.opts.Manual && s.halt == nil && !s.closed
	s.mu.Unlock()
	var verdict *Verdict
	if verifies {
		v, err := s.verify(ctx, s.final)
		if verdict, failed = &v, v.Status == verify.Fail; err != nil || v.Status == verify.Unknown {
			closed, detachErr := s.Detach()
			closed.Verdict = verdict
			return closed, cmp.Or(err, detachErr)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	closed, err := s.detach()
	if err != nil || s.halt != nil {
		return closed, err
	}
	closed.Verdict = verdict
	switch staged := s.w.Stage != ""; {
	case staged && s.opts.Manual:
	case failed || s.opts.Manual:
		if err = s.takeBack(); err == nil {
			closed.Work = TakenBack
		}
	case staged:
		if _, err = s.commitStage(); err == nil {
			closed.Work = Kept
		}
	}
	return closed, err
}

// Detach ends every caged process, and leaves the work where it is.
func (s *Session) Detach() (Closed, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.detach()
}

func (s *Session) detach() (Closed, error) {
	if s.closed {
		return Closed{}, ErrClosed
	}
	s.closed = true
	s.warm.end()
	closed := Closed{Work: Kept, Stage: s.w.Stage, Verdict: s.halt, Outcome: s.warm.outcome}
	if s.w.Stage != "" {
		closed.Work = Staged
	}
	return closed, s.warm.err
}

// takeBack comes after the run's end, so that no process is left to write, and
// rebuildable folders are looked at.
func (s *Session) takeBack() error {
	whole, err := withHistory(s.w, func(h *history.History) (whole bool, err error) {
		// Work that the stage held before the session is not the session's to discard.
		if err := h.Session(s.opts.Name, func(saved *history.Session) { whole = s.w.Stage != "" && !saved.Inherited }); err != nil || whole {
			return whole, err
		}
		start, err := s.find(h, markStart)
		if err == nil {
			_, err = s.rollBack(h, start, nil)
		}
		return false, err
	})
	if whole && err == nil {
		_, err = s.w.DiscardStage(s.w.Stage, history.Options{})
	}
	return err
}

// forget makes the conversation with that id begin afresh.
func (all *sessions) forget(id string) {
	s, _ := all.get(id)
	_ = s.Guard.UnmarshalJSON([]byte("{}")) // that is valid
}
