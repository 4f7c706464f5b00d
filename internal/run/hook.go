package run

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/belay-sh/belay/internal/agent"
	"github.com/belay-sh/belay/internal/audit"
	"github.com/belay-sh/belay/internal/guard"
)

// A stepper begins and ends steps: a supervisor, or a hook on its own.
type stepper interface {
	beginTurn()
	beginCall(id, label string) error
	// endCall with no id ends every call.
	endCall(id string) error
}

// A response is what is to be done about an event.
type response struct {
	Reply agent.Reply `json:"reply,omitzero"`
	// Jobs must run in Dir before the reply is whole. What they change belongs to
	// the call Step, which stays open until they are reported.
	Jobs []guard.Job `json:"jobs,omitempty"`
	Dir  string      `json:"dir,omitempty"`
	Step string      `json:"step,omitempty"`
	// Verify is set if the turn's work has to get a verdict before the reply is whole.
	Verify bool `json:"verify,omitempty"`
}

// respond is the one path of an event, in a run or not: judge, checkpoint, record.
// With an error, the event's action must not go ahead.
func (g *guarding) respond(e agent.Event, env []string, s *session, steps stepper) (r response, err error) {
	c := g.caller(g.config, env, e.Dir)
	switch e.Kind {
	case agent.SessionStart:
		r.Reply = agent.Reply{Context: c.Role().System, Notice: c.Role().Welcome}
		s.Warnings.take(e) // from a start that no prompt followed
		s.Warnings.put(e, &r.Reply, g.audit.Redact)
	case agent.SubagentStart:
		for _, role := range g.config.Roles {
			if slices.Contains(role.SubAgents, e.SubagentType) {
				r.Reply.Context = paragraphs(r.Reply.Context, role.System)
			}
		}
	case agent.Prompt:
		// A turn that the user interrupted has had no end.
		g.passes.revoke("")
		err = g.endCall(steps, "")
		steps.beginTurn()
		r.Reply.Context = s.Warnings.take(e)
		if job, refusal := c.Pipe(e.Text, &s.Guard); refusal != nil {
			r.Reply.Refusal = "[guardrail] " + refusal.Error()
			g.add(audit.Record{Kind: audit.Guard, Verdict: audit.Deny, Via: "hook", Subject: "a prompt", Rule: guard.KindPipe, Reason: refusal.Error(), Claim: g.caged})
		} else if job != nil {
			r.Jobs = []guard.Job{*job}
		}
	case agent.BeforeTool:
		r.Reply, err = g.beforeTool(e, env, s, steps)
		s.Warnings.put(e, &r.Reply, g.audit.Redact)
	case agent.AfterTool:
		r.Reply.Context = s.Warnings.take(e)
		if len(g.config.Hooks) > 0 {
			r.Jobs = c.Hooks(guardCall(e), e.Text, !e.Failed)
		}
		g.passes.revoke(callID(e))
		if !e.Call.Inert {
			r.Step = callID(e)
		}
	case agent.AfterBatch:
		for _, id := range e.Ended {
			if id != "" && err == nil {
				g.passes.revoke(id)
				err = g.endCall(steps, id)
			}
		}
	case agent.TurnEnd:
		err = g.endCall(steps, "")
		r.Jobs = c.Validators(e.Text, &s.Guard)
		if names := s.Guard.GaveUp(); len(names) > 0 {
			r.Reply.Notice = fmt.Sprintf("belay: the validator %s has had its %d rounds for this prompt, so the work may not pass it", strings.Join(names, ", "), guard.MaxRounds)
			g.add(audit.Record{Kind: audit.Guard, Verdict: audit.Warn, Via: "hook", Subject: "validator " + strings.Join(names, ", "), Reason: "given up", Claim: g.caged})
		}
	case agent.SessionEnd:
		err = g.endCall(steps, "")
	}
	if err != nil {
		return response{}, err
	}
	return g.prepareJobs(r, s, steps)
}

func (g *guarding) endCall(steps stepper, id string) error {
	if err := steps.endCall(id); err != nil {
		return fmt.Errorf("what the last call changed is not saved yet: %w", err)
	}
	return nil
}

func callID(e agent.Event) string { return cmp.Or(e.Call.ID, e.Call.Name) }

func guardCall(e agent.Event) guard.Call {
	c := e.Call
	call := guard.Call{Tool: c.Name, ID: c.ID, Server: c.Server, Capability: c.Capability, Dir: e.Dir, SubAgent: e.SubagentType}
	if c.Server != "" {
		call.ServerTool = c.Tool
	}
	decoder := json.NewDecoder(bytes.NewReader(c.Params))
	decoder.UseNumber()
	if decoder.Decode(&call.Params) != nil || call.Params == nil {
		call.Params = map[string]any{}
	}
	if c.Capability == agent.Shell {
		call.Params["command"] = c.Command
	} else if len(c.Paths) > 0 {
		call.Params["paths"] = c.Paths
	}
	return call
}

