package policy

import (
	"strings"
	"testing"
	"time"
)

func TestAProjectTightensTheCageFreely(t *testing.T) {
	f := newFixture(t)
	f.write(userPath, "cage = 'landlock'\nmemory = '8G'\ncpus = 4\nallow_host = ['@npm']")
	f.write(projectPath, "cage = 'full'\nmemory = '1G'\ncpus = 0.5\nprocs = 100\ntimeout = '2h'\nstrict_home = true\ncaches = false\nallow_host = ['@npm']\nprotect = ['x']")
	p := f.load(Flags{})
	equal(t, "policy", []any{p.Cage, p.Memory, p.CPUs, p.Procs, p.Timeout, p.StrictHome, p.Caches, p.Protect, len(p.Untrusted)},
		[]any{CageFull, int64(1 << 30), 0.5, 100, 2 * time.Hour, true, false, []string{"x"}, 0})
}

func TestWideningTheCageNeedsTrust(t *testing.T) {
	for line := range strings.SplitSeq(`allow_host = ['example.com']; publish = [3000]; resolver = '192.0.2.1'; proxy = 'http://proxy.example:1'; env = ['TOKEN']; `+
		`strict_home = false; caches = true; cage = 'landlock'; user = 'other'; memory = '9G'; procs = 4000000; cpus = 5; timeout = '3h'`, "; ") {
		f := newFixture(t)
		f.write(userPath, "strict_home = true\ncaches = false\nmemory = '8G'\ncpus = 4\ntimeout = '2h'")
		want := f.load(Flags{})
		f.write(projectPath, line)
		got := f.load(Flags{})
		if len(got.Untrusted) != 1 {
			t.Fatalf("%s needs no trust", line)
		}
		want.ProjectFile, want.Untrusted = got.ProjectFile, got.Untrusted
		equal(t, line, got, want)
		f.trust()
		equal(t, "trusted "+line, len(f.load(Flags{}).Untrusted), 0)
	}
}

func TestFlagsOfTheCage(t *testing.T) {
	f := newFixture(t)
	f.write(userPath, "memory = '1G'\npublish = [80, 81]")
	p := f.load(Flags{Values: map[string][]string{"memory": {"2G", "4G"}, "publish": {"80:8000"}, "env": {"A=line\nbreak"}}})
	equal(t, "policy", []any{p.Memory, p.Publish, p.Env}, []any{int64(4 << 30), []Port{{81, 81}, {80, 8000}}, []string{"A=line\nbreak"}})
	f.refuses(Flags{Values: map[string][]string{"allow_host": {"a b"}}}, `--allow-host "a b"`)
	if text := f.refuses(Flags{Values: map[string][]string{"proxy": {"ftp://me:hunter2@proxy.example"}}}, "--proxy"); strings.Contains(text, "hunter2") {
		t.Error(text)
	}
}
