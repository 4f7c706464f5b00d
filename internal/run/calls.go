package run

import (
	"slices"
	"strings"

	"github.com/belay-sh/belay/internal/agent"
	"github.com/belay-sh/belay/internal/history"
	"github.com/belay-sh/belay/internal/transcript"
)

// A call is a tool call, or a script of the project's, that has begun.
type call struct {
	id, label string
	place     *history.Place
	// overdue is set once a later call has ended. Agents report no end for a call that
	// the user or the tool itself refused, so this one may be long over.
	overdue bool
}

// action is for going on with the call after another step.
func (c call) action() history.Action {
	return history.Action{Label: c.label, Place: c.place, Slight: true, Parallel: true}
}

// busy reports whether a call is known to be in progress.
func (t *steps) busy() bool {
	return slices.ContainsFunc(t.calls, func(c call) bool { return !c.overdue })
}

// Bounds on what a step keeps of a claim.
const maxClaimedID, maxClaimedPath, maxClaimedPrompt = 256, 4096, 64 << 10

// placeOf returns where an event's call stands in its conversation, or nil. The agent
// keeps its transcripts in folder.
func placeOf(name, folder string, e agent.Event) *history.Place {
	p := &history.Place{Agent: name, Session: e.Session, Transcript: e.Transcript, Call: callID(e), Subagent: e.Subagent}
	if e.Kind != agent.BeforeTool || max(len(p.Session), len(p.Call), len(p.Subagent)) > maxClaimedID || len(p.Transcript) > maxClaimedPath {
		return nil
	}
	p.Length = transcript.Length(folder, p.Transcript)
	return p
}

// keptPrompt redacts before it clips, so that no cut leaves a part of a credential.
func keptPrompt(text string, redact func(string) string) string {
	return history.ClipPrompt(redact(strings.TrimSpace(text[:min(len(text), maxClaimedPrompt)])))
}

// hearing is the supervisor as the stepper of one event.
type hearing struct {
	*supervisor
	name  string
	event agent.Event
}

// respond answers an event of the agent with that name. The caller must be inside serve.
func (s *supervisor) respond(name string, e agent.Event, env []string, conversation *session) (response, error) {
	if err := s.hear(e); err != nil {
		return response{}, err
	}
	return s.checking(e, func() (response, error) { return s.guard.respond(e, env, conversation, hearing{s, name, e}) })
}

func (h hearing) beginTurn() {
	prompt := keptPrompt(h.event.Text, h.audit.Redact)
	h.steps.mu.Lock()
	defer h.steps.mu.Unlock()
	h.steps.newTurn, h.steps.prompt = true, prompt
}

func (h hearing) beginCall(id, label string) error {
	e, started := h.event, agent.Place{Dir: h.Path}
	if h.agent != nil {
		started = h.agent.place
	}
	place := placeOf(h.name, h.transcripts(h.name, started.Dir, started.Env), e)
	// An agent that has belay's hook from two places reports each call twice.
	return h.begin(call{id: id, label: label, place: place}, e.Call.ID != "")
}

// beginTurn says that a prompt has come.
func (s *supervisor) beginTurn() { hearing{supervisor: s}.beginTurn() }

// beginCall takes the checkpoint before a tool call. The caller must be inside serve.
func (s *supervisor) beginCall(id, label string) error {
	return s.begin(call{id: id, label: label}, false)
}

func (s *supervisor) begin(c call, unique bool) error {
	t := s.steps
	t.mu.Lock()
	defer t.mu.Unlock()
	if n := len(t.calls); unique && n > 0 && t.calls[n-1].id == c.id && !t.calls[n-1].overdue {
		return nil
	}
	if t.rest.on {
		t.calls = nil // they are overdue, and nothing of them is alive
	}
	if t.command != nil && c.place != nil {
		if err := s.history.Invoked(s.invocation(*t.command, c.place.Agent)); err != nil {
			return err
		}
		t.command = nil
	}
	c.label = s.audit.Redact(c.label)
	if err := s.act(history.Action{Label: c.label, Place: c.place, Parallel: t.busy() || s.hasJob()}); err != nil {
		return err
	}
	t.calls = append(t.calls[max(0, len(t.calls)-maxRemembered):], c)
	s.closeResidents()
	return nil
}

// endCall says that a call is over, or with no id that all are. The caller must be
// inside serve.
func (s *supervisor) endCall(id string) error {
	t := s.steps
	t.mu.Lock()
	defer t.mu.Unlock()
	defer s.awaitRest()
	i, last := slices.IndexFunc(t.calls, func(c call) bool { return c.id == id }), len(t.calls)-1
	switch {
	case id == "" && last >= 0:
		t.calls = nil
	case i < 0:
		return nil
	default:
		// Calls with no id of their own share one, and end one by one.
		if t.calls = slices.Delete(t.calls, i, i+1); i < last {
			return nil // the step is a later call's
		}
	}
	next := history.Action{}
	for i := range t.calls {
		t.calls[i].overdue, next = true, t.calls[i].action()
	}
	if t.rest.on {
		return nil
	} else if next.Label == "" && t.rest.heard {
		next = history.Action{Label: history.BetweenCalls, Slight: true}
	}
	return s.history.Continue(next)
}
