package seccomp

import "golang.org/x/sys/unix"

const auditArch = unix.AUDIT_ARCH_AARCH64

// arm64 has none of the older calls.

func archDenied() []uint32 { return nil }

func archSetID(uint32) []rule { return nil }
