package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"

	"github.com/belay-sh/belay/internal/audit"
	"github.com/belay-sh/belay/internal/history"
	"github.com/belay-sh/belay/internal/policy"
	"github.com/belay-sh/belay/internal/verify"
)

// Exit statuses for work that was not verified.
const (
	StatusRejected  = 121
	StatusNoVerdict = 122
)

// An Overseer is the user, during the verifications before and after a command.
type Overseer struct {
	// Verifying is called when a verification begins, and its result when that is done.
	Verifying func(baseline bool) (done func())
	// Escalate chooses when there is no verdict, and returns when ctx is done. It may be nil.
	Escalate func(ctx context.Context, r verify.Result, baseline bool) verify.Choice
}

// Checked is what the policy's checks made of a run.
type Checked struct {
	// Verdict is the last one, or nil. Baseline is set if it is about the starting
	// state, and kept the command from running.
	Verdict  *verify.Result
	Baseline bool
	// Interrupted is set if the user ended the command, so that nothing was checked.
	Interrupted bool
	// Rollback and Commit are nil unless they were tried. Either may be blocked.
	Rollback, Commit *history.Result
	// Turns and Calls count those that were rolled back while the command ran.
	Turns, Calls int
}

// checks holds a run to its policy's checks.
type checks struct {
	*Workspace
	dir   string
	audit *audit.Recorder
	// signals holds one that asked belay to end while the command ran.
	signals chan os.Signal
	// tellEnd is the user's notify command, put off until the status is known.
	tellEnd func(label string, status int)

	mu  sync.Mutex
	run history.RunID
	// verified is the first step after the last verified checkpoint.
	verified int
	turns    turnChecks
	calls    callChecks
}

// RunChecked is [Workspace.Run] with what the policy says of verifiers and rollbacks.
func (w *Workspace) RunChecked(cmd Command, user Overseer) (outcome Outcome, checked Checked, err error) {
	p := &w.Policy
	if p.Verify == "" && len(p.Rollback) == 0 {
		outcome, err = w.Run(cmd)
		return outcome, checked, err
	}
	c := &checks{
		Workspace: w.InStage(cmp.Or(w.Stage, p.Stage)), dir: cmd.Dir, signals: make(chan os.Signal, 1),
		audit: &audit.Recorder{Log: w.Audit(), Redact: w.Redactor().Redact},
	}
	defer func() { c.report(cmd, &outcome) }()
	switch verdict, err := c.baseline(cmd, user); {
	case err != nil:
		return Outcome{Status: StatusFailed}, checked, err
	case verdict != nil:
		return Outcome{Status: statusOf(verdict)}, Checked{Verdict: verdict, Baseline: true}, nil
	}
	cmd.checks = c
	outcome, err = w.Run(cmd)
	signal.Stop(c.signals)
	checked.Turns, checked.Calls = c.turns.rolledBack, c.calls.rolledBack
	if err != nil {
		return outcome, checked, err
	}
	// Whoever ends a run does not want to wait for a verifier, nor to lose the work.
	if checked.Interrupted = outcome.Status == 128+int(syscall.SIGINT) || outcome.Status != 0 && len(c.signals) > 0; !checked.Interrupted {
		err = c.conclude(cmd, user, &outcome, &checked)
	}
	return outcome, checked, err
}

func statusOf(verdict *verify.Result) int {
	if verdict.Status == verify.Fail {
		return StatusRejected
	}
	return StatusNoVerdict
}

func accepted(verdict verify.Result) bool {
	return verdict.Status == verify.Pass || verdict.Choice == verify.Continue
}

// attach is called before the command starts. c may be nil.
func (c *checks) attach(s *supervisor) {
	if s.checks = c; c == nil {
		return
	}
	c.run, c.audit.Run = s.id, s.id.String()
	c.tellEnd, s.guard.ended = s.guard.ended, func(string, int) {}
	s.onStart = append(s.onStart, func() { signal.Notify(c.signals, endingSignals()...) })
	s.onClose(c.stopTurn)
}

// report adds what the verifier was refused to the outcome.
func (c *checks) report(cmd Command, outcome *Outcome) {
	refused, err := c.audit.Finish()
	if err != nil {
		c.say("%v; some decisions are not on record", err)
	}
	for _, r := range refused {
		same := func(other audit.Record) bool { return other.Kind == r.Kind && other.Subject == r.Subject }
		if r.Kind != audit.Verify && !slices.ContainsFunc(outcome.Refused, same) {
			outcome.Refused = append(outcome.Refused, r)
		}
	}
	if c.tellEnd != nil {
		c.tellEnd(c.audit.Redact(cmd.Label), outcome.Status)
	}
}

func (c *checks) say(format string, args ...any) {
	if c.Notify != nil {
		c.Notify(fmt.Sprintf(format, args...))
	}
}

// baseline returns the verdict that keeps the command from running, if there is one.
func (c *checks) baseline(cmd Command, user Overseer) (*verify.Result, error) {
	if c.Policy.Verify == "" && c.Policy.RollbackTo == "" {
		return nil, nil
	}
	done := cmd.Saving()
	start, err := c.startingState()
	if done(); err != nil || c.Policy.Verify == "" {
		return nil, err
	}
	if verdict := c.oversee(start, user, true); !accepted(verdict) {
		return &verdict, nil
	}
	return nil, nil
}

