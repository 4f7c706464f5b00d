//go:build linux

// Package asroot tests the binary as root starts it, which the transcripts
// cannot. It uses uids that have no account, and changes no file of the system.
package asroot

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/belay-sh/belay/internal/cage/cagetest"
	"github.com/belay-sh/belay/internal/cli"
	"github.com/belay-sh/belay/internal/kernel"
)

const (
	alice = 65520 // runs sudo
	agent = 65521
)

var binary string

func TestMain(m *testing.M) {
	// go test caches results by the test binary, so belay's code has to be in it.
	runtime.KeepAlive(cli.Main)
	if os.Geteuid() != 0 {
		os.Exit(m.Run())
	}
	syscall.Umask(0o022)
	dir, err := os.MkdirTemp("/tmp", "belay-test-")
	if err == nil {
		binary = filepath.Join(dir, "belay")
		build := exec.Command("go", "build", "-buildvcs=false", "-o", binary, "..")
		build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
		err = errors.Join(os.Chmod(dir, 0o755), build.Run())
	}
	status := 1
	if err == nil {
		status = m.Run()
	} else {
		fmt.Fprintln(os.Stderr, "build belay:", err)
	}
	_ = os.RemoveAll(dir)
	os.Exit(status)
}

// A world has a home for root, and one for alice with a project in it.
type world struct {
	*testing.T
	top, rootHome, home, work string
}

func newWorld(t *testing.T) *world {
	if os.Geteuid() != 0 {
		t.Skip("only root can run this test") // not for want of a kernel feature, so CI may skip it too
	}
	cagetest.Require(t)
	t.Parallel()
	top, err := os.MkdirTemp(filepath.Dir(binary), "")
	w := &world{t, top, top + "/root", top + "/alice", top + "/alice/project"}
	w.check(errors.Join(err, os.Chmod(top, 0o755), os.Mkdir(w.rootHome, 0o700), os.Mkdir(w.home, 0o700), os.Chown(w.home, alice, alice)))
	w.succeeds(w.asAlice(w.home, "sh", "-ec", "mkdir project .ssh; echo old > project/file; echo fake key > .ssh/id_ed25519"))
	return w
}

func (w *world) check(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) command(dir, home string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(w.Context(), args[0], args[1:]...)
	cmd.Dir, cmd.Env = dir, []string{"PATH=/usr/bin:/bin", "LC_ALL=C", "HOME=" + home}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd
}

func (w *world) asAlice(dir string, args ...string) *exec.Cmd {
	cmd := w.command(dir, w.home, args...)
	cmd.SysProcAttr.Credential = &syscall.Credential{Uid: alice, Gid: alice}
	return cmd
}

// plain, root and sudo are the three ways to start belay in the project.
func (w *world) plain(args ...string) *exec.Cmd {
	return w.asAlice(w.work, append([]string{binary}, args...)...)
}

func (w *world) root(args ...string) *exec.Cmd {
	cmd := w.command(w.work, w.rootHome, append([]string{binary}, args...)...)
	cmd.SysProcAttr.Credential = &syscall.Credential{Groups: []uint32{0, 4}}
	return cmd
}

func (w *world) sudo(args ...string) *exec.Cmd {
	cmd := w.root(args...)
	cmd.Env = append(cmd.Env, "USER=root", fmt.Sprint("SUDO_UID=", alice), fmt.Sprint("SUDO_GID=", alice), "SUDO_HOME="+w.home)
	return cmd
}

// exits runs a command, whose output must hold each of the texts.
func (w *world) exits(status int, cmd *exec.Cmd, texts ...string) string {
	w.Helper()
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != status {
		w.Fatalf("%q: %v, want status %d:\n%s", cmd.Args, err, status, out)
	}
	w.has(string(out), texts...)
	return string(out)
}

func (w *world) succeeds(cmd *exec.Cmd, texts ...string) string {
	w.Helper()
	return w.exits(0, cmd, texts...)
}

func (w *world) has(text string, parts ...string) {
	w.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			w.Errorf("no %q in:\n%s", part, text)
		}
	}
}

func (w *world) read(file string) string {
	w.Helper()
	data, err := os.ReadFile(file)
	w.check(err)
	return string(data)
}

func (w *world) lacks(file string) {
	w.Helper()
	if _, err := os.Lstat(file); err == nil {
		w.Errorf("%s exists", file)
	}
}

// owns checks that all beneath dir belongs to id.
func (w *world) owns(id uint32, dir string) {
	w.Helper()
	w.check(filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			if st := info.Sys().(*syscall.Stat_t); st.Uid != id || st.Gid != id {
				w.Errorf("%s belongs to %d:%d, want %d", path, st.Uid, st.Gid, id)
			}
		}
		return err
	}))
}

// A live run is a shell that takes its commands from the test.
type live struct {
	*world
	cmd *exec.Cmd
	in  io.WriteCloser
	out *bufio.Reader
}

func (w *world) start(cmd *exec.Cmd) *live {
	in, err := cmd.StdinPipe()
	w.check(err)
	out, err := cmd.StdoutPipe()
	w.check(err)
	cmd.Stderr = cmd.Stdout
	w.check(cmd.Start())
	w.Cleanup(func() { _ = cmd.Wait() })
	l := &live{w, cmd, in, bufio.NewReader(out)}
	l.tell("true")
	return l
}

// tell runs a script, and returns its output.
func (l *live) tell(script string) string {
	l.Helper()
	_, _ = fmt.Fprintf(l.in, "%s\nprintf '\\0'\n", script) // the read fails as well
	out, err := l.out.ReadString(0)
	if err != nil {
		l.Fatalf("%v:\n%s", err, out)
	}
	return strings.TrimSuffix(out, "\x00")
}

// finish ends the shell, and returns the summary.
func (l *live) finish() string {
	l.Helper()
	_, _ = fmt.Fprintln(l.in, "exit 0")
	out, _ := io.ReadAll(l.out)
	if err := l.cmd.Wait(); err != nil {
		l.Fatalf("%v:\n%s", err, out)
	}
	return string(out)
}

// shell returns the /proc folder of the caged shell, as the host sees it.
func (l *live) shell() string {
	l.Helper()
	pid := l.cmd.Process.Pid
	for range 2 { // the init lies between
		below := kernel.Descendants(pid)
		i := slices.IndexFunc(below, func(p kernel.Process) bool { return !p.Zombie })
		if i < 0 {
			l.Fatal("the shell is gone")
		}
		pid = below[i].PID
	}
	return "/proc/" + strconv.Itoa(pid)
}
