package run

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/belay-sh/belay/internal/cage"
	"github.com/belay-sh/belay/internal/gitfile"
	"github.com/belay-sh/belay/internal/secret"
	"github.com/belay-sh/belay/internal/tree"
)

// lookLimit bounds a program that is run only for what it prints.
const lookLimit = time.Minute

// GitDir returns the folder with the config of the workspace's repository, if its
// history covers that, and otherwise "".
func (w *Workspace) GitDir() string {
	if shared := sharedGit(w.Path); shared != "" {
		return shared
	}
	dir := filepath.Join(w.Path, ".git")
	if info, err := os.Lstat(dir); err != nil || !info.IsDir() {
		dir = pointer(dir, "gitdir: ")
	}
	if _, err := os.Lstat(filepath.Join(dir, "HEAD")); err != nil || dir == "" || !tree.Within(dir, w.Path) {
		return ""
	}
	return dir
}

// GitSettings returns the system's, the user's and the repository's, in that order,
// without running git. It does not weigh conditional includes.
func (w *Workspace) GitSettings() (all []gitfile.Setting) {
	configs := userGitConfigs(w.Env.Home, os.Environ())
	if os.Getenv("GIT_CONFIG_NOSYSTEM") == "" {
		configs = slices.Insert(configs, 0, "/etc/gitconfig")
	}
	if dir := w.GitDir(); dir != "" {
		configs = append(configs, dir+"/config")
	}
	gitPaths(configs, w.Env.Home, func(name string) []byte {
		data, _ := gitfile.ReadFile(name, gitfile.MaxConfig)
		settings, _ := gitfile.ParseConfig(data) // git will say what is wrong
		all = append(all, settings...)
		return data
	}, func(key, _ string) bool { return key == "include.path" })
	return all
}

// Peek runs a program in a cage that shows what a run's would, and returns its
// output. It can write nowhere and reach nothing, so no history is kept.
func (w *Workspace) Peek(args ...string) ([]byte, error) {
	out, _, err := capture(w.bareSpec(false, args), nil)
	return out, err
}

// bareSpec describes a cage with the policy's files, and no network or socket.
func (w *Workspace) bareSpec(writable bool, args []string) cage.Spec {
	p := &w.Policy
	spec := cage.Spec{
		Workspace: w.Path, Home: w.Env.Home, Private: []string{w.Env.StateDir, w.Env.ConfigDir},
		Read: slices.Clone(p.Read), Write: p.Write, Hide: p.Hide, User: p.User, Args: args,
	}
	if !writable {
		spec.Read, spec.Write = slices.Concat(p.Read, p.Write, []string{w.Path}), nil
	}
	if shared := sharedGit(w.Path); shared != "" {
		spec.Read = append(spec.Read, shared)
	}
	spec.HostEnv = os.Environ()
	spec.Env, _ = secret.Filter(withPWD(os.Environ(), w.Path), nil)
	if spec.Strict = p.StrictHome; spec.Strict {
		spec.Settings = gitSettingFiles(spec.Home, spec.Env)
	}
	if spec.Tier = tierOf(p.Cage); p.Mounts() {
		spec.Disguise = (&disguiser{workspace: w.Path, home: spec.Home, env: spec.Env, notify: func(string) {}}).disguise
	}
	return spec
}

// capture runs a cage to its end, and also returns its gaps. A status other than 0 is an error.
func capture(spec cage.Spec, stdin []byte) (stdout []byte, gaps []string, err error) {
	var pipes [3][2]*os.File
	closeAll := func() {
		for _, pipe := range pipes {
			_, _ = pipe[0].Close(), pipe[1].Close()
		}
	}
	defer closeAll()
	for i := range pipes {
		if pipes[i][0], pipes[i][1], err = os.Pipe(); err != nil {
			return nil, nil, err
		}
	}
	spec.Stdin, spec.Stdout, spec.Stderr = pipes[0][0], pipes[1][1], pipes[2][1]
	c, err := cage.Start(spec)
	if err != nil {
		return nil, nil, err
	}
	go func() {
		_, _ = pipes[0][1].Write(stdin)
		_ = pipes[0][1].Close()
	}()
	var out, errOut capped
	var copying sync.WaitGroup
	copying.Go(func() { _, _ = io.Copy(&out, pipes[1][0]) })
	copying.Go(func() { _, _ = io.Copy(&errOut, pipes[2][0]) })
	timer := time.AfterFunc(lookLimit, func() { _ = c.Close() })
	status, err := c.Run()
	inTime, gaps := timer.Stop(), c.Gaps()
	_, _, _ = c.Close(), spec.Stdout.Close(), spec.Stderr.Close()
	copying.Wait()
	if !inTime {
		err = fmt.Errorf("%s was stopped after %v", spec.Args[0], lookLimit)
	} else if err == nil && status != 0 {
		err = failure(spec.Args[0], status, errOut.buf.Bytes())
	}
	return out.buf.Bytes(), gaps, err
}

func failure(program string, status int, stderr []byte) error {
	first, _, _ := bytes.Cut(bytes.TrimSpace(stderr), []byte("\n"))
	return errors.New(strings.TrimSuffix(fmt.Sprintf("%s ended with status %d: %s", program, status, cut(oneLine(string(first)), 200)), ": "))
}

// Ask runs one of the user's programs outside the cage, and returns its output.
// It starts in /, where it meets no project's configuration, with nothing on PATH
// that an agent can write. The error is [exec.ErrNotFound] if there is no such program.
func (w *Workspace) Ask(env []string, args ...string) ([]byte, error) {
	search := w.safePath()
	program, err := w.findNotifier(args[0], search)
	if err != nil {
		return nil, exec.ErrNotFound
	}
	ctx, cancel := context.WithTimeoutCause(context.Background(), lookLimit, fmt.Errorf("%s was stopped after %v", args[0], lookLimit))
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args[1:]...)
	cmd.Dir, cmd.Env = "/", slices.Concat(os.Environ(), env, []string{"PWD=/", "PATH=" + strings.Join(search, ":"), "GIT_DIR=" + nowhere, "LC_ALL=C"})
	end := runGroup(ctx, cmd, nil)
	if end.err == nil && end.status != 0 {
		end.err = failure(args[0], end.status, end.stderr)
	}
	return end.stdout, end.err
}
