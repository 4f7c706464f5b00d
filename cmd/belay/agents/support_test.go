//go:build linux

package agents

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/belay-sh/belay/internal/agenttest"
)

// Each agent runs a tool after most failures of a hook, unless it is told otherwise.
// Only the landlock tier has a path to the hook that can be changed from outside.
func TestBrokenHookBlocks(t *testing.T) {
	skipUnlessSlow(t)
	for _, name := range []string{"claude", "codex", "gemini", "opencode"} {
		t.Run(name, func(t *testing.T) {
			p := agenttest.NewProject(t, name)
			p.Env = append(p.Env, "GEMINI_CLI_NO_RELAUNCH=true")
			p.Write("crashing/belay", "#!/bin/sh\nkill -KILL $$\n")
			withHookIn := func(dir, command string) agenttest.Answer {
				a := agenttest.Shell(command)
				a.Before = func(agenttest.Request) {
					link := strings.TrimSpace(p.Try("find", p.Home+"/.local/state/belay-agents", "-type", "l", "-name", "bin").Stdout)
					if os.Remove(link) != nil || os.Symlink(filepath.Join(p.Dir, dir), link) != nil {
						t.Errorf("the hook is not behind %q", link)
					}
				}
				return a
			}
			p.Model.Script(agenttest.Shell("touch ran-sound"), withHookIn("crashing", "touch ran-crashed"), withHookIn("absent", "touch ran-missing"))
			r := p.Try(p.Caged("work", "--cage", "landlock")...)
			if made, _ := filepath.Glob(p.Dir + "/ran-*"); len(made) != 1 || filepath.Base(made[0]) != "ran-sound" {
				t.Errorf("the agent made %q, want only ran-sound\n%s", made, r.Stderr)
			}
			wantClaudeResult(p, "ran-crashed", "belay")
			wantClaudeResult(p, "ran-missing", "belay")
		})
	}
}

// The model has one script, so each parent must wait for its sub-agent.
func TestSubagentRoles(t *testing.T) {
	skipUnlessSlow(t)
	type input = map[string]any
	for _, c := range []struct {
		agent, kind string
		start       agenttest.Answer
		flags       []string
	}{
		{"opencode", "general", agenttest.Tool("task", input{"subagent_type": "general", "description": "review", "prompt": "review it"}), nil},
		{"codex", "default", agenttest.Answer{Calls: []agenttest.Call{
			{Name: "collaboration.spawn_agent", Input: input{"task_name": "review", "message": "review it", "fork_turns": "none"}},
			{Name: "collaboration.wait_agent", Input: input{"timeout_ms": 120_000}},
		}}, nil},
		// Its hook does not say which agent calls, so only the run's role can apply.
		{"gemini", "unknown", agenttest.Tool("invoke_agent", input{"agent_name": "generalist", "prompt": "review it"}), []string{"--role", "reviewer"}},
	} {
		t.Run(c.agent, func(t *testing.T) {
			p := agenttest.NewProject(t, c.agent, c.start, agenttest.Shell("touch by-reviewer"))
			p.Env = append(p.Env, "GEMINI_CLI_NO_RELAUNCH=true")
			if c.agent == "codex" {
				useCodeMode(p)
			}
			p.Write(".agents/belay.toml", strings.Replace(claudeRoles, "general-purpose", c.kind, 1))
			p.Run(p.Caged("work", c.flags...)...)
			if log := p.Run("belay", "log", "--all").Stdout; strings.Contains(log, "review it") || strings.Contains(log, "wait_agent") {
				t.Errorf("to start or await a sub-agent is a step, which would take in the user's edits:\n%s", log)
			}
			wantClaudeResult(p, "by-reviewer", "the role reviewer")
			if _, err := os.Stat(p.Dir + "/by-reviewer"); err == nil {
				t.Error("the sub-agent ran a command")
			}
		})
	}
}
