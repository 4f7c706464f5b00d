package run

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/belay-sh/belay/internal/audit"
	"github.com/belay-sh/belay/internal/verify"
)

// maxCause is as much of an error as an automatic rollback adds to the messages.
const maxCause = 2000

// A Verifier is a shell command that says whether a session's work is good.
type Verifier struct {
	Command string
	// These are as in [verify.Verifier].
	Timeout, RetryDelay time.Duration
	Retries             int
}

func (v *Verifier) check() error {
	if v == nil {
		return nil
	} else if v.Retries < 0 || v.Retries > 100 {
		return usagef("a verifier has from 0 to 100 retries")
	}
	_, err := shellFor(v.Command, "", nil)
	return err
}

// A Verdict is a verifier's.
type Verdict struct {
	Status   verify.Status `json:"status"`
	Summary  string        `json:"summary"`
	Errors   []string      `json:"errors"`
	Output   string        `json:"output"`
	Attempts int           `json:"attempts"`
	Rollback *RolledBack   `json:"rollback,omitempty"`

	command string
}

func (v *Verdict) note() string {
	return paragraphs("The verifier said "+string(v.Status)+": "+cut(v.Summary, maxCause), lastOf(cmp.Or(strings.Join(v.Errors, "\n"), v.Output)))
}

func lastOf(text string) string {
	if text = strings.TrimSpace(text); len(text) > maxCause {
		return "…" + strings.ToValidUTF8(text[len(text)-maxCause:], "")
	}
	return text
}

// Verify runs a verifier in the cage, or with nil the session's. A failure is rolled
// back if the settings say so. With no verdict the session halts: it changes no file,
// also when it is closed, until [Session.Resolve], a rollback or a later verdict.
func (s *Session) Verify(ctx context.Context, v *Verifier) (Verdict, error) {
	s.mu.Lock()
	v = cmp.Or(v, s.settings.Verifier, s.final)
	s.mu.Unlock()
	if v == nil {
		return Verdict{}, usagef("the session has no verifier; give a command, or set one for the session")
	} else if err := v.check(); err != nil {
		return Verdict{}, err
	}
	verdict, err := s.verify(ctx, v)
	if err != nil {
		return verdict, err
	}
	err = s.served(func(r *warm) (err error) {
		if s.halt = nil; verdict.Status == verify.Unknown {
			s.halt = new(verdict)
		} else if verdict.Status == verify.Fail && s.settings.OnTestFailure {
			if verdict.Rollback, err = s.returnTo(r, s.settings.To, verdict.note()); err != nil {
				return fmt.Errorf("the verifier failed, and the work was NOT taken back: %w", err)
			}
		}
		return nil
	})
	return verdict, err
}

func (s *Session) verify(ctx context.Context, v *Verifier) (Verdict, error) {
	command, err := shellFor(v.Command, s.Caged(""), nil)
	if err != nil {
		return Verdict{}, err
	}
	result := verify.Verifier{
		Timeout: v.Timeout, Retries: v.Retries, RetryDelay: v.RetryDelay,
		Run: func(ctx context.Context, stdout, stderr io.Writer) (int, error) {
			var r *warm
			var id string
			if err := s.served(func(now *warm) error {
				s.numbered++
				r, id = now, "verify-"+strconv.Itoa(s.numbered)
				return r.beginCall(id, "verify: "+v.Command)
			}); err != nil {
				return 0, err
			}
			status, _, err := r.pump(ctx, command, nil, stdout, stderr)
			return status, cmp.Or(err, r.do(func() error { return r.endCall(id) }))
		},
		Observe: func(result verify.Result) { s.record(verdictRecord(v.Command, viaSession, result)) },
	}.Verify(ctx)
	verdict := Verdict{
		Status: result.Status, Summary: result.Summary, Errors: append([]string{}, result.Errors...),
		Output: result.Output, Attempts: result.Attempts, command: v.Command,
	}
	return verdict, context.Cause(ctx)
}

// verifyTurn returns the feedback of the policy's verifier, if that is due at a turn's end.
func (s *Session) verifyTurn(ctx context.Context) (feedback string, err error) {
	if s.final == nil || !s.w.Policy.VerifyTurns {
		return "", nil
	}
	verdict, err := s.verify(ctx, s.final)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case err != nil:
	case verdict.Status == verify.Unknown:
		s.halt, err = &verdict, ErrHalted
	case verdict.Status == verify.Fail && s.rounds < s.w.Policy.VerifyRounds:
		s.rounds++
		feedback = "[belay] " + verdict.note()
	}
	return feedback, err
}

const viaSession = "session"

func (s *Session) record(r audit.Record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.warm.audit.Add(r)
}

// Resolve is the escalation of a halt. Continue ends it, RollBack does what a failure
// would have done if the settings asked for that, and Stop leaves it.
func (s *Session) Resolve(choice verify.Choice) (back *RolledBack, err error) {
	var halt *Verdict
	err = s.served(func(r *warm) (err error) {
		switch halt = s.halt; {
		case halt == nil:
			return ErrNotHalted
		case choice == verify.Continue:
			s.halt = nil
		case choice == verify.RollBack:
			back, err = s.returnTo(r, s.settings.To, s.halt.note())
		case choice != verify.Stop:
			return usagef("the choices are continue, rollback and stop, and not %.40q", choice)
		}
		return err
	})
	if err == nil {
		s.record(choiceRecord(halt.command, viaSession, choice))
	}
	return back, err
}

// Fail reports an exception. If the settings say so, the session rolls back with text
// as the note. It does not while it is halted, nor during a tool that will do so itself.
func (s *Session) Fail(text string) (back *RolledBack, err error) {
	err = s.served(func(r *warm) (err error) {
		if s.settings.OnException && s.halt == nil && !s.inTool() {
			if back, err = s.returnTo(r, s.settings.To, cut(text, 2*maxCause)); err != nil {
				return fmt.Errorf("after the error, the work was NOT taken back: %w", err)
			}
		}
		return nil
	})
	return back, err
}
