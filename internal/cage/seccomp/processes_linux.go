package seccomp

import (
	"encoding/binary"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/belay-sh/belay/internal/cage/proc"
)

// Without a PID namespace, a number can mean any of the user's processes.

const (
	ownerIsGroup     = 2 // F_OWNER_PGRP
	pidfdSignalGroup = 4 // PIDFD_SIGNAL_PROCESS_GROUP
	sizeofSiginfo    = 128
)

// mayTouch returns nil for a caged process or thread.
func (c *call) mayTouch(pid int) error {
	switch {
	case pid <= 0:
		return unix.EINVAL
	case unix.Tgkill(pid, int(c.tid), 0) == nil, c.broker.Procs.Contains(pid):
		return nil
	case unix.Kill(pid, 0) == unix.ESRCH:
		return unix.ESRCH
	}
	return unix.EPERM
}

// onProcess lets a call go on if the process in that register is caged.
func (c *call) onProcess(pid uint64) error { return proceed(c.mayTouch(int(int32(pid)))) }

func proceed(objection error) error {
	if objection != nil {
		return objection
	}
	return errContinue
}

// ownsGroup reports whether a process group was made in the cage. No other can be
// joined from there but the supervisor's.
func (b *Broker) ownsGroup(group int) bool {
	if group <= 0 || group == b.Procs.Outer {
		return false
	}
	if b.Procs.Contains(group) {
		return true
	}
	list, _ := b.Procs.List()
	return slices.ContainsFunc(list, func(p proc.Process) bool { return p.Group == group })
}

func (c *call) kill() error {
	pid, sig, procs := int(int32(c.args[0])), unix.Signal(int32(c.args[1])), c.broker.Procs
	if pid > 0 {
		return c.onProcess(c.args[0])
	}
	group := -pid
	if pid == 0 {
		group, _ = unix.Getpgid(int(c.tid))
	}
	if pid != -1 && c.broker.ownsGroup(group) {
		return unix.Kill(-group, sig)
	}
	if pid != -1 && group != procs.Outer {
		return unix.ESRCH
	}
	list, err := procs.List()
	if err != nil {
		return err
	}
	err = unix.ESRCH
	for _, p := range list {
		if pid != -1 && p.Group == 0 || pid == -1 && unix.Tgkill(p.PID, int(c.tid), 0) != nil {
			err = procs.Signal(p.PID, sig)
		}
	}
	return err
}

// signalByDescriptor answers pidfd_send_signal, which also takes a folder of /proc.
func (c *call) signalByDescriptor() error {
	fd, err := c.descriptor(int32(c.args[0]))
	if err != nil {
		return err
	}
	pid, err := strconv.Atoi(c.broker.Procs.Field("self/fdinfo/"+strconv.Itoa(fd), "Pid"))
	if err != nil {
		if pid, err = strconv.Atoi(strings.TrimPrefix(readLink(viaDescriptor(fd)), "/proc/")); err != nil {
			return unix.EBADF
		}
	}
	if pid <= 0 {
		return unix.ESRCH
	}
	if err := c.mayTouch(pid); err != nil {
		return err
	}
	if c.args[3]&pidfdSignalGroup != 0 && !c.broker.ownsGroup(pid) {
		return unix.EPERM
	}
	var info *unix.Siginfo
	if c.args[2] != 0 {
		raw, err := c.read(span(c.args[2], sizeofSiginfo))
		if err != nil {
			return err
		}
		info = new(unix.Siginfo)
		copy((*[sizeofSiginfo]byte)(unsafe.Pointer(info))[:], raw)
	}
	return unix.PidfdSendSignal(fd, unix.Signal(int32(c.args[1])), info, int(uint32(c.args[3])))
}

func (c *call) setPriority() error {
	group := uint32(unix.PRIO_PGRP)
	if c.call == unix.SYS_IOPRIO_SET {
		group = ioprioWhoGroup
	}
	if uint32(c.args[0]) != group {
		return c.onProcess(c.args[1])
	}
	if !c.broker.ownsGroup(int(int32(c.args[1]))) {
		return unix.EPERM
	}
	return errContinue
}

// joinGroup keeps the command out of the shell's other jobs, which the terminal
// would stop along with it.
func (c *call) joinGroup() error {
	if group := int(int32(c.args[1])); group != c.broker.Procs.Outer && !c.broker.ownsGroup(group) {
		return unix.EPERM
	}
	return errContinue
}

// setOwner answers the calls that say who gets a signal when a file is ready.
func (c *call) setOwner() error {
	fd, err := c.descriptor(int32(c.args[0]))
	if err != nil {
		return err
	}
	var owner [2]int32 // struct f_owner_ex
	extended := c.call == unix.SYS_FCNTL && int32(c.args[1]) == unix.F_SETOWN_EX
	who := int(int32(c.args[2]))
	if extended || c.call == unix.SYS_IOCTL {
		size := uint64(4)
		if extended {
			size = 8
		}
		raw, err := c.read(span(c.args[2], size))
		if err != nil {
			return err
		}
		owner = [2]int32{int32(binary.NativeEndian.Uint32(raw)), int32(binary.NativeEndian.Uint32(raw[size-4:]))}
		if who = int(owner[1]); extended && who < 0 {
			return unix.ESRCH
		} else if extended && owner[0] == ownerIsGroup {
			who = -who
		}
	}
	switch {
	case who > 0:
		err = c.mayTouch(who)
	case who < 0 && !c.broker.ownsGroup(-who):
		err = unix.EPERM
	}
	switch {
	case err != nil:
	case extended:
		_, err = result(unix.Syscall(unix.SYS_FCNTL, uintptr(fd), unix.F_SETOWN_EX, uintptr(unsafe.Pointer(&owner))))
	default:
		_, err = unix.FcntlInt(uintptr(fd), unix.F_SETOWN, who)
	}
	return err
}
