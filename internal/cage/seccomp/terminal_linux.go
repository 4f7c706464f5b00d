package seccomp

import (
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/belay-sh/belay/internal/cage/proc"
)

// /dev/pts holds the user's other terminals, so Landlock closes all of it. The
// broker opens those whose master is in the cage, through that master.

const (
	masterDevice = 5<<8 | 2
	slaveMajor   = 136
)

// openTerminal answers an open that may be for one.
func (c *call) openTerminal(name string, flags int) error {
	if n, ok := map[string]string{"/dev/stdin": "0", "/dev/stdout": "1", "/dev/stderr": "2"}[name]; ok {
		name = "/dev/fd/" + n
	}
	if file, err := c.find(unix.AT_FDCWD, name, 0); err == nil {
		if master, ok := c.masterOf(file); ok {
			return c.givePeer(master, flags)
		}
	}
	return errContinue
}

// openPeer answers TIOCGPTPEER.
func (c *call) openPeer() error {
	master, err := c.descriptor(int32(c.args[0]))
	if err != nil {
		return err
	}
	return c.givePeer(master, int(int32(c.args[2])))
}

func (c *call) givePeer(master, flags int) error {
	if st := (unix.Stat_t{}); unix.Fstat(master, &st) != nil || st.Rdev != masterDevice {
		return unix.ENOTTY
	}
	how := flags&(unix.O_ACCMODE|unix.O_NONBLOCK|unix.O_APPEND) | unix.O_NOCTTY | unix.O_CLOEXEC
	slave, err := result(unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, uintptr(how)))
	if err != nil {
		return err
	}
	return c.give(slave, flags&unix.O_CLOEXEC != 0)
}

func (c *call) isOwnTerminal(file int) bool {
	_, ok := c.masterOf(file)
	return ok
}

// masterOf returns the master of a pseudo-terminal, valid until release, if a caged
// process holds it.
func (c *call) masterOf(file int) (master int, ok bool) {
	var slave, st unix.Stat_t
	if unix.Fstat(file, &slave) != nil || slave.Mode&unix.S_IFMT != unix.S_IFCHR || unix.Major(slave.Rdev) != slaveMajor {
		return -1, false
	}
	procs := c.broker.Procs
	list, _ := procs.List()
	for _, p := range list {
		for _, fd := range procs.Descriptors(p.PID) {
			if unix.Fstatat(procs.FD, strconv.Itoa(p.PID)+"/fd/"+strconv.Itoa(fd), &st, 0) != nil || st.Rdev != masterDevice {
				continue
			}
			if master, ok = c.copyFrom(p, fd); !ok {
				continue
			}
			if n, err := unix.IoctlGetUint32(master, unix.TIOCGPTN); err == nil && n == unix.Minor(slave.Rdev) {
				return master, true
			}
		}
	}
	return -1, false
}

func (c *call) copyFrom(p proc.Process, fd int) (int, bool) {
	pidfd, err := unix.PidfdOpen(p.PID, 0)
	if err != nil {
		return -1, false
	}
	defer func() { _ = unix.Close(pidfd) }()
	copied, err := unix.PidfdGetfd(pidfd, fd, 0)
	if err == nil {
		c.opened = append(c.opened, copied)
	}
	return copied, err == nil
}