// startingState opens the history as a run does, which brings a stage up to date.
func (c *checks) startingState() (history.Checkpoint, error) {
	s := &supervisor{Workspace: c.Workspace, guard: &guarding{audit: c.audit, announce: func(audit.Record) {}}}
	if err := s.openHistory(); err != nil {
		return history.Checkpoint{}, err
	}
	start, _, err := s.history.Settle()
	if err == nil && c.Policy.RollbackTo != "" {
		var log *history.Log
		if log, err = s.history.Log(); err == nil && log.Named(c.Policy.RollbackTo) == nil {
			c.say("warning: rollback_to is %q, and until a checkpoint has that name a rollback goes to the last verified one", c.Policy.RollbackTo)
		}
	}
	return start, errors.Join(err, s.history.Close())
}

// oversee verifies while no command has the terminal.
func (c *checks) oversee(state history.Checkpoint, user Overseer, baseline bool) (verdict verify.Result) {
	via := "end"
	if baseline {
		via = "baseline"
	}
	done := sync.OnceFunc(user.Verifying(baseline))
	defer done()
	// The verdict says if it was interrupted.
	_ = interruptibly(context.Background(), func(ctx context.Context) error {
		t := c.policyVerification(c.dir, via, c.audit)
		if user.Escalate != nil {
			t.Escalate = func(r verify.Result) verify.Choice {
				done()
				return user.Escalate(ctx, r, baseline)
			}
		}
		verdict = c.verdictOn(ctx, state, t)
		return nil
	})
	if verdict.Status == verify.Unknown {
		c.audit.Add(choiceRecord(c.Policy.Verify, via, verdict.Choice))
	}
	return verdict
}

// conclude keeps the work or takes it back, once the command has ended.
func (c *checks) conclude(cmd Command, user Overseer, outcome *Outcome, checked *Checked) (err error) {
	rollBack := func(why string) error {
		defer cmd.Saving()()
		result, err := withHistory(c.Workspace, func(h *history.History) (history.Result, error) { return c.takeBack(h, c.unverified(), why) })
		if err != nil {
			return fmt.Errorf("%s, but the work was NOT rolled back: %w", why, err)
		}
		checked.Rollback = &result
		return nil
	}
	if outcome.Status != 0 && slices.Contains(c.Policy.Rollback, policy.RollbackCommand) {
		return rollBack(fmt.Sprintf("the command ended with status %d", outcome.Status))
	} else if c.Policy.Verify == "" {
		return nil
	}
	verdict, next, err := c.lastVerdict(user)
	if err != nil {
		outcome.Status = StatusNoVerdict
		return fmt.Errorf("the work is not verified, and stays as it is: %w", err)
	}
	if checked.Verdict = &verdict; !accepted(verdict) {
		outcome.Status, outcome.Signal = statusOf(&verdict), 0
	}
	switch {
	case verdict.Status == verify.Fail:
		return rollBack("the verifier failed")
	case verdict.Choice == verify.RollBack:
		return rollBack("the verifier gave no verdict")
	case !accepted(verdict) || c.Stage == "":
		return nil
	}
	defer cmd.Saving()()
	if checked.Commit, err = c.commit(next); err != nil || checked.Commit.Blocked || len(checked.Commit.Failed) > 0 {
		outcome.Status, outcome.Signal = StatusFailed, 0
	}
	return err
}

// lastVerdict verifies the present, which is the checkpoint before the step next.
func (c *checks) lastVerdict(user Overseer) (_ verify.Result, next int, _ error) {
	gaveUp := false
	present, err := withHistory(c.Workspace, func(h *history.History) (present history.Checkpoint, err error) {
		if present, next, err = h.Settle(); err != nil || c.turns.failure == nil {
			return present, err
		}
		stands, err := h.Stands(c.sinceVerified())
		gaveUp = !stands
		return present, err
	})
	switch {
	case err != nil:
		return verify.Result{}, 0, err
	case gaveUp:
		// The files would pass, but only because the last attempt was taken back.
		return *c.turns.failure, next, nil
	}
	return c.oversee(present, user, false), next, nil
}

// commit commits the stage, unless it is no longer what was verified.
func (c *checks) commit(next int) (*history.Result, error) {
	changed, err := withHistory(c.Workspace, func(h *history.History) (bool, error) {
		if _, err := h.Sync(); err != nil {
			return false, err
		}
		return h.ChangedSince(next)
	})
	if changed {
		err = errors.New("it was changed while the verifier ran; run the verifier again")
	}
	var result history.Result
	if err == nil {
		result, err = c.CommitStage(c.Stage, history.Options{})
	}
	if err != nil {
		return nil, fmt.Errorf("stage %s is not committed: %w", c.Stage, err)
	}
	return &result, nil
}

// sinceVerified is the run's work after the last verified checkpoint.
func (c *checks) sinceVerified() history.Work {
	c.mu.Lock()
	defer c.mu.Unlock()
	return history.Work{Run: c.run, From: c.verified, Spare: c.turns.waits.holds}
}

// unverified is what a failure takes back.
func (c *checks) unverified() history.Work {
	work := c.sinceVerified()
	work.Since = c.Policy.RollbackTo
	return work
}

// takeBack also records what came of it.
func (c *checks) takeBack(h *history.History, work history.Work, why string) (history.Result, error) {
	result, err := h.TakeBack(work, c.audit.Redact(why))
	record := audit.Record{Kind: audit.Undo, Verdict: audit.Warn, Subject: "roll back: " + why}
	switch {
	case err != nil:
		record.Reason = "not done: " + err.Error()
	case result.Blocked:
		record.Reason = "not done: it conflicts with later edits"
	case result.Step.ID == 0:
		return result, nil
	default:
		record = stepRecord(result.Step)
	}
	c.audit.Add(record)
	return result, err
}
