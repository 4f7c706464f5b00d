package gitfile

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// A repo is a scratch repository in which real git makes the fixtures.
type repo struct {
	tb        testing.TB
	dir, home string
}

func newRepo(tb testing.TB, objectFormat string) repo {
	tb.Helper()
	if _, err := exec.LookPath("git"); err != nil && os.Getenv("CI") != "true" && os.Getenv("BELAY_TEST_NO_SKIP") != "1" {
		tb.Skip("git is not installed")
	}
	r := repo{tb, tb.TempDir(), tb.TempDir()}
	r.git("init", "-q", "-b", "main", "--object-format="+objectFormat)
	return r
}

func (r repo) git(args ...string) string {
	r.tb.Helper()
	return r.pipe("", args...)
}

func (r repo) pipe(stdin string, args ...string) string {
	r.tb.Helper()
	cmd := exec.Command("git", append([]string{"-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "maintenance.auto=false"}, args...)...)
	cmd.Dir, cmd.Stdin, cmd.Stderr = r.dir, strings.NewReader(stdin), r.tb.Output()
	cmd.Env = []string{"HOME=" + r.home, "PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1"}
	out, err := cmd.Output()
	if err != nil {
		r.tb.Fatalf("git %q: %v", args, err)
	}
	return strings.TrimSuffix(string(out), "\n")
}

func (r repo) write(name, content string) {
	r.tb.Helper()
	path := filepath.Join(r.dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		r.tb.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		r.tb.Fatal(err)
	}
}

// read returns a file of the git folder.
func (r repo) read(name string) []byte {
	r.tb.Helper()
	data, err := os.ReadFile(filepath.Join(r.dir, ".git", name))
	if err != nil {
		r.tb.Fatal(err)
	}
	return data
}
