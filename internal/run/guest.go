package run

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/belay-sh/belay/internal/agent"
	"github.com/belay-sh/belay/internal/guard"
)

// A guest is the state of an agent that a session's client starts and speaks for. Its
// calls may be reported both by its hooks and by the client.
type guest struct {
	// hooked is set once the agent's own hooks have had a tool call judged.
	hooked atomic.Bool

	mu sync.Mutex
	// approved holds the calls in progress that its hooks let by on the user's approval.
	approved []approvedCall
}

type approvedCall struct {
	agent.Call
	verdict guard.Verdict
}

// guest returns nil unless the command is one, with a profile.
func (s *supervisor) guest() *guest {
	if s.agent == nil {
		return nil
	}
	return s.agent.guest
}

// answer deals with those of the agent's hook events that the client reports too.
func (g *guest) answer(s *supervisor, e agent.Event) (_ response, done bool) {
	switch {
	case g == nil:
	case e.Kind == agent.BeforeTool:
		g.hooked.Store(true)
	case e.Kind == agent.AfterTool:
		g.forget(callID(e))
	case e.Kind == agent.AfterBatch:
		for _, id := range e.Ended {
			g.forget(id)
		}
	case e.Kind == agent.SessionStart:
		return response{Reply: agent.Reply{Context: s.note()}}, true
	}
	return response{}, g != nil && (e.Kind == agent.Prompt || e.Kind == agent.TurnEnd)
}

// passed notes a call that the hooks have let by, and the guard's verdict on it.
func (g *guest) passed(e agent.Event, v guard.Verdict) {
	if v.Action != guard.Ask {
		return
	}
	c := approvedCall{e.Call, v}
	c.ID, c.Params = callID(e), nil
	g.mu.Lock()
	defer g.mu.Unlock()
	g.approved = append(g.approved[max(0, len(g.approved)-maxRemembered):], c)
}

// forget ends a call's approval, or with no id every one.
func (g *guest) forget(id string) {
	if g == nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.approved = slices.DeleteFunc(g.approved, func(c approvedCall) bool { return id == "" || c.ID == id })
}

// covers reports whether a call with that verdict is part of one that was approved.
func (g *guest) covers(call agent.Call, v guard.Verdict, spellings []string) bool {
	if g == nil {
		return false
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.ContainsFunc(g.approved, func(c approvedCall) bool {
		sameTool := c.Capability == call.Capability
		if c.Capability == "" {
			// Hooks and client name the agent's other tools differently, so the rule tells those apart.
			sameTool = c.Server == call.Server && (c.Server == "" || c.Tool == call.Tool)
		}
		return sameTool && sameRule(c.verdict, v) &&
			(c.Command == call.Command || slices.Contains(spellings, c.Command)) &&
			!slices.ContainsFunc(call.Paths, func(path string) bool { return !slices.Contains(c.Paths, path) })
	})
}

// Admit is Begin for a call of the guest's, which may be reported more than once: by
// its hooks, as a request for permission, which is then earlier, and as the act itself.
// An approval is good once, so a later report is only refused if a rule denies it or
// raises a new question. The call is nil if an earlier report stands for it. spellings
// are other ways to write its command.
func (s *Session) Admit(ctx context.Context, t Tool, earlier *Tool, spellings ...string) (*Call, error) {
	r, err := s.current()
	if err != nil {
		return nil, err
	}
	if g := r.guest(); earlier != nil || g != nil && g.hooked.Load() {
		v := s.judge(t)
		if v.Passes() || v.Action == guard.Ask && (earlier != nil && sameRule(v, s.judge(*earlier)) || g.covers(s.cagedCall(t), v, spellings)) {
			return nil, nil
		}
	}
	return s.Begin(ctx, t)
}

func sameRule(a, b guard.Verdict) bool { return a.Rule == b.Rule && a.Source == b.Source }
