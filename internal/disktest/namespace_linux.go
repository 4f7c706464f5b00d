package disktest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

// Skip skips a test that the machine cannot run, except in CI, where it fails.
func Skip(t testing.TB, why string) {
	t.Helper()
	if os.Getenv("CI") == "true" || os.Getenv("BELAY_TEST_NO_SKIP") == "1" {
		t.Fatalf("%s, and tests may not skip here", why)
	}
	t.Skip(why)
}

func asUser(uid int, flags uintptr, args ...string) *exec.Cmd {
	cmd := exec.Command(os.Args[0], args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | flags,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: uid, HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: uid, HostID: os.Getegid(), Size: 1}},
	}
	return cmd
}

// Main runs a package's tests. Root ignores file modes, so root runs them in a
// user namespace in which it is an ordinary user with no capabilities.
func Main(m *testing.M) int {
	if os.Geteuid() != 0 || os.Getenv(diskVariable) != "" {
		return m.Run()
	}
	cmd := asUser(1000, 0, os.Args[1:]...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		return m.Run()
	}
	return cmd.ProcessState.ExitCode()
}

// NeedModes skips a test that depends on file modes being enforced, as root.
func NeedModes(t testing.TB) {
	t.Helper()
	if os.Geteuid() == 0 {
		Skip(t, "file modes do not bind root, and no user namespace could be made")
	}
}

const diskVariable = "BELAY_TEST_SMALL_DISK"

// OnSmallDisk calls body with a folder on a file system of its own, of that
// many MiB. To mount it, the test runs again in a child with new namespaces.
func OnSmallDisk(t *testing.T, mebibytes int, body func(dir string)) {
	t.Helper()
	if dir := os.Getenv(diskVariable); dir != "" {
		if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprintf("size=%dm", mebibytes)); err != nil {
			Skip(t, fmt.Sprintf("no tmpfs can be mounted: %v", err))
		}
		body(dir)
		return
	}
	cmd := asUser(0, syscall.CLONE_NEWNS, "-test.v", "-test.run=^"+regexp.QuoteMeta(t.Name())+"$")
	cmd.Env = append(os.Environ(), diskVariable+"="+Scratch(t))
	out, err := cmd.CombinedOutput()
	switch {
	case err != nil && !errors.As(err, new(*exec.ExitError)), err == nil && strings.Contains(string(out), "--- SKIP"):
		Skip(t, fmt.Sprintf("no small disk can be made: %v %s", err, out))
	case err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()):
		t.Fatalf("%v\n%s", err, out)
	}
}
