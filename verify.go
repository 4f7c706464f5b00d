package belay

import (
	"context"
	"fmt"
	"time"
)

// A Verifier is a shell command that says whether the work is good, by its exit status
// or in JSON, as for `belay run --verify`.
type Verifier struct {
	Command string
	// Timeout bounds each attempt. Zero is no limit.
	Timeout time.Duration
	// Retries is how many more attempts follow one with no verdict, each after RetryDelay.
	Retries    int
	RetryDelay time.Duration
	// Escalate decides when no attempt gave a verdict. Without it the choice is Stop.
	Escalate func(Verdict) Choice
}

func (v *Verifier) params() any {
	if v == nil {
		return nil
	}
	return object{"command": v.Command, "timeout": v.Timeout.Seconds(), "retries": v.Retries, "retry_delay": v.RetryDelay.Seconds()}
}

// The statuses of a [Verdict].
const (
	Pass    = "pass"
	Fail    = "fail"
	Unknown = "unknown"
)

// A Verdict is a verifier's.
type Verdict struct {
	// Status is Pass, Fail or Unknown.
	Status  string   `json:"status"`
	Summary string   `json:"summary"`
	Errors  []string `json:"errors"`
	// Output is the end of what the verifier wrote.
	Output   string `json:"output"`
	Attempts int    `json:"attempts"`
	// Rollback is set if the verdict brought one about.
	Rollback *Rollback `json:"rollback"`
}

// A Choice is what to do when a verifier gives no verdict.
type Choice string

// The choices.
const (
	Stop     Choice = "stop" // halt, and touch nothing
	Continue Choice = "continue"
	RollBack Choice = "rollback"
)

// AutoRollback says when a session rolls back by itself.
type AutoRollback struct {
	// OnException is for a tool that fails, a [Command] with Check, and [Session.Fail].
	OnException bool
	// OnTestFailure is for a Fail from [Session.Verify].
	OnTestFailure bool
	// To names the checkpoint. The default is the latest.
	To string
	// Verifier, if not nil, becomes the session's.
	Verifier *Verifier
}

// AutoRollback replaces the rule for automatic rollback.
func (s *Session) AutoRollback(ctx context.Context, rule AutoRollback) error {
	events := []string{}
	if rule.OnException {
		events = append(events, "exception")
	}
	if rule.OnTestFailure {
		events = append(events, "test_failure")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.conn.call(ctx, "configure", object{"rollback_on": events, "rollback_to": rule.To, "verifier": rule.Verifier.params()}, nil)
	if err == nil && rule.Verifier != nil {
		s.escalate = rule.Verifier.Escalate
	}
	return err
}

// Verify runs a verifier in the cage, or with nil the session's or the policy's. A Fail is
// no error. With no verdict the error is [ErrHalted], unless Escalate chooses otherwise.
func (s *Session) Verify(ctx context.Context, v *Verifier) (Verdict, error) {
	s.mu.Lock()
	escalate := s.escalate
	s.mu.Unlock()
	if v != nil {
		escalate = v.Escalate
	}
	verdict, err := ask[Verdict](ctx, s, "verify", object{"verifier": v.params()})
	if err != nil || verdict.Status != Unknown {
		return verdict, err
	}
	choice := Stop
	if escalate != nil {
		choice = escalate(verdict)
	}
	if err := s.conn.call(ctx, "resolve", object{"choice": choice}, &verdict); err != nil || choice != Stop {
		return verdict, err
	}
	return verdict, fmt.Errorf("%w: %s", ErrHalted, verdict.Summary)
}

// Fail reports an error of the agent's loop. If the rule for exceptions then rolls back,
// with the error as the note, the result is not nil.
func (s *Session) Fail(ctx context.Context, cause error) (*Rollback, error) {
	r, err := ask[struct{ Rollback *Rollback }](ctx, s, "fail", object{"error": fmt.Sprint(cause)})
	return r.Rollback, err
}
