//go:build linux

package agents

import (
	"encoding/json"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/belay-sh/belay/internal/agenttest"
)

// TestClaudeInStage has the agent work in a stage while the user saves a file. It then
// rewinds, resumes and commits.
func TestClaudeInStage(t *testing.T) {
	onClaudeTiers(t, func(t *testing.T, tier string) {
		p := agenttest.NewProject(t, "claude")
		second := agenttest.Shell("echo dropped >dropped")
		second.Before = func(agenttest.Request) {
			if err := os.WriteFile(p.Dir+"/mine", []byte("saved meanwhile"), 0o644); err != nil {
				t.Error(err)
			}
		}
		p.Model.Script(agenttest.Shell("echo kept >kept"), second, agenttest.Shell("cat mine"), agenttest.Say("done"))
		p.Run(p.Caged("the first prompt", "--cage", tier, "--stage", "s")...)
		if r := p.Model.Last(); !r.Has("someone has changed the real workspace") || !r.Has("saved meanwhile") || p.Read("kept") != "" {
			t.Fatalf("the workspace has %q, and the model got %q", p.Read("kept"), r.Texts("result"))
		}

		var step loggedStep
		for line := range strings.Lines(p.Run("belay", "log", "--stage", "s", "--json", "--", "dropped").Stdout) {
			p.Must(json.Unmarshal([]byte(line), &step))
		}
		var done struct{ Resume []string }
		p.Must(json.Unmarshal([]byte(p.Run("belay", "rewind", strconv.Itoa(step.ID), "--stage", "s", "--json").Stdout), &done))
		p.Model.Script(agenttest.Shell("cat kept >again"), agenttest.Say("done"))
		p.Run(slices.Concat(done.Resume, p.Agent.Prompt[1:], []string{"the second prompt"})...)
		if r := p.Model.Last(); !r.Has("echo kept") || r.Has("echo dropped") || p.Read("again") != "" {
			t.Fatalf("the workspace has %q, and the fork has the calls %q", p.Read("again"), r.Texts("call"))
		}
		p.Run("belay", "stage", "commit")
		if got := []string{p.Read("again"), p.Read("dropped"), p.Read("mine")}; !slices.Equal(got, []string{"kept\n", "", "saved meanwhile"}) {
			t.Errorf("the files hold %q", got)
		}
	})
}
