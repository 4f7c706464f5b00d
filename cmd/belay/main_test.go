//go:build linux

package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/belay-sh/belay/internal/cage/cagetest"
)

// kitVariable names a folder with the built binary and the transcripts.
const kitVariable = "BELAY_TEST_KIT"

func TestMain(m *testing.M) {
	// go test caches results by the test binary, so belay's code has to be in it.
	runtime.KeepAlive(main)
	if os.Getenv(kitVariable) != "" {
		os.Exit(m.Run())
	}
	status, err := runWithKit(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, "prepare the tests:", err)
		status = 1
	}
	os.Exit(status)
}

func runWithKit(m *testing.M) (status int, err error) {
	syscall.Umask(0o022)
	kit, err := os.MkdirTemp("/tmp", "belay-test-")
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(kit)) }()
	build := exec.Command("go", "build", "-buildvcs=false", "-o", filepath.Join(kit, "bin", "belay"), ".")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return 0, fmt.Errorf("build belay: %w\n%s", err, out)
	}
	if err := os.Setenv(kitVariable, kit); err != nil {
		return 0, err
	}
	if os.Geteuid() != 0 {
		return m.Run(), nil
	}
	return rerunAsUser(kit)
}

// rerunAsUser drops root, which passes every permission check. It works from
// copies, since the checkout and Go's cache may be closed to other users.
func rerunAsUser(kit string) (status int, err error) {
	self, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return 0, err
	}
	tests := filepath.Join(kit, "belay.test")
	if err := errors.Join(
		os.WriteFile(tests, self, 0o755),
		os.CopyFS(filepath.Join(kit, "testdata"), os.DirFS("testdata")),
		os.Chmod(kit, 0o755),
		os.Chown(kit, cagetest.UID, cagetest.UID),
	); err != nil {
		return 0, err
	}
	flag.Parse()
	cmd := exec.Command(tests)
	flag.Visit(func(f *flag.Flag) {
		// These name files in root's build folder.
		if name := f.Name; name != "test.testlogfile" && name != "test.gocoverdir" && name != "test.coverprofile" {
			cmd.Args = append(cmd.Args, "-"+name+"="+f.Value.String())
		}
	})
	cmd.Dir, cmd.Stdout, cmd.Stderr = kit, os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), "TMPDIR="+kit, "GOTMPDIR=")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: cagetest.UID, Gid: cagetest.UID}}
	err = cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return max(exit.ExitCode(), 1), nil
	}
	return 0, err
}
