// Package verify turns runs of a verifier into a verdict: pass, fail or unknown.
// It starts nothing itself; its caller says how the command is run.
package verify

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"
)

// A Status is a verdict. Only Pass means that the work is good.
type Status string

// The verdicts, as a verifier writes them.
const (
	Pass    Status = "pass"
	Fail    Status = "fail"
	Unknown Status = "unknown"
)

// A Choice is what to do when every attempt was unknown.
type Choice string

// The choices.
const (
	Stop     Choice = "stop" // and leave everything for inspection
	Continue Choice = "continue"
	RollBack Choice = "rollback"
)

// A Result is a verdict with its grounds. Its text comes from the verifier, and
// may hold control characters and credentials.
type Result struct {
	Status  Status
	Summary string
	Errors  []string
	// Output is the end of what the verifier wrote, to stdout and stderr.
	Output string
	// Attempts counts the runs of the verifier so far.
	Attempts int
	// Choice is set if the final status is Unknown, and Escalated if someone was asked for it.
	Choice    Choice
	Escalated bool
}

// A RunFunc runs the verifier once, and returns its exit status, which is 128+N
// for a signal. When ctx is done it must end the verifier and return. An error
// means that there is no status. It writes nothing after it has returned.
type RunFunc func(ctx context.Context, stdout, stderr io.Writer) (status int, err error)

// ErrInterrupted from a RunFunc means that the user wants no more attempts.
var ErrInterrupted = errors.New("the verifier was interrupted")

// A Verifier says how to get a verdict. Only Run is required.
type Verifier struct {
	Run RunFunc
	// Timeout bounds each attempt. Zero is no limit.
	Timeout time.Duration
	// Retries is how many more attempts follow an unknown one, each after RetryDelay.
	Retries    int
	RetryDelay time.Duration
	// Observe is told of every attempt's result.
	Observe func(Result)
	// Escalate decides when every attempt was unknown. Without it, or if the
	// verification was interrupted, the choice is Stop.
	Escalate func(Result) Choice
}

// Verify runs the verifier until it gives a verdict or the retries are spent. A
// failure is never retried: a flaky check must not turn into a pass.
func (v Verifier) Verify(ctx context.Context) Result {
	for attempts := 1; ; attempts++ {
		r, interrupted := v.attempt(ctx)
		r.Attempts = attempts
		if v.Observe != nil {
			v.Observe(r)
		}
		if r.Status != Unknown {
			return r
		}
		if !interrupted && attempts <= v.Retries && wait(ctx, v.RetryDelay) {
			continue
		}
		r.Choice = Stop
		if v.Escalate != nil && !interrupted && ctx.Err() == nil {
			r.Escalated = true
			if choice := v.Escalate(r); choice == Continue || choice == RollBack {
				r.Choice = choice
			}
		}
		return r
	}
}

func (v Verifier) attempt(parent context.Context) (r Result, interrupted bool) {
	ctx := parent
	if v.Timeout > 0 {
		var cancel func()
		ctx, cancel = context.WithTimeout(parent, v.Timeout)
		defer cancel()
	}
	stdout, both := &tail{most: maxReport}, &tail{most: maxOutput}
	status, err := v.Run(ctx, io.MultiWriter(stdout, both), both)
	switch {
	case parent.Err() != nil || errors.Is(err, ErrInterrupted):
		r, interrupted = unknown(ErrInterrupted.Error()), true
	case ctx.Err() != nil:
		r = unknown(fmt.Sprintf("the verifier did not finish in %v", v.Timeout))
	case err != nil:
		r = unknown(fmt.Sprintf("the verifier could not be run: %v", err))
	default:
		text, cut := stdout.text()
		r = judge(status, text, cut)
	}
	r.Output, _ = both.text()
	return r, interrupted
}

func unknown(why string) Result { return Result{Status: Unknown, Summary: why} }

func wait(ctx context.Context, d time.Duration) (waited bool) {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
