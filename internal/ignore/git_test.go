package ignore

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestGitAgreesWithTheTable(t *testing.T) {
	confirmWithGit(t, matchCases())
}

func TestGitAgreesOnRandomPatterns(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	parts := []string{"a", "b", "a", "b", "/", "/", "*", "?", "/**/", "/**", "[ab]", "[!a]", "[", "]", "-", `\`, "!", " ", "\n"}
	paths := []string{"a/a/a", "a/a/b/", "a/b", "a/ab", "b", "ab/b/a", "ba", "-", "]"}
	var cases []matchCase
	for len(cases) < 300 {
		var c matchCase
		for range 1 + random.IntN(5) {
			c.file += parts[random.IntN(len(parts))]
		}
		// What "a**/b" means depends on git's version.
		if strings.Contains(strings.ReplaceAll(c.file, "/**", ""), "**") {
			continue
		}
		for _, path := range paths {
			if ignores(Parse([]byte(c.file)), path) {
				c.ignored = append(c.ignored, path)
			} else {
				c.kept = append(c.kept, path)
			}
		}
		cases = append(cases, c)
	}
	confirmWithGit(t, cases)
}

// confirmWithGit gives each case a folder in one repository.
func confirmWithGit(t *testing.T, cases []matchCase) {
	t.Helper()
	if _, err := exec.LookPath("git"); err != nil && os.Getenv("CI") != "true" && os.Getenv("BELAY_TEST_NO_SKIP") != "1" {
		t.Skip("git is not installed")
	}
	root := t.TempDir()
	git := func(stdin string, args ...string) string {
		cmd := exec.Command("git", args...)
		cmd.Dir, cmd.Stdin, cmd.Stderr = root, strings.NewReader(stdin), t.Output()
		cmd.Env = []string{"HOME=" + t.TempDir(), "PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1"}
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("git %s: %v", args[0], err)
		}
		return string(out)
	}
	git("", "init", "-q", "-b", "main")

	name := func(i int, path string) string { return fmt.Sprintf("%d/%s", i, strings.TrimSuffix(path, "/")) }
	var asked []string
	for i, c := range cases {
		if err := os.Mkdir(filepath.Join(root, name(i, "")), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(filepath.Join(root, name(i, ".gitignore")), []byte(c.file), 0o600); err != nil {
			t.Fatal(err)
		}
		for _, path := range slices.Concat(c.ignored, c.kept) {
			asked = append(asked, name(i, path))
			// Git takes a path that does not exist for a file.
			if strings.HasSuffix(path, "/") {
				if err := os.MkdirAll(filepath.Join(root, name(i, path)), 0o700); err != nil {
					t.Fatal(err)
				}
			}
		}
	}
	ignored := strings.Split(git(strings.Join(asked, "\x00"), "-c", "core.ignoreCase=false", "check-ignore", "-z", "--stdin"), "\x00")
	for i, c := range cases {
		for _, path := range slices.Concat(c.ignored, c.kept) {
			if got, want := slices.Contains(ignored, name(i, path)), slices.Contains(c.ignored, path); got != want {
				t.Errorf("file %q, path %q: git says ignored = %v, we say %v", c.file, path, got, want)
			}
		}
	}
}
