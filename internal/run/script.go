package run

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/belay-sh/belay/internal/guard"
	"github.com/belay-sh/belay/internal/kernel"
)

const (
	maxOutput  = 4 << 20 // of each stream
	maxScripts = 4       // at once
	// linger is how long output may stay open after a program has ended.
	linger = 100 * time.Millisecond
)

// An ending is what came of a program.
type ending struct {
	stdout, stderr []byte
	status         int
	// err is set if it gave no status of its own.
	err error
}

// runScripts runs jobs in dir, as children of this process, and all within limit.
// What runs is a copy beneath scratch of each script as it was loaded.
func runScripts(jobs []guard.Job, dir, scratch string, limit time.Duration) []ending {
	// An agent that gives up on its hook must leave nothing running.
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	defer stop()
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("it was stopped after %v", limit))
	defer cancel()
	// All are written before any starts, since a child briefly inherits the open files.
	endings, files := make([]ending, len(jobs)), make([]string, len(jobs))
	for i, j := range jobs {
		if files[i] = j.Path; j.Content == nil {
			continue
		}
		own, err := os.MkdirTemp(scratch, "belay-script-")
		if err == nil {
			defer func() { _ = os.RemoveAll(own) }()
			files[i] = filepath.Join(own, filepath.Base(j.Path))
			err = os.WriteFile(files[i], j.Content, 0o500)
		}
		if err != nil {
			endings[i] = ending{status: -1, err: fmt.Errorf("it could not be copied: %w", err)}
		}
	}
	slots := make(chan struct{}, maxScripts)
	var all sync.WaitGroup
	for i, j := range jobs {
		if endings[i].err != nil {
			continue
		}
		slots <- struct{}{}
		all.Go(func() {
			cmd := exec.CommandContext(ctx, files[i])
			cmd.Dir, cmd.Env = dir, append(withPWD(os.Environ(), dir), j.Env...)
			endings[i] = runGroup(ctx, cmd, j.Stdin)
			<-slots
		})
	}
	all.Wait()
	return endings
}

// runGroup runs cmd, which was made with ctx, in a process group that ends with it.
func runGroup(ctx context.Context, cmd *exec.Cmd, stdin []byte) ending {
	var stdout, stderr capped
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(stdin), &stdout, &stderr
	cmd.SysProcAttr, cmd.WaitDelay = kernel.Detached(syscall.SIGKILL), linger // with no way to the agent's terminal
	if err := cmd.Start(); err != nil {
		return ending{status: -1, err: startError(ctx, err)}
	}
	endGroup(cmd.Process.Pid)
	_ = cmd.Wait() // the state says all that matters
	e := ending{stdout: stdout.buf.Bytes(), stderr: stderr.buf.Bytes(), status: cmd.ProcessState.ExitCode()}
	switch {
	case e.status < 0 && ctx.Err() != nil:
		e.err = context.Cause(ctx)
	case e.status < 0:
		e.err = fmt.Errorf("it ended by %v", cmd.ProcessState)
	case stdout.cut && e.status == 0:
		e.status, e.err = -1, fmt.Errorf("it printed more than %d MiB", maxOutput>>20)
	}
	return e
}

func startError(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, syscall.ENOEXEC):
		return errors.New("it is not a program; start it with a line such as #!/bin/sh")
	case errors.Is(err, syscall.ENOENT):
		return errors.New("it, or the interpreter on its first line, does not exist")
	}
	return err
}

// capped keeps the first maxOutput bytes, and lets the writer go on.
type capped struct {
	buf bytes.Buffer
	cut bool
}

func (c *capped) Write(p []byte) (int, error) {
	n := min(len(p), maxOutput-c.buf.Len())
	c.cut = c.cut || n < len(p)
	c.buf.Write(p[:n])
	return len(p), nil
}

// endGroup waits for a child to end, and kills the rest of its group. The child
// is not reaped, so its number cannot have passed to another.
func endGroup(pid int) {
	if kernel.AwaitEnd(pid) == nil {
		_ = syscall.Kill(-pid, syscall.SIGKILL)
	}
}
