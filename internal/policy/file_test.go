package policy

import (
	"os"
	"strings"
	"syscall"
	"testing"
)

func TestHostileProjectFile(t *testing.T) {
	const agents = "home/project/.agents"
	for name, c := range map[string]struct {
		make func(f fixture)
		want string
	}{
		"FIFO":            {func(f fixture) { must(t, syscall.Mkfifo(f.clear(projectPath), 0o600)) }, "not a regular file"},
		"folder":          {func(f fixture) { f.mkdir(projectPath) }, "not a regular file"},
		"device":          {func(f fixture) { f.link(projectPath, os.DevNull) }, "leads out of the workspace"},
		"huge":            {func(f fixture) { f.write(projectPath, strings.Repeat("#", maxFileBytes+1)) }, "larger than 1 MiB"},
		"dangling":        {func(f fixture) { f.link(projectPath, "nothing\x1b") }, "symlink to nothing"},
		"dangling folder": {func(f fixture) { f.link(agents, "nothing") }, "symlink to nothing"},
		"loop":            {func(f fixture) { f.link(projectPath, "belay.toml") }, "cannot be read"},
		"escaping":        {func(f fixture) { f.link(projectPath, "../../secrets/belay.toml") }, "leads out of the workspace"},
		"escaping folder": {func(f fixture) { f.link(agents, "../secrets") }, "leads out of the workspace"},
		"link to .env":    {func(f fixture) { f.link(projectPath, "../.env") }, "does not start with a policy key"},
		"hard link":       {func(f fixture) { must(t, os.Link(f.path("home/secrets/belay.toml"), f.clear(projectPath))) }, "does not start with a policy key"},
	} {
		f := newFixture(t)
		f.write("home/secrets/belay.toml", "SECRET = 'SECRET'")
		f.write("home/project/.env", "SECRET = 'SECRET'")
		c.make(f)
		if got := f.refuses(Flags{}, c.want); strings.Contains(got, "SECRET") {
			t.Errorf("%s: the message shows the secret: %s", name, got)
		}
	}
}

func TestHarmlessLinks(t *testing.T) {
	f := newFixture(t)
	f.write("home/project/.agents", "")
	equal(t, "file when .agents is no folder", f.load(Flags{}).ProjectFile, "")
	f.link("home/project/.agents", "../data")
	equal(t, "file when a shared .agents has none", f.load(Flags{}).ProjectFile, "")

	f.clear("home/project/.agents")
	f.write("home/project/policy.toml", "keep = '99d'")
	f.link(projectPath, f.path("home/project/policy.toml"))
	f.write("home/dotfiles/belay.toml", "keep_rebuildable = '1d'")
	f.link(userPath, f.path("home/dotfiles/belay.toml"))
	p := f.load(Flags{})
	equal(t, "keep", p.Keep, 99*day)
	equal(t, "keep_rebuildable", p.KeepRebuildable, day)

	f.clear("home/dotfiles")
	f.refuses(Flags{}, "config.toml: leads through a symlink to nothing")
}
