package seccomp

import "golang.org/x/sys/unix"

const auditArch = unix.AUDIT_ARCH_X86_64

func archDenied() []uint32 {
	return []uint32{unix.SYS_IOPL, unix.SYS_IOPERM, unix.SYS_USELIB}
}

// archSetID covers the older calls that take a mode.
func archSetID(deny uint32) []rule {
	return []rule{
		{unix.SYS_CHMOD, deny, []condition{hasAny(1, setID)}},
		{unix.SYS_CREAT, deny, []condition{hasAny(1, setID)}},
		{unix.SYS_MKNOD, deny, []condition{hasAny(1, setID)}},
		{unix.SYS_OPEN, deny, []condition{hasAny(1, creates), hasAny(2, setID)}},
	}
}

func archRenames() []uint32 { return []uint32{unix.SYS_RENAME} }

// setExit makes a stopped thread repeat the instruction of its last system call,
// as exit_group.
func setExit(tid int, status uint64) error {
	var regs unix.PtraceRegs
	if err := unix.PtraceGetRegs(tid, &regs); err != nil {
		return err
	}
	regs.Rip, regs.Rax, regs.Rdi, regs.Orig_rax = regs.Rip-2, unix.SYS_EXIT_GROUP, status, ^uint64(0)
	return unix.PtraceSetRegs(tid, &regs)
}
