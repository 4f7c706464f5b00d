package cagetest

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/belay-sh/belay/internal/cage/plan"
)

// probe does not use the cage, so that a broken cage fails tests and never skips them.
func probe() error {
	abi, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	if errno != 0 {
		return fmt.Errorf("no Landlock: %w", errno)
	}
	if abi < plan.MinABI {
		return fmt.Errorf("only Landlock ABI %d", abi)
	}
	// Go follows the unshare with a mount. To get as far as the exec is to succeed.
	_, err := syscall.ForkExec("/dev/null/absent", []string{"probe"}, &syscall.ProcAttr{Sys: &syscall.SysProcAttr{
		Cloneflags:   unix.CLONE_NEWUSER | unix.CLONE_NEWPID | unix.CLONE_NEWNET,
		Unshareflags: unix.CLONE_NEWNS,
		UidMappings:  []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings:  []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}})
	if !errors.Is(err, unix.ENOTDIR) {
		return fmt.Errorf("user namespaces are blocked: %w", err)
	}
	return nil
}

// Rerun makes a top-level test run as an ordinary user. Under root it runs the
// test again in a child with [UID], takes over the verdict and returns true, upon
// which the caller must return. Under any other user it returns false.
func Rerun(t *testing.T) bool {
	t.Helper()
	return os.Geteuid() == 0 && rerun(t)
}

// ownProcess is set for a test that has a process to itself.
const ownProcess = "BELAY_TEST_RERUN"

// Isolate is like [Rerun], but gives the test a process of its own under any user,
// so that it may call [BlockNamespaces].
func Isolate(t *testing.T) bool {
	t.Helper()
	return os.Getenv(ownProcess) != t.Name() && rerun(t)
}

// BlockNamespaces does to this process for good what a container's seccomp
// profile does.
func BlockNamespaces() error {
	const load, equal, anyOf, ret = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ, unix.BPF_JMP | unix.BPF_JSET, unix.BPF_RET
	code := []unix.SockFilter{
		{Code: load},
		{Code: equal, K: unix.SYS_CLONE3, Jf: 1},
		{Code: ret, K: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)},
		{Code: equal, K: unix.SYS_UNSHARE, Jt: 3},
		{Code: equal, K: unix.SYS_CLONE, Jf: 3},
		{Code: load, K: 16},
		{Code: anyOf, K: unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET, Jf: 1},
		{Code: ret, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
		{Code: ret, K: unix.SECCOMP_RET_ALLOW},
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	prog := unix.SockFprog{Len: uint16(len(code)), Filter: &code[0]}
	thread, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&prog)))
	if errno != 0 || thread != 0 {
		return fmt.Errorf("block namespaces in thread %d: %w", thread, errno)
	}
	return nil
}

func rerun(t *testing.T) bool {
	t.Helper()
	dir, err := os.MkdirTemp("/tmp", "belay-test-")
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	// The test binary lies where only root can read it.
	program := filepath.Join(dir, "test")
	content, err := os.ReadFile("/proc/self/exe")
	check(t, err)
	// A child forked meanwhile would hold the file open, and its exec would fail.
	syscall.ForkLock.RLock()
	err = os.WriteFile(program, content, 0o700)
	syscall.ForkLock.RUnlock()
	check(t, err)

	cmd := exec.Command(program, "-test.v", "-test.timeout=5m", "-test.run=^"+regexp.QuoteMeta(t.Name())+"$")
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "HOME="+dir, "TMPDIR="+dir, "GOCOVERDIR="+dir, "GORACE=atexit_sleep_ms=0", ownProcess+"="+t.Name())
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if os.Geteuid() == 0 {
		check(t, errors.Join(os.Chown(program, UID, UID), os.Chown(dir, UID, UID)))
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: UID, Gid: UID}
	}
	out, err := cmd.CombinedOutput()
	// The prefix keeps tools from taking the child's verdicts for this process's.
	report := "\n| " + strings.ReplaceAll(string(out), "\n", "\n| ")
	switch {
	case err != nil:
		t.Fatalf("in a process of its own: %v%s", err, report)
	case !bytes.Contains(out, []byte("--- PASS: "+t.Name()+" ")):
		Unavailable(t, "in a process of its own:%s", report)
	}
	return true
}

// DefaultSignals, called in TestMain, starts the tests again if they began with
// SIGINT or SIGHUP ignored, as under nohup or in a script's background job. Every
// caged command would inherit that.
func DefaultSignals() error {
	if !signal.Ignored(unix.SIGINT) && !signal.Ignored(unix.SIGHUP) {
		return nil
	}
	// An exec turns a handled signal into a default one.
	signal.Notify(make(chan os.Signal, 1), unix.SIGINT, unix.SIGHUP)
	self, err := os.Executable()
	if err != nil {
		return err
	}
	return syscall.Exec(self, os.Args, os.Environ())
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
