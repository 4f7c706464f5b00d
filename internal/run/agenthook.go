package run

import (
	"fmt"
	"slices"
	"strings"

	"github.com/belay-sh/belay/internal/agent"
	"github.com/belay-sh/belay/internal/audit"
	"github.com/belay-sh/belay/internal/early"
	"github.com/belay-sh/belay/internal/egress"
	"github.com/belay-sh/belay/internal/egress/hosts"
)

const viaHook = "hook"

// answerAgent is [supervisor.respond] with what a profile adds.
func (s *supervisor) answerAgent(name string, e agent.Event, env []string, conversation *session) (response, error) {
	a := s.agent
	if a == nil || a.Name != name {
		return s.respond(name, e, env, conversation)
	}
	a.heard.Store(true)
	// The user's own settings may name belay's hook too. An approval is good once, and
	// a validator should run once, so that one gives way.
	if slices.Contains(env, early.InjectedVariable+"=1") {
		conversation.injected.Store(true)
	} else if conversation.injected.Load() {
		return response{}, nil
	}
	if r, done := a.guest.answer(s, e); done {
		return r, nil
	}
	if e.Kind == agent.SettingsChange {
		return response{Reply: agent.Reply{Refusal: "belay: changed settings do not apply until the next run, since the cage may have written them"}}, nil
	}
	if e.Kind == agent.Prompt {
		a.questions.userSpoke()
	}
	e.Transcript = a.state.HostPath(e.Transcript)
	if advice := a.Unusable[e.Call.Name]; advice != "" && e.Kind == agent.BeforeTool && e.Call.Server == "" {
		s.audit.Add(audit.Record{Kind: audit.Guard, Verdict: audit.Warn, Via: viaHook, Subject: e.Call.Name, Reason: "not run, since it cannot work in the cage"})
		return response{Reply: agent.Reply{Refusal: "belay: " + e.Call.Name + " cannot work in the sandbox, for any host. " + advice}}, nil
	}
	if reply, held := s.holdFetch(e, env, conversation); held {
		return response{Reply: reply}, nil
	}
	r, err := s.respond(name, e, env, conversation)
	if a.guest != nil && e.Kind == agent.BeforeTool && err == nil && r.Reply.Refusal == "" {
		a.guest.passed(e, s.guard.caller(s.guard.config, env, e.Dir).Judge(guardCall(e), &conversation.Guard))
	}
	if e.Kind == agent.SessionStart || e.Kind == agent.SubagentStart {
		r.Reply.Context = paragraphs(s.note(), paragraphs(r.Reply.Context, conversation.Warnings.take(e)))
		conversation.Warnings.put(e, &r.Reply, s.audit.Redact)
	}
	return r, err
}

// isAside reports whether an event begins or ends a turn that the agent holds for its own
// interface. That must not end the user's calls, or have half-done work checked. Its tool
// calls are judged like any others.
func (s *session) isAside(e agent.Event) bool {
	if e.Kind == agent.Prompt {
		s.aside.Store(e.Aside)
	}
	return s.aside.Load() && e.Transcript == "" && (e.Kind == agent.Prompt || e.Kind == agent.TurnEnd || e.Kind == agent.SessionEnd)
}

// note tells the model of the cage.
func (s *supervisor) note() string {
	return "You are running in a sandbox, under belay. You can write to the workspace (" + printable(s.workDir()) + ") and to temporary folders; " +
		"most other files are read-only, credentials are hidden, and only the hosts that the user has allowed can be reached. " +
		"Your changes to the workspace are checkpointed, so the user can undo them. " +
		"If something is refused (a read-only file, a host, a command held for approval), that is the user's policy and not a fault. " +
		"Do not look for a way round it: say what you needed and why, pass on any `belay` command that the refusal names, and go on with what you can. " +
		"The user can widen the sandbox with `belay approve` in another terminal, or by starting it with --allow-host, --write or --env."
}

