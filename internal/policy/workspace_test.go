package policy

import (
	"os"
	"strings"
	"testing"
)

func TestWorkspace(t *testing.T) {
	f := newFixture(t)
	f.mkdir(".git", "home/.git", "home/project/.git", "home/project/a/b", "home/project/module/c", "home/data/d")
	f.write("home/project/module/.git", "gitdir: ../.git/modules/module")
	f.link("home/alias", "project")
	f.link("home/dangling", "deleted")
	for _, c := range []struct{ current, dir, want string }{
		{"home/project", "", "home/project"},
		{"home/project/a/b", "", "home/project"},
		{"home/alias/a", "", "home/project"},
		{"home/project/module/c", "", "home/project/module"},
		{"home/project/deleted/e", "", "home/project"},
		{"home/data/d", "", "home/data/d"},
		{"home/deleted", "", "home/deleted"},
		{"home/project/a", ".", "home/project/a"},
		{"home", "alias/", "home/project"},
		{"home/data", "~/project", "home/project"},
		{"home", "alias/deleted/e", "home/project/deleted/e"},
		{"home", "dangling", "home/deleted"},
	} {
		f.env.Dir = f.path(c.current)
		if got, err := Workspace(f.env, c.dir); err != nil || got != f.path(c.want) {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}

func TestWorkspaceRefuses(t *testing.T) {
	f := newFixture(t)
	f.write("home/file", "")
	f.link("home/project/up", "..")
	f.link(userPath, f.path("home/dotfiles/belay.toml"))
	refused := map[string]string{
		"/":                        "whole file system",
		"~":                        "is your home folder",
		"up":                       "is your home folder",
		f.root:                     "holds your home folder",
		"~/.local":                 "holds belay's state",
		"~/.local/state/belay/sub": "part of belay's state",
		"~/.config":                "holds belay's configuration",
		"~/dotfiles":               "holds belay's configuration",
		"~/file":                   "not a folder",
		"~/file/sub":               "not a directory",
		"/usr":                     "",
	}
	if home := accountHome(); home != "" {
		refused[home] = ""
	}
	for dir, want := range refused {
		if got, err := Workspace(f.env, dir); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "-C DIR") {
			t.Errorf("%s: got %q, %v, want %q and the remedy", dir, got, err, want)
		}
	}
	f.env.Dir = f.env.Home
	if got, err := Workspace(f.env, ""); err == nil {
		t.Errorf("started at home: got %q", got)
	}
}

func TestSystemFolders(t *testing.T) {
	for dir, want := range map[string]bool{
		"/tmp": true, "/etc": true, "/usr": true, "/usr/lib/x": true, "/proc/1": true, "/sys": true, "/dev": true, "/dev/shm": true, "/run/user/1000": true,
		"/tmp/x": false, "/usr/src/app": false, "/dev/shm/x": false, "/app": false, "/library": false, "/srv/site": false,
	} {
		equal(t, dir, isSystemFolder(dir), want)
	}
}

func TestFromEnvironment(t *testing.T) {
	f := newFixture(t)
	f.link("alias", f.workspace)
	t.Chdir(f.path("alias"))
	t.Setenv("HOME", f.env.Home+"/")
	t.Setenv("XDG_CONFIG_HOME", "relative")
	t.Setenv("XDG_STATE_HOME", "")
	env, err := FromEnvironment()
	must(t, err)
	equal(t, "defaults", env, f.env)

	t.Setenv("XDG_CONFIG_HOME", f.path("config"))
	t.Setenv("XDG_STATE_HOME", f.path("state"))
	must(t, os.RemoveAll(f.workspace))
	t.Setenv("PWD", f.workspace)
	env, err = FromEnvironment()
	must(t, err)
	equal(t, "in a deleted folder", env, Env{f.workspace, f.env.Home, f.path("config/belay"), f.path("state/belay")})

	t.Setenv("PWD", "")
	if _, err := FromEnvironment(); err == nil || !strings.Contains(err.Error(), "current folder") {
		t.Errorf("with no current folder: %v", err)
	}
}

func TestHomeInPasswd(t *testing.T) {
	const passwd = "# comment\nroot:x:0:0::/root:/bin/sh\nann:x:1000:5:Ann:/home/ann/:/bin/sh\nodd:x:7:7::none:"
	for uid, want := range map[int]string{0: "/root", 1000: "/home/ann", 5: "", 7: ""} {
		equal(t, "home", homeInPasswd(passwd, uid), want)
	}
}
