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
