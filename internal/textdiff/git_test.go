package textdiff

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// git runs real git in a scratch folder and reports whether it succeeded.
func git(t *testing.T, dir string, stdin []byte, args ...string) (stdout []byte, ok bool) {
	t.Helper()
	cmd := exec.Command("git", args...)
	cmd.Dir, cmd.Stdin, cmd.Stderr = dir, bytes.NewReader(stdin), t.Output()
	cmd.Env = []string{"HOME=" + filepath.Dir(dir), "PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1", "GIT_CEILING_DIRECTORIES=" + filepath.Dir(dir)}
	stdout, err := cmd.Output()
	if errors.Is(err, exec.ErrNotFound) && os.Getenv("CI") != "true" && os.Getenv("BELAY_TEST_NO_SKIP") != "1" {
		t.Skip("git is not installed")
	}
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited {
		t.Fatal(err)
	}
	return stdout, err == nil
}

func writeSide(t *testing.T, path string, side Side) {
	t.Helper()
	err := os.MkdirAll(filepath.Dir(path), 0o700)
	if side.Mode == modeSymlink {
		err = errors.Join(err, os.Symlink(string(side.Data), path))
	} else if side.Mode != 0 {
		err = errors.Join(err, os.WriteFile(path, side.Data, os.FileMode(side.Mode&0o777)))
	}
	if err != nil {
		t.Fatal(err)
	}
}

func readSide(t *testing.T, path string) Side {
	t.Helper()
	if target, err := os.Readlink(path); err == nil {
		return Side{modeSymlink, []byte(target)}
	}
	info, err := os.Stat(path)
	if errors.Is(err, os.ErrNotExist) {
		return Side{}
	}
	data, readErr := os.ReadFile(path)
	if err := errors.Join(err, readErr); err != nil {
		t.Fatal(err)
	}
	if info.Mode()&0o100 != 0 {
		return Side{modeExecutable, data}
	}
	return Side{modeFile, data}
}
