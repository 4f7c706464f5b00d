package belay

import (
	"context"
	"errors"
	"time"
	"unicode/utf8"
)

// A Command is a shell command with its circumstances.
type Command struct {
	// Shell is the text for /bin/sh.
	Shell string
	// Dir is relative to the workspace, and Env is added to the cage's variables.
	Dir   string
	Env   map[string]string
	Stdin string
	// Timeout, if not zero, kills it. Unlike a context's, it still gives a Result.
	Timeout time.Duration
	// Check makes a status other than 0 an exception, for [Session.AutoRollback].
	Check bool
}

// A Result is what came of a command.
type Result struct {
	// Status is 128+N after signal N, and 124 after a timeout.
	Status int `json:"status"`
	// Stdout and Stderr hold 1 MiB each at most. Past that Cut is set, and a line in the
	// middle says how much is left out.
	Stdout   string `json:"stdout"`
	Stderr   string `json:"stderr"`
	Cut      bool   `json:"cut"`
	TimedOut bool   `json:"timed_out"`
	// Feedback is what the guard and the guardrails' hooks have to tell the model.
	Feedback string `json:"feedback"`
	// Rollback is set if Check brought one about.
	Rollback *Rollback `json:"rollback"`
}

// Run is [Session.Exec] for a plain shell command.
func (s *Session) Run(ctx context.Context, shell string) (Result, error) {
	return s.Exec(ctx, Command{Shell: shell})
}

// Exec has the guard judge a command, and runs it in the cage. A status other than 0 is
// no error. When ctx is done, the command is killed with all that it has started.
func (s *Session) Exec(ctx context.Context, c Command) (Result, error) {
	texts := []string{c.Shell, c.Dir, c.Stdin}
	for name, value := range c.Env {
		texts = append(texts, name, value)
	}
	if err := areText(texts...); err != nil {
		return Result{}, err
	}
	return ask[Result](ctx, s, "run", object{
		"command": c.Shell, "dir": c.Dir, "env": c.Env, "stdin": c.Stdin, "timeout": c.Timeout.Seconds(), "check": c.Check,
	})
}

// areText refuses what JSON would silently change.
func areText(texts ...string) error {
	for _, text := range texts {
		if !utf8.ValidString(text) {
			return errors.New("belay: commands, their input and paths must be UTF-8; put other bytes in a file")
		}
	}
	return nil
}

// ReadFile returns a file of at most 16 MiB. Neither the path nor a symlink can lead out
// of the workspace, or to a hidden file.
func (s *Session) ReadFile(ctx context.Context, path string) ([]byte, error) {
	if err := areText(path); err != nil {
		return nil, err
	}
	r, err := ask[struct {
		Text   string
		Base64 []byte
	}](ctx, s, "read", object{"path": path})
	return append(r.Base64, r.Text...), err
}

// WriteFile writes a file, and makes its folders. It is confined as ReadFile is.
func (s *Session) WriteFile(ctx context.Context, path string, data []byte) error {
	if err := areText(path); err != nil {
		return err
	}
	return s.conn.call(ctx, "write", object{"path": path, "base64": append([]byte{}, data...)}, nil)
}
