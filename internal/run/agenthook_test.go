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

func TestAsides(t *testing.T) {
	codex, err := agent.Named("codex")
	if err != nil {
		t.Fatal(err)
	}
	const title = `"UserPromptSubmit","prompt":"Generate a concise, single-line task title of at most 36 characters"`
	var conversation session
	for _, c := range []struct {
		event string
		aside bool
	}{
		{title, true},
		{`"PreToolUse","tool_name":"Bash","tool_input":{"command":"ls"}`, false},
		{`"Stop"`, true},
		{`"Stop","transcript_path":"/t"`, false},
		{`"UserPromptSubmit","prompt":"work"`, false},
		{`"Stop"`, false},
		{title + `,"transcript_path":"/t"`, false},
	} {
		e, err := codex.Parse([]byte(`{"session_id":"s","cwd":"/w","hook_event_name":` + c.event + "}"))
		if got := conversation.isAside(e); err != nil || got != c.aside {
			t.Errorf("%s: aside: %t, error: %v", c.event, got, err)
		}
	}
}
