package belay

import (
	"context"
	"errors"
	"strings"
)

// A Tool describes a function that a model can call.
type Tool struct {
	Name string
	// ReadOnly turns off the rollback on error. Such tools run side by side; the others
	// take turns, so that one's rollback takes no other's work.
	ReadOnly bool
	// Capability is what the guard takes it for: "shell", "filesystem-read",
	// "filesystem-write", "webfetch", "websearch" or "none". By default an argument such as
	// command makes it a shell, and one such as path a reader or writer of files.
	Capability string
	// Server is the server under which roles and guardrails know it, if any.
	Server string
}

// A ToolError is a wrapped function's error. Its text is for the model, and says what
// was restored.
type ToolError struct {
	Err  error
	Text string
	// Rollback is nil if nothing was rolled back.
	Rollback *Rollback
}

func (e *ToolError) Error() string { return e.Text }
func (e *ToolError) Unwrap() error { return e.Err }

// parentKey finds in a context the call that it is for.
type parentKey struct{ *Session }

// Wrap returns fn with the guard's judgement and a checkpoint before it, the guardrails'
// hooks after it, and a rollback of the files if it fails or panics. In must encode as a
// JSON object, which is what the guard sees. The hooks' feedback is added to the result.
//
// fn runs in this process, outside the cage. If it calls another wrapped function, it must
// pass its context on.
func Wrap[In any](s *Session, t Tool, fn func(context.Context, In) (string, error)) func(context.Context, In) (string, error) {
	return func(ctx context.Context, in In) (result string, err error) {
		parent, _ := ctx.Value(parentKey{s}).(int)
		begun, err := ask[struct{ Call int }](ctx, s, "begin", object{
			"tool": t.Name, "arguments": in, "read_only": t.ReadOnly, "capability": t.Capability, "server": t.Server, "parent": parent,
		})
		if err != nil {
			return "", err
		}
		cause := errPanicked
		defer func() { result, err = s.end(context.WithoutCancel(ctx), begun.Call, result, cause) }()
		result, cause = fn(context.WithValue(ctx, parentKey{s}, begun.Call), in)
		return result, cause
	}
}

// maxResult is as much of a result as hooks are given, which any request has room for.
const maxResult = 8 << 20

func (s *Session) end(ctx context.Context, call int, result string, cause error) (string, error) {
	params := object{"call": call, "result": result[:min(len(result), maxResult)]}
	if cause != nil {
		text := cause.Error()
		params = object{"call": call, "error": text[:min(len(text), maxResult)]}
	}
	ended, err := ask[struct {
		Feedback, Text string
		Rollback       *Rollback
	}](ctx, s, "end", params)
	switch {
	case err != nil:
		return result, errors.Join(cause, err)
	case cause != nil:
		return result, &ToolError{Err: cause, Text: ended.Text, Rollback: ended.Rollback}
	case ended.Feedback != "":
		return strings.TrimRight(result, "\n") + "\n\n" + ended.Feedback, nil
	}
	return result, nil
}

// Prompt begins a turn. It returns the prompt as the guardrails' pipes leave it, or
// [ErrRefused].
func (s *Session) Prompt(ctx context.Context, text string) (string, error) {
	r, err := ask[struct{ Text string }](ctx, s, "prompt", object{"text": text})
	return r.Text, err
}

// EndTurn gives the model's last words to the guardrails' validators. Feedback that is
// not empty should go to the model, for another round.
func (s *Session) EndTurn(ctx context.Context, text string) (feedback string, err error) {
	r, err := ask[struct{ Feedback string }](ctx, s, "turn", object{"text": text})
	return r.Feedback, err
}
