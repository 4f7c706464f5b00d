package seccomp

import (
	"encoding/binary"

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
