package run

import (
	"testing"

	"github.com/belay-sh/belay/internal/agent"
	"github.com/belay-sh/belay/internal/audit"
	"github.com/belay-sh/belay/internal/egress"
)

func TestUnneededHostIsNamedOnlyIfACallWantedIt(t *testing.T) {
	s := &supervisor{steps: &steps{}, agent: &agentRun{Profile: agent.Profile{Unneeded: []string{"idle.test", "fetched.test", "called.test"}}}}
	var outcome Outcome
	refuse := func(host, via string, want bool) {
		t.Helper()
		outcome.Refused = append(outcome.Refused, audit.Record{Kind: audit.Network, Subject: host + ":443", Via: via})
		if got := s.misses(egress.Decision{Host: host, Via: via}); got != want {
			t.Errorf("%s is announced: %t", host, got)
		}
	}
	refuse("idle.test", "proxy", false)
	refuse("other.test", "proxy", true)
	refuse("fetched.test", viaHook, true)
	s.steps.calls = []call{{id: "one"}}
	refuse("called.test", "proxy", true)
	if s.reportAgent(&outcome); len(outcome.Refused) != 3 || outcome.Refused[0].Subject != "other.test:443" {
		t.Errorf("the summary has %+v", outcome.Refused)
	}
}
