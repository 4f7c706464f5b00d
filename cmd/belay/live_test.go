//go:build linux

package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/sys/unix"
)

// A liveRun is a caged shell that reads its commands from a pipe, so that a
// transcript decides exactly when each of them happens.
type liveRun struct {
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	stdout *os.File
	lines  *bufio.Reader
	stderr bytes.Buffer
}

func runNamed(ts *testscript.TestScript, name string) *liveRun {
	r := stateOf(ts).runs[name]
	if r == nil {
		ts.Fatalf("no run was started as %s", name)
	}
	return r
}

func start(ts *testscript.TestScript, _ bool, args []string) {
	r := &liveRun{cmd: command(ts, append(append([]string{"belay", "run"}, args[1:]...), "sh")...)}
	stdout, write, err := os.Pipe()
	ts.Check(err)
	r.stdout, r.lines, r.cmd.Stdout, r.cmd.Stderr = stdout, bufio.NewReader(stdout), write, &r.stderr
	// Whatever terminal the tests have is none of the run's business.
	r.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	r.stdin, err = r.cmd.StdinPipe()
	ts.Check(err)
	ts.Check(r.cmd.Start())
	ts.Defer(func() {
		_ = r.cmd.Process.Kill()
		_ = r.cmd.Wait()
		_ = stdout.Close()
	})
	ts.Check(write.Close())
	stateOf(ts).runs[args[0]] = r
	tell(ts, false, []string{args[0], "true"})
}

func tell(ts *testscript.TestScript, neg bool, args []string) {
	const ended = "ended with "
	r := runNamed(ts, args[0])
	_, err := fmt.Fprintf(r.stdin, "{ %s\n} 2>&1; echo %s$?\n", args[1], ended)
	ts.Check(err)
	ts.Check(r.stdout.SetReadDeadline(time.Now().Add(patience)))
	for {
		line, err := r.lines.ReadString('\n')
		ts.Check(err)
		line, status, last := strings.Cut(line, ended)
		_, err = io.WriteString(ts.Stdout(), line)
		ts.Check(err)
		if last && neg == (status == "0\n") {
			ts.Fatalf("unexpected exit status %s", status)
		} else if last {
			return
		}
	}
}

func signalRun(ts *testscript.TestScript, _ bool, args []string) {
	r, signal := runNamed(ts, args[0]), unix.SignalNum("SIG"+args[1])
	ts.Check(r.cmd.Process.Signal(signal))
	if signal == unix.SIGSTOP {
		var err error = unix.EINTR
		for err == unix.EINTR {
			err = unix.Waitid(unix.P_PID, r.cmd.Process.Pid, new(unix.Siginfo), unix.WSTOPPED, nil)
		}
		ts.Check(err)
	}
}

func finish(ts *testscript.TestScript, _ bool, args []string) {
	r := runNamed(ts, args[0])
	want := append(args, "0")[1]
	if want == "0" {
		_, err := io.WriteString(r.stdin, "exit 0\n")
		ts.Check(err)
	}
	// The pipe ends only when every process of the run has.
	ts.Check(r.stdout.SetReadDeadline(time.Now().Add(patience)))
	_, err := io.Copy(ts.Stdout(), r.lines)
	ts.Check(err)
	got := exitStatus(ts, r.cmd.Wait())
	_, err = r.stderr.WriteTo(ts.Stderr())
	ts.Check(err)
	if fmt.Sprint(got) != want {
		ts.Fatalf("exit status %d, want %s", got, want)
	}
}
