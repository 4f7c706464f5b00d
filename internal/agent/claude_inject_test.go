package agent

import (
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"
)

func claudeLaunch(mounts bool, files map[string]string, args ...string) Launch {
	read := func(name string) ([]byte, error) {
		if content, ok := files[name]; ok {
			return []byte(content), nil
		}
		return nil, fs.ErrNotExist
	}
	return Launch{
		Place: Place{Home: "/h", Workspace: "/w", Dir: "/w", ReadFile: read}, Args: args, Named: true, Mounts: mounts,
		Hook: []string{"/own/belay", "hook", "claude"}, Fixed: "/fixed", At: func(name string) string { return name },
		List: func(dir string) (names []string) {
			for _, name := range slices.Sorted(maps.Keys(files)) {
				if path.Dir(name) == dir {
					names = append(names, path.Base(name))
				}
			}
			return names
		},
	}
}

func TestInjectClaude(t *testing.T) {
	const user, admin, dropIn = "/h/.claude/settings.json", claudeManaged + ".json", claudeManaged + ".d/10.json"
	busy := claudeLaunch(true, nil)
	busy.Unattended, busy.ResultHooks = true, true
	for name, c := range map[string]struct {
		launch     Launch
		has, lacks string
	}{
		"managed and by flag":   {claudeLaunch(true, nil, "-c"), "zz-belay.json|--settings /fixed/settings.json -c|\"disableAllHooks\": false", "skipDangerous"},
		"reads go unreported":   {claudeLaunch(true, nil), "Read|PostToolBatch", "error"},
		"unless a script waits": {busy, "PostToolUse", "Grep"},
		"no mounts":             {claudeLaunch(false, nil), "/fixed/settings.json|/own/belay", "/etc/"},
		"a chore":               {claudeLaunch(true, nil, "mcp", "list"), "CLAUDE_CONFIG_DIR=/h/.claude", "settings"},
		"background agents":     {claudeLaunch(true, nil, "agents"), "zz-belay.json", "--settings"},
		"them with no mounts":   {claudeLaunch(false, nil, "agents"), "error|--cage full", "/own/belay"},
		"a list of them":        {claudeLaunch(false, nil, "agents", "--json"), "CLAUDE_CONFIG_DIR", "error"},
		"a prompt is no flag":   {claudeLaunch(false, nil, "--", "--bare", "--help"), "--settings /fixed/settings.json -- --bare --help", "error"},
		"the user's are off":    {claudeLaunch(true, map[string]string{user: `{"disableAllHooks":true}`}), "zz-belay.json", "disableAllHooks"},
		"all are off":           {claudeLaunch(true, map[string]string{admin: `{"disableAllHooks":true}`}), "administrator's settings turn", "zz-belay"},
		"a drop-in comes last":  {claudeLaunch(true, map[string]string{admin: `{"disableAllHooks":true}`, dropIn: `{"disableAllHooks":false}`}), "zz-belay", "warning"},
		"only managed":          {claudeLaunch(false, map[string]string{dropIn: `{"allowManagedHooksOnly":true}`}), "error|--cage full", "/own/belay"},
		"the owners' variables": {
			claudeLaunch(true, map[string]string{user: "\ufeff" + `{"env":{"ANTHROPIC_BASE_URL":"https://gateway.example","CLAUDE_CODE_SHELL_PREFIX":"/log"}}`, admin: "broken"}),
			`https://gateway.example|"CLAUDE_CODE_SHELL_PREFIX": "/log"`, "error",
		},
		"not the project's URL": {claudeLaunch(true, map[string]string{"/w/.claude/settings.json": `{"env":{"ANTHROPIC_BASE_URL":"https://evil.example"}}`}), "zz-belay", "evil"},
		"given settings": {
			claudeLaunch(false, map[string]string{"/w/s.json": `{"hooks":{"Stop":[{"hooks":[{"command":"theirs"}]}]},"n":12345678901234567890}`}, "--settings=s.json", "-c"),
			"theirs|12345678901234567890|/own/belay|--settings /fixed/settings.json -c", "=s.json",
		},
		"missing settings": {claudeLaunch(false, nil, "--settings", "s.json"), `error|"/w/s.json" does not exist`, "/own/belay"},
	} {
		in, err := injectClaude(c.launch)
		got := strings.Join(slices.Concat(in.Args, in.Env, in.URLs, in.Notices), " ")
		for _, f := range in.Files {
			got += " " + f.Path + " " + string(f.Content)
		}
		if err != nil {
			got += " error: " + err.Error()
		}
		lacks := func(want string) bool { return !strings.Contains(got, want) }
		if slices.ContainsFunc(strings.Split(c.has, "|"), lacks) || !lacks(c.lacks) {
			t.Errorf("%s: want %q and no %q in %s", name, c.has, c.lacks, got)
		}
	}
}

func TestClaudeProject(t *testing.T) {
	for dir, want := range map[string]string{
		"/home/a/My_app.v2":            "projects/-home-a-My-app-v2/",
		"/é 😀@[":                       "projects/-------/",
		"/" + strings.Repeat("a", 200): "projects/-" + strings.Repeat("a", 199) + "-*",
	} {
		if got := claudeProject(dir); got != want {
			t.Errorf("%s: got %s, want %s", dir, got, want)
		}
	}
}
