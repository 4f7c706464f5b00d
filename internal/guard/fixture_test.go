package guard_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/belay-sh/belay/internal/guard"
	"github.com/belay-sh/belay/internal/guard/shell"
	"github.com/belay-sh/belay/internal/policy"
)

// A fixture is a guard loaded from files in a scratch home folder. Commands given
// to it are data: nothing here runs one.
type fixture struct {
	*guard.Guard
	t         testing.TB
	workspace string
	conv      *guard.Conversation
}

// load takes the guardrails file, which may name the script "s", and the user's config.
func load(t testing.TB, guardrails, config string) *fixture {
	t.Helper()
	home, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	f := &fixture{t: t, workspace: home + "/project", conv: new(guard.Conversation)}
	f.write(".agents/guardrails.toml", guardrails)
	f.write("../config/config.toml", config)
	f.write("s", "#!/bin/sh\n")
	p, err := policy.Load(policy.Env{Dir: f.workspace, Home: home, ConfigDir: home + "/config", StateDir: home + "/state"}, f.workspace, policy.Flags{})
	must(t, err)
	f.Guard = guard.New(p.Guard, guard.Place{Workspace: f.workspace, Home: home, Files: shell.Disk{}})
	return f
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (f *fixture) write(name, content string) {
	f.t.Helper()
	path := filepath.Join(f.workspace, name)
	must(f.t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(f.t, os.WriteFile(path, []byte(content), 0o700))
}

func sh(command string) guard.Call { return guard.ShellCall(command, "") }

func read(paths ...string) guard.Call {
	return guard.Call{Tool: "Read", Capability: "filesystem-read", Params: map[string]any{"paths": paths}}
}

func edit(path, content string) guard.Call {
	return guard.Call{Tool: "Write", Capability: "filesystem-write", Params: map[string]any{"paths": []any{path}, "content": content}}
}

func mcp(server, tool string, params map[string]any) guard.Call {
	return guard.Call{Tool: "mcp__" + server + "__" + tool, Server: server, ServerTool: tool, Params: params}
}

// outline is a verdict's action, with a user's message or else the rule.
func outline(v guard.Verdict) string {
	if v.Rule == guard.RuleGuard {
		return v.Action.String() + " " + v.Message
	}
	return strings.TrimSpace(v.Action.String() + " " + v.Rule)
}

// call judges a call, and notes it if it passes.
func (f *fixture) call(c guard.Call, want string) guard.Verdict {
	f.t.Helper()
	v := f.Judge(c, f.conv)
	if got := outline(v); got != want {
		f.t.Errorf("%s %.200v: got %q (%s), want %q", c.Tool, c.Params, got, v.Message, want)
	}
	if v.Passes() {
		f.Allowed(c, f.conv)
	}
	return v
}

func (f *fixture) commands(want string, commands ...string) {
	f.t.Helper()
	for _, command := range commands {
		f.call(sh(command), want)
	}
}

// reopen passes the conversation through its saved form, which it returns.
func (f *fixture) reopen() string {
	f.t.Helper()
	saved, err := json.Marshal(f.conv)
	must(f.t, err)
	f.conv = new(guard.Conversation)
	must(f.t, json.Unmarshal(saved, f.conv))
	return string(saved)
}

func same[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got %v\nwant %v", what, got, want)
	}
}
