package run

import (
	"context"
	"io"
	"slices"
	"sync"

	"github.com/belay-sh/belay/internal/audit"
	"github.com/belay-sh/belay/internal/history"
	"github.com/belay-sh/belay/internal/verify"
)

// A verification says how to get a verdict on a checkpoint.
type verification struct {
	command, dir string
	// via says in the audit log what called for it.
	via   string
	audit *audit.Recorder
	// Verifier has the timeout, retries and escalation.
	verify.Verifier
}

// policyVerification is that of the policy's verifier. One from a file runs at the top of the
// workspace, and one from a flag in dir, where the user typed it.
func (w *Workspace) policyVerification(dir, via string, recorder *audit.Recorder) verification {
	p := &w.Policy
	if !slices.Contains(p.ByFlag, "verify") {
		dir = w.Path
	}
	return verification{p.Verify, dir, via, recorder, verify.Verifier{Timeout: p.VerifyTimeout, Retries: p.VerifyRetries, RetryDelay: p.VerifyRetryDelay}}
}

// verdictOn runs a verifier on a throwaway view of c, in a cage that no agent's process
// is in. So the verifier cannot change the work, and its status is the kernel's word.
// The result's text is redacted.
func (w *Workspace) verdictOn(ctx context.Context, c history.Checkpoint, t verification) verify.Result {
	var views Views
	defer func() {
		if views.Views != nil {
			_ = views.Close() // gc removes what is left
		}
	}()
	// Retries share the view, so that a build that timed out need not start afresh.
	view := sync.OnceValues(func() (_ View, err error) {
		quiet := *w
		quiet.Notify, quiet.Waiting, quiet.Progress = nil, nil, nil
		if views, err = quiet.Views(); err != nil {
			return View{}, err
		}
		view, err := views.Of(c)
		if err == nil && w.Stage != "" {
			err = views.AddUnsaved(w.Stage, c)
		}
		return view, err
	})
	v := t.Verifier
	v.Run = func(ctx context.Context, stdout, stderr io.Writer) (int, error) {
		view, err := view()
		if err != nil {
			return 0, err
		}
		return w.runAside(ctx, aside{args: []string{"/bin/sh", "-c", t.command}, dir: t.dir, view: view, audit: t.audit, stdout: stdout, stderr: stderr})
	}
	v.Observe = func(r verify.Result) {
		if t.audit.Add(verdictRecord(t.command, t.via, r)); t.Observe != nil {
			t.Observe(redactResult(r, t.audit.Redact))
		}
	}
	if t.Escalate != nil {
		v.Escalate = func(r verify.Result) verify.Choice { return t.Escalate(redactResult(r, t.audit.Redact)) }
	}
	return redactResult(v.Verify(ctx), t.audit.Redact)
}

func redactResult(r verify.Result, redact func(string) string) verify.Result {
	r.Summary, r.Output, r.Errors = redact(r.Summary), redact(r.Output), slices.Clone(r.Errors)
	for i, text := range r.Errors {
		r.Errors[i] = redact(text)
	}
	return r
}