// holdFetch asks the user about a fetch that the gate would refuse, or else stops it
// while the model and the user can still be told how to allow it.
func (s *supervisor) holdFetch(e agent.Event, env []string, conversation *session) (agent.Reply, bool) {
	if e.Kind != agent.BeforeTool || s.agent.Fetches == nil {
		return agent.Reply{}, false
	}
	var grants []string
	advice := "Ask the user to run `belay approve %s` in their own terminal, which takes effect at once; then try again. Meanwhile go on"
	for _, url := range s.agent.Fetches(e.Call) {
		host, port, ok := urlHost(url)
		grant := hosts.RuleFor(host, port)
		// Loopback may be the cage's own server, which needs no rule.
		if !ok || grant == "" || host.IsLocalhost() || host.Addr.IsLoopback() || s.allows(host, port) || slices.Contains(grants, grant) {
			continue
		}
		// No approval of the host would help a call that a rule denies.
		if len(grants) == 0 && !s.guard.judgeCall(e, guardCall(e), env, &conversation.Guard).passes() {
			break
		}
		d := egress.Decision{Host: host.String(), Port: port, Via: viaHook, Reason: "not on the allowlist", Grant: grant}
		if s.askHost(host, port, grant) == declined {
			d.Reason, advice = "the user said no", "The user has just declined it, and can still run `belay approve %s`. Go on"
		} else if s.allows(host, port) {
			continue
		}
		grants = append(grants, grant)
		s.decided(d)
	}
	if len(grants) == 0 {
		return agent.Reply{}, false
	}
	list := strings.Join(grants, " ")
	return agent.Reply{
		Refusal: fmt.Sprintf("belay: %s is not an allowed host. "+advice+" with other work, and do not look for another way to reach it.", list, list),
		Notice:  fmt.Sprintf("belay: to allow this fetch, run `belay approve %s` in another terminal", list),
	}, true
}

// askHost opens a host for this run, if the user at its terminal says so. The agent's own
// prompt cannot serve: its answer would come from the cage, where any process could give it.
func (s *supervisor) askHost(host hosts.Host, port int, grant string) consent {
	if s.Policy.Unattended || s.badProxy != nil {
		return unanswered
	}
	text := "belay: the agent wants to reach " + grant + ". Allow it for this run?"
	return s.agent.questions.ask(s.cage, text, s.agent.Redraws, func() bool { return s.allows(host, port) }, func() {
		if err := s.egress.Allow(grant); err != nil {
			s.notify(fmt.Sprintf("an approved host stays closed: %v", err))
			return
		}
		s.agent.opened(audit.Approval{Subject: grant})
		s.decided(egress.Decision{Host: host.String(), Port: port, Via: viaHook, Allowed: true, Rule: grant, Reason: "approved at the terminal"})
	})
}

// misses reports whether a refusal is worth the user's attention. An agent's own try at
// a host that it does well without is not.
func (s *supervisor) misses(d egress.Decision) bool {
	if s.agent == nil || !slices.Contains(s.agent.Unneeded, d.Host) {
		return true
	}
	s.steps.mu.Lock()
	defer s.steps.mu.Unlock()
	if d.Via != viaHook && !s.steps.busy() {
		return false
	}
	s.agent.missed.Store(d.Host, true)
	return true
}

func (s *supervisor) allows(host hosts.Host, port int) bool {
	rules := s.Policy.AllowHosts
	if approved := s.agent.approved.Load(); approved != nil {
		rules = slices.Concat(rules, *approved)
	}
	return slices.ContainsFunc(rules, func(rule string) bool {
		list, _ := hosts.Parse(rule) // the gate has taken it
		_, ok := list.Match(host, port)
		return ok
	})
}

// opened notes a host that the user has approved.
func (a *agentRun) opened(approval audit.Approval) {
	for a != nil {
		var rules []string
		old := a.approved.Load()
		if old != nil {
			rules = *old
		}
		if added := append(slices.Clip(rules), approval.Subject); slices.Contains(rules, approval.Subject) || a.approved.CompareAndSwap(old, &added) {
			return
		}
	}
}
