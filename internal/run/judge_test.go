package run

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/belay-sh/belay/internal/guard/shell"
)

func TestWorkspaceFiles(t *testing.T) {
	top := realPath(t.TempDir())
	dir := top + "/project"
	if err := errors.Join(
		os.MkdirAll(dir+"/sub", 0o700), os.Mkdir(dir+"/hidden", 0o700), syscall.Mkfifo(dir+"/pipe", 0o600),
		os.WriteFile(dir+"/sub/file", []byte("open"), 0o600), os.WriteFile(dir+"/large", []byte("too long"), 0o600),
		os.WriteFile(dir+"/hidden/file", []byte("shut"), 0o600), os.WriteFile(top+"/file", []byte("shut"), 0o600),
		os.Symlink("sub", dir+"/near"), os.Symlink(dir+"/sub/../near/file", dir+"/far"), os.Symlink("..", dir+"/out"),
		os.Symlink("hidden", dir+"/veiled"), os.Symlink("loop", dir+"/loop"), os.Symlink("project/sub", top+"/back"),
	); err != nil {
		t.Fatal(err)
	}
	files := cageFiles{hidden: []string{dir + "/hidden"}, view: func() ([]string, string) { return []string{dir, ""}, "" }}
	for name, want := range map[string]string{
		"sub/file": "/project/sub/file open", "near/file": "/project/sub/file open", "far": "/project/sub/file open",
		"out/project/far": "/project/sub/file open",
		// What is outside looks the same whether or not it exists.
		"out/file": "/file ", "out/none": "/none ", "../back/file": "/back/file ",
		"hidden/file": " ", "veiled/file": " ", "none": " ", "loop": " ",
		"pipe": "/project/pipe ", "large": "/project/large ",
	} {
		real, _ := files.Resolve(dir + "/" + name)
		data, _ := files.Read(dir+"/"+name, 5)
		if got := strings.TrimPrefix(real, top) + " " + string(data); got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
	for name, want := range map[string]string{"near": "[file]", "out": "[]", "veiled": "[]", "pipe": "[]"} {
		if names, _ := files.List(dir + "/" + name); fmt.Sprint(names) != want {
			t.Errorf("%s holds %q", name, names)
		}
	}
}

func TestFits(t *testing.T) {
	for _, c := range []struct {
		pattern, text string
		want          bool
	}{
		{"a", "a", true}, {"a", "ab", false}, {"", "a", false}, {"a?", "ab", true}, {"a?", "b", false},
		{"a?a", "a", false}, {"a?b?c", "a-b-c", true}, {"a?b?c", "a-c", false}, {"?c", "cd", false},
	} {
		if fits(strings.ReplaceAll(c.pattern, "?", shell.Unknown), c.text) != c.want {
			t.Errorf("%+v", c)
		}
	}
}

func TestSessionsAreBounded(t *testing.T) {
	all := sessions{dir: t.TempDir()}
	kept, _ := all.get("kept")
	for i := range maxSavedSessions + 10 {
		s, err := all.get(fmt.Sprint(i))
		if err = errors.Join(err, s.save()); err != nil {
			t.Fatal(err)
		}
		if again, _ := all.get("kept"); again != kept {
			t.Fatal("a conversation in use was forgotten")
		}
	}
	if files, _ := os.ReadDir(all.dir); len(files) != maxSavedSessions || len(all.list) != maxLiveSessions {
		t.Errorf("%d saved, and %d in memory", len(files), len(all.list))
	}
	if err := os.WriteFile(sessionFile(all.dir, "damaged"), []byte("{"), 0o600); err != nil {
		t.Fatal(err)
	}
	if s, err := all.get("damaged"); s == nil || err == nil {
		t.Errorf("%v, %v", s, err)
	}
}
