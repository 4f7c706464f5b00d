package policy

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

// A fixture is a scratch home folder with a workspace in it.
type fixture struct {
	t               *testing.T
	root, workspace string
	env             Env
}

const (
	userPath    = "home/.config/belay/config.toml"
	projectPath = "home/project/" + projectFileName
)

func newFixture(t *testing.T) fixture {
	t.Helper()
	root, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	f := fixture{t: t, root: root, workspace: root + "/home/project"}
	f.env = Env{Dir: f.workspace, Home: f.path("home"), ConfigDir: f.path("home/.config/belay"), StateDir: f.path("home/.local/state/belay")}
	f.mkdir("home/project/out", "home/data", "home/secrets")
	return f
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (f fixture) path(name string) string { return filepath.Join(f.root, name) }

func (f fixture) paths(names ...string) (paths []string) {
	for _, name := range names {
		paths = append(paths, f.path(name))
	}
	return paths
}

func (f fixture) mkdir(names ...string) {
	f.t.Helper()
	for _, name := range names {
		must(f.t, os.MkdirAll(f.path(name), 0o700))
	}
}

// clear makes room for a new file and returns its path.
func (f fixture) clear(name string) string {
	f.t.Helper()
	f.mkdir(filepath.Dir(name))
	must(f.t, os.RemoveAll(f.path(name)))
	return f.path(name)
}

func (f fixture) write(name, content string) {
	f.t.Helper()
	must(f.t, os.WriteFile(f.clear(name), []byte(content), 0o600))
}

func (f fixture) link(name, target string) {
	f.t.Helper()
	must(f.t, os.Symlink(target, f.clear(name)))
}

func (f fixture) trust() []Setting {
	f.t.Helper()
	settings, err := Trust(f.env, f.workspace, false)
	must(f.t, err)
	return settings
}

func (f fixture) load(flags Flags) Policy {
	f.t.Helper()
	p, err := Load(f.env, f.workspace, flags)
	must(f.t, err)
	return p
}

// refuses checks that Load fails with an Error that holds want, and returns its text.
func (f fixture) refuses(flags Flags, want string) string {
	f.t.Helper()
	_, err := Load(f.env, f.workspace, flags)
	e, ok := errors.AsType[*Error](err)
	if !ok {
		f.t.Errorf("got %v, want an Error with %q", err, want)
		return ""
	}
	if !strings.Contains(e.Error(), want) || !isPrintable(e.Error()) || e.Suggestion == "" {
		f.t.Errorf("got %q, want printable text with %q", e, want)
	}
	return e.Error()
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}
