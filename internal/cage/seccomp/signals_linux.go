package seccomp

import (
	"encoding/binary"
	"strconv"

	"golang.org/x/sys/unix"
)

// killGroup answers kill(0, sig). The command may share its process group with
// the supervisor and the rest of a pipeline, which must not get the signal.
func (c *call) killGroup() error {
	group, err := unix.Getpgid(int(c.tid))
	if err != nil {
		return err
	}
	if group != 0 {
		// The shared group has no number here, so there is no way back into it, and
		// the arguments are in registers: nothing can change before the call is made.
		return errContinue
	}
	return c.broker.Procs.SignalGroup(0, unix.Signal(int32(c.args[1])))
}

// setAsync answers the two calls that turn on signal-driven I/O. On a terminal
// they aim a signal of the caller's choice at the foreground job.
func (c *call) setAsync(fd int) error {
	on := true
	if c.call == unix.SYS_IOCTL {
		flag, err := c.read(span(c.args[2], 4))
		if err != nil {
			return err
		}
		on = binary.NativeEndian.Uint32(flag) != 0
	}
	if _, err := unix.IoctlGetTermios(fd, unix.TCGETS); err == nil && on {
		return unix.EPERM
	}
	if c.call == unix.SYS_FCNTL {
		_, err := unix.FcntlInt(uintptr(fd), unix.F_SETFL, int(int32(c.args[2])))
		return err
	}
	value := 0
	if on {
		value = 1
	}
	return unix.IoctlSetPointerInt(fd, fioAsync, value)
}

// makeRestarting adds SA_RESTART to a handler of SIGCHLD. A signal interrupts a call
// that waits for the broker, and no program expects that of opendir or exec: dash
// would fail to start a program whenever a background job happened to end.
//
// A program that counts on being interrupted would wait for ever. So where the broker
// sees few calls, this is done only for shells, which wait in sigsuspend. It is never
// done for Python, which runs its handlers on EINTR and then repeats the call.
func (c *call) makeRestarting() error {
	const ignore, restart = 1, 0x10000000
	order := binary.NativeEndian
	action, err := c.peek(span(c.args[1], 16))
	if err == nil && order.Uint64(action) > ignore && order.Uint64(action[8:])&restart == 0 && c.wantsRestart() {
		_ = c.write(order.AppendUint64(nil, order.Uint64(action[8:])|restart), span(c.args[1]+8, 8)) // or it stays as it was
	}
	return errContinue
}

func (c *call) wantsRestart() bool {
	switch Stem(readLink("/proc/" + strconv.Itoa(int(c.tid)) + "/exe")) {
	case "sh", "dash", "ash", "busybox", "zsh":
		return true
	case "python", "pypy":
		return false
	}
	return c.broker.Options.Shared
}
