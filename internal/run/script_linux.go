package run

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
)

// ownGroup gives a child a session, so that it cannot reach the agent's terminal.
func ownGroup() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
}

// endGroup waits for a child to end, and kills the rest of its group. The child
// is not reaped, so its number cannot have passed to another.
func endGroup(pid int) {
	var err error = unix.EINTR
	for errors.Is(err, unix.EINTR) {
		err = unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil)
	}
	if err == nil {
		_ = unix.Kill(-pid, unix.SIGKILL)
	}
}
