package run

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/belay-sh/belay/internal/agent"
	"github.com/belay-sh/belay/internal/spawn"
)

// maxCommand is the most that the kernel takes in one argument.
const maxCommand = 128<<10 - 1

// An Exec is a shell command for a session's cage.
type Exec struct {
	Command string
	// Dir is relative to the workspace, and Env holds NAME=VALUE to add to the cage's.
	Dir   string
	Env   []string
	Stdin []byte
	// Timeout, if not zero, kills it with the status 124.
	Timeout time.Duration
	// Check makes any status but 0 an exception, for automatic rollback.
	Check bool
}

// Ran is what came of a command.
type Ran struct {
	Status int    `json:"status"`
	Stdout string `json:"stdout"`
	Stderr string `json:"stderr"`
	// Cut is set if either lacks its middle; see [spawn.Output].
	Cut      bool        `json:"cut"`
	TimedOut bool        `json:"timed_out"`
	Feedback string      `json:"feedback"`
	Rollback *RolledBack `json:"rollback,omitempty"`
}

// OwnTool describes a call of one of the tools that every role knows: shell, view,
// text_editor or batch_edit. A shell's params hold its "command".
func OwnTool(name string, params map[string]any, paths ...string) Tool {
	c := agent.Call{Name: name, Server: agent.Filesystem, Tool: name, Capability: agent.Write, Paths: paths}
	c.Params, _ = json.Marshal(params) // without them, the guard still has the command and the paths
	switch name {
	case "shell":
		c.Capability = agent.Shell
		c.Command, _ = params["command"].(string)
	case "view":
		c.Capability, c.Inert = agent.Read, true
	}
	return Tool{Call: c}
}

func shellFor(command, dir string, env []string) (spawn.Command, error) {
	switch {
	case strings.TrimSpace(command) == "":
		return spawn.Command{}, usagef("there is no command to run")
	case len(command) > maxCommand || strings.Contains(command, "\x00"):
		return spawn.Command{}, usagef("a command has less than 128 KiB, and no NUL; write it to a file, or give the data as its input")
	case slices.ContainsFunc(env, func(v string) bool { return strings.IndexByte(v, '=') < 1 || strings.Contains(v, "\x00") }):
		return spawn.Command{}, usagef("a variable needs a name, and can hold no NUL")
	}
	return spawn.Command{Args: []string{"/bin/sh", "-c", command}, Dir: dir, Env: env}, nil
}

// Run judges a command, and runs it as a step. When ctx is done, it is killed with all
// that it has started. A status other than 0 is no error.
func (s *Session) Run(ctx context.Context, e Exec) (ran Ran, err error) {
	command, err := shellFor(e.Command, s.Caged(e.Dir), e.Env)
	if err != nil {
		return ran, err
	}
	tool := OwnTool("shell", map[string]any{"command": e.Command})
	tool.Dir, tool.Env = e.Dir, e.Env
	ran.Feedback, err = s.use(ctx, tool, func(r *warm) (string, bool, error) {
		limited := ctx
		if e.Timeout > 0 {
			var cancel func()
			limited, cancel = context.WithTimeout(ctx, e.Timeout)
			defer cancel()
		}
		var stdout, stderr spawn.Output
		status, killed, err := r.pump(limited, command, e.Stdin, &stdout, &stderr)
		ran = Ran{Status: status, Stdout: stdout.String(), Stderr: stderr.String(), Cut: stdout.Cut() || stderr.Cut()}
		if killed && ctx.Err() != nil {
			err = context.Cause(ctx)
		} else if killed {
			ran.Status, ran.TimedOut = StatusTimedOut, true
		}
		return ran.Stdout + ran.Stderr, ran.Status != 0, err
	})
	if err == nil && e.Check && ran.Status != 0 {
		ran.Rollback, err = s.Fail(fmt.Sprintf("The command %q ended with status %d.\n%s", cut(e.Command, 500), ran.Status, lastOf(ran.Stdout+ran.Stderr)))
	}
	return ran, err
}

// pump runs a program to its end. killed is also set if ctx ended before it began.
func (r *warm) pump(ctx context.Context, c spawn.Command, stdin []byte, stdout, stderr io.Writer) (status int, killed bool, err error) {
	p, err := r.spawner.Start(ctx, c)
	if err == nil {
		status, killed, err = p.Pump(ctx, stdin, stdout, stderr)
	} else if ctx.Err() != nil {
		return -1, true, nil
	}
	r.outlive(err)
	return status, killed, err
}

