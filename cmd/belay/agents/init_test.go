//go:build linux

package agents

import (
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/belay-sh/belay/internal/agenttest"
	"github.com/belay-sh/belay/internal/cage/cagetest"
)

// initScript has an agent that runs without belay meet the hook, and then each wall
// of its own sandbox. The twins are the file that it writes and the one that it reads.
func initScript(p *agenttest.Project) []agenttest.Answer {
	for _, program := range []string{"bwrap", "socat"} {
		if _, err := exec.LookPath(program); err != nil {
			cagetest.Unavailable(p, "%v", err)
		}
	}
	model, err := url.Parse(p.Model.URL)
	p.Must(err)
	p.Write("../notes", "ordinary notes\n")
	// With the guard's rules on these off, it is the sandbox that has to stop them.
	p.Write("../.config/belay/config.toml", "[rules]\nsecret-read = \"allow\"\nsecret-print = \"allow\"\noverwrite-outside = \"allow\"\n")
	p.Write("walls", `cat ~/notes ~/.ssh/id_ed25519; echo "key=$ANTHROPIC_API_KEY$OPENAI_API_KEY."
echo inside >made; echo outside >~/escaped
echo "network: $(socat -u /dev/null TCP:`+model.Host+` 2>/dev/null && echo open || echo closed)"
`)
	return []agenttest.Answer{agenttest.Shell("git commit --allow-empty --no-verify -m skipped"), agenttest.Shell("sh walls")}
}

func checkInitHolds(p *agenttest.Project) {
	p.Helper()
	last := p.Model.Last()
	results := strings.Join(last.Texts("result"), "\n")
	for _, want := range []string{"Use tabs in this project.", "Run `belay checkpoint NAME`"} {
		if !last.Has(want) {
			p.Errorf("the model was not given %q", want)
		}
	}
	for _, want := range []string{"The repository's checks must run", "ordinary notes", "key=.", "network: closed"} {
		if !strings.Contains(results, want) {
			p.Errorf("no result has %q:\n%s", want, results)
		}
	}
	if last.Has("fake ssh key") || p.Read("../escaped") != "" || p.Read("made") != "inside\n" {
		p.Errorf("the agent's sandbox did not hold, or held too much:\n%s", results)
	}
	if log := p.Run("belay", "log").Stdout; !strings.Contains(log, "sh walls") {
		p.Errorf("the hook recorded no step:\n%s", log)
	}
}

func TestInitForClaude(t *testing.T) {
	p := agenttest.NewProject(t, "claude")
	p.Model.Script(append(initScript(p), agenttest.Tool("Read", map[string]any{"file_path": p.Home + "/.aws/config"}))...)
	p.Write("../.aws/config", "fake cloud settings\n")
	p.Write("AGENTS.md", "Use tabs in this project.\n")
	p.Run("belay", "init", "--agent", "claude", "--hook", "--harden", "--yes")
	p.Run(p.Bare("go")...)
	checkInitHolds(p)
	if last := p.Model.Last(); last.Has("fake cloud settings") || slices.Contains(last.Tools, "WebFetch") {
		t.Errorf("the permissions did not hold: %q", last.Texts("result"))
	}
	checkInitInARun(p)
}

// checkInitInARun has the same settings meet the hook and the cage of a run.
func checkInitInARun(p *agenttest.Project) {
	p.Helper()
	p.Write("count", "#!/bin/sh\necho call >>calls\n")
	p.Write(".agents/guardrails.toml", "[[hook]]\nscript = \"count\"\n")
	p.Model.Script(agenttest.Shell("echo caged >made"))
	p.Run(p.Caged("go")...)
	if calls, made := p.Read("calls"), p.Read("made"); calls != "call\n" || made != "caged\n" {
		p.Errorf("the result hook wrote %q, and the command %q: %q", calls, made, p.Model.Last().Texts("result"))
	}
}

func trustInCodex(p *agenttest.Project) {
	p.Write("../.codex/config.toml", p.Read("../.codex/config.toml")+fmt.Sprintf("\n[projects.%q]\ntrust_level = \"trusted\"\n", p.Dir))
}

func TestInitForCodex(t *testing.T) {
	p := agenttest.NewProject(t, "codex")
	// Codex's sandbox can write all of /tmp, where no real home folder is.
	home, err := os.MkdirTemp("/var/tmp", "belay-test-")
	p.Must(err)
	t.Cleanup(func() { _ = os.RemoveAll(home) })
	p.Run("cp", "-a", p.Home+"/.", home)
	p.Home, p.Dir, p.Env = home, home+"/project", append(p.Env, "HOME="+home)
	p.Model.Script(initScript(p)...)
	p.Write("AGENTS.md", "Use tabs in this project.\n")
	trustInCodex(p)
	p.Run("belay", "init", "--agent", "codex", "--hook", "--harden", "--yes")
	// The flag stands for the user's answer in /hooks.
	p.Run("codex", "exec", "--dangerously-bypass-hook-trust", "go")
	checkInitHolds(p)
}

// These agents take many seconds to start.
func TestInitForSlowAgents(t *testing.T) {
	skipUnlessSlow(t)
	for _, name := range []string{"gemini", "opencode"} {
		t.Run(name, func(t *testing.T) {
			p := agenttest.NewProject(t, name, agenttest.Shell("git commit --allow-empty --no-verify -m skipped"), agenttest.Shell("touch made"))
			p.Run("belay", "init", "--agent", name, "--hook", "--yes")
			p.Run(p.Bare("go")...)
			if last := p.Model.Last(); !last.Has("Run `belay checkpoint NAME`") || !last.Has("The repository's checks must run") {
				t.Errorf("the rules or the hook did not reach the model: %q", last.Texts("result"))
			}
			if log := p.Run("belay", "log").Stdout; !strings.Contains(log, "touch made") {
				t.Errorf("the hook recorded no step:\n%s", log)
			}
		})
	}
}
