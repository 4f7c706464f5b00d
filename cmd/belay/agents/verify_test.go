//go:build linux

package agents

import (
	"strings"
	"testing"

	"github.com/belay-sh/belay/internal/agenttest"
)

// The model hears of a failed call and of a failed turn, and each time goes on from a clean state.
func TestVerifiedTurns(t *testing.T) {
	p := agenttest.NewProject(t, "claude",
		agenttest.Shell("echo half >half; false"),
		agenttest.Shell("echo broken >broken"),
		agenttest.Say("done"),
		agenttest.Shell("ls >seen"),
		agenttest.Say("done again"),
	)
	p.Write("../.config/belay/config.toml", "verify_turns = true\nrollback = [\"call\"]\n")
	r := p.Run(p.Caged("work", "--verify", "! grep -s . broken")...)

	requests := p.Model.Requests()
	for _, want := range []string{"This call failed, so what it changed in the workspace was rolled back", "your unverified changes were rolled back"} {
		if !requests[len(requests)-1].Has(want) {
			t.Errorf("the model was not told %q", want)
		}
	}
	if seen := p.Read("seen"); seen == "" || strings.Contains(seen, "half") || strings.Contains(seen, "broken") {
		t.Errorf("the second try began with the files %q", seen)
	}
	if !strings.Contains(r.Stderr, "the verifier passed") {
		t.Errorf("belay said %q", r.Stderr)
	}
}