// use carries out work as a call of a tool, and returns the feedback on it.
func (s *Session) use(ctx context.Context, t Tool, work func(*warm) (result string, failed bool, err error)) (string, error) {
	c, err := s.Begin(ctx, t)
	if err != nil {
		return "", err
	}
	var result string
	var failed bool
	r, err := s.current()
	if err == nil {
		result, failed, err = work(r)
		r.outlive(err)
	}
	if ctx.Err() != nil && err != nil {
		c.Abandon()
		return "", err
	} else if err != nil {
		result, failed = err.Error(), true
	}
	end, endErr := c.End(ctx, result, failed)
	return end.Feedback, cmp.Or(err, endErr)
}

// Start starts a program that lives on, such as a server or an agent. Only the guard
// at exec sees it. The caller closes its streams; the session's end kills it.
func (s *Session) Start(ctx context.Context, c spawn.Command) (*spawn.Process, error) {
	r, err := s.current()
	if err != nil {
		return nil, err
	}
	c.Dir = s.Caged(c.Dir)
	p, err := r.spawner.Start(ctx, c)
	r.outlive(err)
	return p, err
}

// Files returns the cage's view of the workspace, or with anywhere set of all files.
// It takes paths from [Session.Caged]. Nothing judges its use, which therefore belongs
// between Begin and End.
func (s *Session) Files(anywhere bool) (spawn.Files, error) {
	r, err := s.current()
	if err != nil {
		return spawn.Files{}, err
	} else if anywhere {
		return r.spawner.Files(""), nil
	}
	return r.files(), nil
}

// onFile carries out work on a path in the workspace as a call.
func (s *Session) onFile(ctx context.Context, t Tool, work func(f spawn.Files, path string) (string, error)) (string, error) {
	if name := t.Paths[0]; name == "" || len(name) > 4096 || strings.Contains(name, "\x00") {
		return "", usagef("%.100q is not a path", name)
	}
	path := s.absolute(t.Paths[0])
	t.Paths = []string{path}
	return s.use(ctx, t, func(r *warm) (string, bool, error) {
		// The kernel would show an empty folder in its place.
		if s.Hidden(path) {
			return "", true, fmt.Errorf("%q is hidden from the cage: %w", path, fs.ErrPermission)
		}
		result, err := work(r.files(), s.Caged(path))
		return result, false, err
	})
}

// ReadFile returns a file in the workspace, and the feedback on reading it.
func (s *Session) ReadFile(ctx context.Context, path string) (content []byte, feedback string, err error) {
	feedback, err = s.onFile(ctx, OwnTool("view", map[string]any{"path": path}, path), func(f spawn.Files, path string) (_ string, err error) {
		content, err = f.Read(ctx, path)
		return string(content), err
	})
	return content, feedback, err
}

// WriteFile writes a file in the workspace as a step, and makes its folders.
func (s *Session) WriteFile(ctx context.Context, path string, content []byte) (feedback string, err error) {
	if len(content) > spawn.MaxFile {
		return "", usagef("at most %d MiB can be written at once; give a larger file to a command, in parts", spawn.MaxFile>>20)
	}
	tool := OwnTool("text_editor", map[string]any{"path": path, "content": string(content)}, path)
	return s.onFile(ctx, tool, func(f spawn.Files, path string) (string, error) { return "", f.Write(ctx, path, content) })
}

// List returns the entries of a folder in the workspace, less the hidden ones.
func (s *Session) List(ctx context.Context, dir string) (entries []spawn.Entry, err error) {
	tool := OwnTool("view", map[string]any{"path": dir}, dir)
	tool.Lists = true
	_, err = s.onFile(ctx, tool, func(f spawn.Files, path string) (_ string, err error) {
		entries, err = f.List(ctx, path)
		return "", err
	})
	real := realPath(s.absolute(dir))
	return slices.DeleteFunc(entries, func(e spawn.Entry) bool { return s.Hidden(filepath.Join(real, e.Name)) }), err
}

func (r *warm) files() spawn.Files { return r.spawner.Files(r.workDir()) }
