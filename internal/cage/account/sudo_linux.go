package account

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// What is kept of root's capabilities. None is inheritable or ambient, so no
// program that this process starts gets any.
const (
	// always lets any thread start a cage under another uid and signal it. None of
	// these has a bearing on access to files.
	always = 1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID | 1<<unix.CAP_KILL
	// reserve is raised on one thread at a time, by [Mounting] and [AsRoot].
	reserve = 1<<unix.CAP_SYS_ADMIN | 1<<unix.CAP_DAC_OVERRIDE
)

// kept is what Become left, which is less where root itself lacked some.
var kept uint32

// Became reports whether this process was root, and kept the means to run a
// command as another user.
func Became() bool { return kept != 0 }

// Become turns root into the user, for all threads and for good. Files are from
// then on opened with the user's rights alone, whatever their symlinks lead to.
//
// Go cannot reach the threads of a binary that is built with cgo, which
// therefore keeps no capabilities.
func Become(a Account) error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var caps [2]unix.CapUserData
	if err := unix.Capget(&header, &caps[0]); err != nil {
		return fmt.Errorf("read the capabilities: %w", err)
	}
	SharePipes([3]int{0, 1, 2}) // sudo may have put its own in between
	groups := a.Groups()
	_, _, errno := syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_SET_KEEPCAPS, 1, 0)
	if err := errors.Join(syscall.Setgroups(groups), syscall.Setresgid(a.GID, a.GID, a.GID), syscall.Setresuid(a.UID, a.UID, a.UID)); err != nil {
		return err
	}
	if errno == 0 {
		permitted := caps[0].Permitted & (always | reserve)
		caps = [2]unix.CapUserData{{Permitted: permitted, Effective: permitted & always}}
		if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&caps[0])), 0); errno != 0 {
			return fmt.Errorf("give up capabilities: %w", errno)
		}
		kept = permitted
	}
	return ownProc()
}

// ownProc undoes a side effect of changing uid, which gives root the /proc files
// of this process and its children, their id maps among them. The user still
// cannot trace a process that has capabilities.
func ownProc() error { return unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0) }

func setEffective(caps uint32) error {
	data := [2]unix.CapUserData{{Permitted: kept, Effective: kept & caps}}
	return unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &data[0])
}

// setThreadUID changes the effective uid of this thread alone.
func setThreadUID(uid int) error {
	if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, ^uintptr(0), uintptr(uid), ^uintptr(0)); errno != 0 {
		return errno
	}
	return nil
}

// Mounting lets work make mounts, with the user's rights to files. Unless
// [Became] is true it only calls work. Goroutines that work starts get nothing.
func Mounting(work func() error) error {
	return raised(work, func() error { return setEffective(always | 1<<unix.CAP_SYS_ADMIN) }, func() error { return setEffective(always) })
}

// AsRoot is like [Mounting], but work is root. It must touch no path that the
// user controls, and start no cage.
func AsRoot(work func() error) error {
	if Became() {
		rooted.Lock()
		defer rooted.Unlock()
	}
	return raised(work, func() error { return setThreadUID(0) }, func() error {
		return errors.Join(setThreadUID(os.Getuid()), setEffective(always), ownProc())
	})
}

// rooted is held while a thread is root, which gives root the id maps of new children.
var rooted sync.RWMutex

// Starting keeps [AsRoot] waiting until a cage's init has its id maps.
func Starting() (done func()) {
	rooted.RLock()
	return rooted.RUnlock
}

func raised(work, raise, lower func() error) error {
	if !Became() {
		return work()
	}
	done := make(chan error)
	go func() {
		// Go clones no thread from a locked one, and never reuses one that stays locked.
		runtime.LockOSThread()
		err := raise()
		if err == nil {
			err = work()
		}
		if lower() == nil {
			runtime.UnlockOSThread()
		}
		done <- err
	}()
	return <-done
}

// SharePipes lets another uid open root's pipes again as /dev/stdout and the
// like. A pipe without a name can be opened only through a process that has it.
func SharePipes(stdio [3]int) {
	for _, fd := range stdio {
		var fs unix.Statfs_t
		if unix.Fstatfs(fd, &fs) == nil && fs.Type == unix.PIPEFS_MAGIC {
			_ = unix.Fchmod(fd, 0o666) // the descriptor itself works regardless
		}
	}
}
