package cage

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/belay-sh/belay/internal/cage/plan"
	"github.com/belay-sh/belay/internal/cage/seccomp"
)

// restrict confines the calling thread, which must be locked, for good. What it
// forks inherits that. Go cannot confine all its threads once cgo is linked, and
// the init's others need their freedom. The result is [seccomp.Install]'s.
func restrict(o *order) (listener int, err error) {
	landlock := plan.ForABI(o.abi)
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return -1, fmt.Errorf("set no_new_privs: %w", err)
	}
	if err := applyLandlock(landlock, o.grants); err != nil {
		return -1, fmt.Errorf("apply Landlock: %w", err)
	}
	if err := dropCapabilities(); err != nil {
		return -1, fmt.Errorf("drop capabilities: %w", err)
	}
	return seccomp.Install(o.filter())
}

func (o *order) filter() seccomp.Options {
	landlock := plan.ForABI(o.abi)
	return seccomp.Options{Sockets: !landlock.Sockets(), Signals: !landlock.Signals(), Supervise: true, NoSetID: o.fromRoot}
}

func dropCapabilities() error {
	for capability := uintptr(0); ; capability++ {
		err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0)
		if errors.Is(err, unix.EINVAL) && capability > unix.CAP_CHECKPOINT_RESTORE {
			break // past the kernel's last
		}
		if err != nil {
			return err
		}
	}
	// The ambient set empties with the others.
	var none [2]unix.CapUserData
	return unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0])
}

func applyLandlock(landlock plan.Landlock, grants []plan.Grant) error {
	attr := unix.LandlockRulesetAttr{Handled_access_fs: landlock.Files, Scoped: landlock.Scopes}
	ruleset, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr), 0)
	if errno != 0 {
		return errno
	}
	defer closeAll(int(ruleset))
	allow := func(fd int, right plan.Right) error {
		var st unix.Stat_t
		if err := unix.Fstat(fd, &st); err != nil {
			return err
		}
		rule := unix.LandlockPathBeneathAttr{Allowed_access: landlock.Mask(right, st.Mode&unix.S_IFMT == unix.S_IFDIR), Parent_fd: int32(fd)}
		if rule.Allowed_access == 0 {
			return nil
		}
		if _, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, ruleset, unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&rule)), 0, 0, 0); errno != 0 {
			return errno
		}
		return nil
	}
	for _, g := range grants {
		fd, err := openExact(unix.AT_FDCWD, g.Path)
		if err == nil {
			err = allow(fd, g.Right)
			closeAll(fd)
		}
		if err != nil {
			return fmt.Errorf("%q: %w", g.Path, err)
		}
	}
	// /dev/stdout and the like open the host's file anew. Allow what the
	// descriptor allows already. Pipes and sockets take no rule, and need none.
	for fd := range 3 {
		for _, right := range reopenRights(fd) {
			if err := allow(fd, right); err != nil && !errors.Is(err, unix.EBADFD) {
				return fmt.Errorf("descriptor %d: %w", fd, err)
			}
		}
	}
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

func reopenRights(fd int) []plan.Right {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	switch {
	case err != nil || flags&unix.O_PATH != 0:
		return nil
	case flags&unix.O_ACCMODE == unix.O_RDONLY:
		return []plan.Right{plan.Read}
	case flags&unix.O_ACCMODE == unix.O_WRONLY:
		return []plan.Right{plan.Use}
	}
	return []plan.Right{plan.Read, plan.Use}
}