func (g *guarding) beforeTool(e agent.Event, env []string, s *session, steps stepper) (agent.Reply, error) {
	call := guardCall(e)
	d := g.judgeCall(e, call, env, &s.Guard)
	if !d.passes() {
		g.add(d.record)
		return agent.Reply{Refusal: d.text}, nil
	}
	if !e.Call.Inert {
		if err := steps.beginCall(callID(e), d.record.Subject); err != nil {
			d.record.Verdict, d.record.Rule, d.record.Reason = audit.Deny, "checkpoint", err.Error()
			g.add(d.record)
			return agent.Reply{}, fmt.Errorf("the call was stopped, as the checkpoint before it failed: %w", err)
		}
	}
	g.passes.grant(callID(e), e.Call.Background, d.launches)
	g.caller(g.config, env, e.Dir).Allowed(call, &s.Guard)
	g.add(d.record)
	return agent.Reply{Context: d.text}, nil
}

// prepareJobs leaves out the jobs that may not run, and keeps a step open for the
// rest, since a script may change files too.
func (g *guarding) prepareJobs(r response, s *session, steps stepper) (response, error) {
	if !g.caged && len(r.Jobs) > 0 && slices.ContainsFunc(r.Jobs, func(j guard.Job) bool { return j.NeedsCage }) {
		const why = "with no cage, the project's scripts run only once you have read them and run `belay trust`"
		for _, j := range r.Jobs {
			g.add(audit.Record{Kind: audit.Guard, Verdict: audit.Deny, Via: "hook", Subject: j.Kind + " " + j.Name, Reason: "not trusted"})
		}
		if r.Jobs[0].Kind == guard.KindPipe {
			r.Reply.Refusal = "[guardrail] the prompt has to go through the pipe " + r.Jobs[0].Name + ", but " + why
		} else {
			r.Reply.Notice = paragraphs(r.Reply.Notice, s.once("belay: hooks and validators are skipped; "+why))
		}
		r.Jobs = nil
	}
	switch {
	case len(r.Jobs) == 0 && r.Step != "":
		return response{Reply: r.Reply}, g.endCall(steps, r.Step)
	case len(r.Jobs) == 0:
		return r, nil
	}
	if r.Dir = g.place.Workspace; r.Step == "" {
		r.Step = r.Jobs[0].Kind + " " + r.Jobs[0].Name
		if err := steps.beginCall(r.Step, r.Step); err != nil {
			return response{}, fmt.Errorf("the %s was not run, as the checkpoint before it failed: %w", r.Step, err)
		}
	}
	return r, nil
}

// A jobsReport says how the jobs of a response ended.
type jobsReport struct {
	Step string      `json:"step"`
	Jobs []jobReport `json:"jobs"`
}

type jobReport struct {
	Name string `json:"name"`
	// Verdict is Deny if the job stopped something, and Warn if it spoke or failed.
	Verdict audit.Verdict `json:"verdict"`
	Reason  string        `json:"reason"`
}

// runJobs runs a response's jobs in this process, and completes its reply.
func runJobs(r response, scratch string) (agent.Reply, jobsReport) {
	reply, report := r.Reply, jobsReport{Step: r.Step}
	for i, end := range runScripts(r.Jobs, r.Dir, scratch, guard.JobTimeout) {
		j := r.Jobs[i]
		done := jobReport{Name: j.Kind + " " + j.Name, Verdict: audit.Allow, Reason: fmt.Sprintf("exit status %d", end.status)}
		if end.err != nil {
			done.Reason, end.stderr = end.err.Error(), append([]byte(end.err.Error()+"\n"), end.stderr...)
		}
		switch text, err := j.Text(end.status, end.stdout, end.stderr); {
		case err != nil && j.Kind == guard.KindPipe:
			done.Verdict, reply.Refusal = audit.Deny, "[guardrail] "+err.Error()
		case err != nil:
			done.Verdict, reply.Notice = audit.Warn, paragraphs(reply.Notice, "belay: "+err.Error())
		case j.Kind == guard.KindPipe:
			reply.Prompt = &text
		case text != "" && j.Kind == guard.KindValidator:
			done.Verdict, reply.Refusal = audit.Warn, paragraphs(reply.Refusal, text)
		case text != "":
			done.Verdict, reply.Context = audit.Warn, paragraphs(reply.Context, text)
		}
		report.Jobs = append(report.Jobs, done)
	}
	return reply, report
}

// jobsEnded records a report, and ends the jobs' step.
func (g *guarding) jobsEnded(report jobsReport, steps stepper) error {
	for _, j := range report.Jobs {
		if j.Verdict != audit.Allow && j.Verdict != audit.Deny {
			j.Verdict = audit.Warn
		}
		g.add(audit.Record{Kind: audit.Guard, Verdict: j.Verdict, Via: "script", Subject: j.Name, Reason: j.Reason, Claim: g.caged})
	}
	return g.endCall(steps, report.Step)
}

func paragraphs(first, second string) string {
	if first == "" || second == "" {
		return first + second
	}
	return first + "\n\n" + second
}
