package run

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/belay-sh/belay/internal/agent"
	"github.com/belay-sh/belay/internal/guard"
	"github.com/belay-sh/belay/internal/history"
	"github.com/belay-sh/belay/internal/spawn"
)

// A RefusedError is the guard's or a pipe's refusal, worded for the model.
type RefusedError string

func (e RefusedError) Error() string { return string(e) }

// A Tool is one use of a tool that the client carries out.
type Tool struct {
	// Call is what the guard judges. Its Paths may be relative to Dir.
	agent.Call
	// Dir is relative to the workspace, and Env is added to the cage's variables.
	Dir string
	Env []string
	// Rollback takes the files back if it fails. Such calls take turns, so that none
	// takes back another's work, unless one is the Parent of the other.
	Rollback bool
	Parent   *Call
	// Checkpoint has one taken before it even without Rollback.
	Checkpoint bool
	// Conversation names the guard's history of it, if the session has several.
	Conversation string
}

// A Call is a tool call that has been allowed, and must be ended.
type Call struct {
	// Warning is the guard's, for the model.
	Warning string
	// Checkpoint is the one before it, if one was due.
	Checkpoint Mark

	session *Session
	event   agent.Event
	env     []string
	// back is where a failure goes back to, if rollsBack is set.
	back      Mark
	rollsBack bool
	marked    bool
	parent    *Call
	holds     bool // the turnstile
}

// Begin judges a call, and takes the checkpoint before it. A refusal is a [RefusedError].
func (s *Session) Begin(ctx context.Context, t Tool) (_ *Call, err error) {
	c := &Call{session: s, env: t.Env, rollsBack: t.Rollback, marked: t.Checkpoint, parent: t.Parent}
	c.event = agent.Event{Kind: agent.BeforeTool, Session: t.Conversation, Dir: s.Caged(t.Dir), Call: s.cagedCall(t)}
	if t.Rollback && !s.isHeldFor(t.Parent) {
		select {
		case s.turnstile <- struct{}{}:
			c.holds = true
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	if err = s.served(func(r *warm) error { return s.begin(r, c) }); err != nil {
		c.release()
		return nil, err
	}
	return c, nil
}

// cagedCall returns a tool's call with its paths as the cage names them.
func (s *Session) cagedCall(t Tool) agent.Call {
	call := t.Call
	call.Paths = nil
	for _, path := range t.Paths {
		if strings.HasPrefix(path, "/") {
			path = s.Caged(path)
		} else if !strings.HasPrefix(path, "~") {
			path = s.Caged(s.Caged(t.Dir) + "/" + path)
		}
		call.Paths = append(call.Paths, path)
	}
	return call
}

// isHeldFor reports whether a call, or one that it is part of, has the turnstile.
func (s *Session) isHeldFor(c *Call) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c != nil && !c.holds {
		c = c.parent
	}
	return slices.Contains(s.calls, c)
}

func (c *Call) release() {
	if c.holds {
		<-c.session.turnstile
	}
}

func (s *Session) begin(r *warm, c *Call) error {
	call := &c.event.Call
	if s.halt != nil && !call.Inert {
		return ErrHalted
	}
	s.numbered++
	call.ID = cmp.Or(call.ID, "call-"+strconv.Itoa(s.numbered))
	answer, err := s.respond(r, c.event, c.env)
	if err != nil {
		return err
	} else if answer.Reply.Refusal != "" {
		return RefusedError(answer.Reply.Refusal)
	}
	if c.Warning = answer.Reply.Context; c.rollsBack || (c.marked || s.settings.AutoCheckpoint && !call.Inert) && !s.inTool() {
		if c.Checkpoint, err = s.mark(r, history.Marking{Auto: true}); err != nil {
			r.guard.passes.revoke(call.ID)
			return errors.Join(fmt.Errorf("the call was stopped, as the checkpoint before it failed: %w", err), r.endCall(call.ID))
		}
	}
	c.back, s.calls = c.Checkpoint, append(s.calls, c)
	return nil
}

// inTool reports whether a call is in progress that answers for its own failure.
func (s *Session) inTool() bool {
	return slices.ContainsFunc(s.calls, func(c *Call) bool { return c.rollsBack })
}

// respond puts an event through the path that a hook's takes. The caller is inside serve.
func (s *Session) respond(r *warm, e agent.Event, env []string) (response, error) {
	conversation, err := r.guard.sessions.get(cmp.Or(e.Session, s.conversation()))
	if err != nil {
		r.notify(err.Error())
	}
	e.Dir = cmp.Or(e.Dir, r.workDir())
	// A hearing keeps the prompt. For a call it would name a place in an agent's transcript.
	var steps stepper = r
	if e.Kind == agent.Prompt {
		steps = hearing{supervisor: r.supervisor, event: e}
	}
	answer, err := r.guard.respond(e, spawn.Override(r.env, env), conversation, steps)
	if e.Kind == agent.AfterTool {
		answer.Reply.Context = paragraphs(answer.Reply.Context, r.workspaceNews(e))
	}
	return answer, err
}

// Tell feeds an event other than a tool's to the guard, and runs the scripts that are
// due in the cage. For an [agent.Prompt] those are the pipes, and for an
// [agent.TurnEnd] the validators, whose feedback is the reply's Refusal.
func (s *Session) Tell(ctx context.Context, kind agent.Kind, text string) (agent.Reply, error) {
	reply, err := s.tell(ctx, agent.Event{Kind: kind, Text: text}, nil)
	if err == nil && kind == agent.TurnEnd && reply.Refusal == "" {
		reply.Refusal, err = s.verifyTurn(ctx)
	}
	return reply, err
}

func (s *Session) tell(ctx context.Context, e agent.Event, env []string) (reply agent.Reply, _ error) {
	var r *warm
	var answer response
	defer func() {
		if reply.Notice != "" {
			r.notify(strings.TrimPrefix(reply.Notice, "belay: "))
		}
	}()
	if err := s.served(func(now *warm) (err error) {
		if s.halt != nil && (e.Kind == agent.Prompt || e.Kind == agent.TurnEnd) {
			return ErrHalted
		}
		if r = now; e.Kind == agent.Prompt {
			s.rounds = 0
		}
		answer, err = s.respond(r, e, env)
		return err
	}); err != nil || len(answer.Jobs) == 0 {
		return answer.Reply, err
	}
	done, err := r.runJobs(ctx, answer)
	done.Report.Step = answer.Step
	return done.Reply, cmp.Or(err, r.do(func() error { return r.guard.jobsEnded(done.Report, r) }))
}

// scriptsArg is the only argument of a belay in a session's cage that is to run the
// jobs of the response on its stdin, and print a jobsDone.
const scriptsArg = "cage-scripts"

type jobsDone struct {
	Reply  agent.Reply `json:"reply"`
	Report jobsReport  `json:"report"`
}

func becomeHelper() {
	if len(os.Args) != 2 || os.Args[1] != spawn.Arg && os.Args[1] != scriptsArg || !Inside() {
		return
	}
	var r response
	if os.Args[1] == spawn.Arg {
		spawn.Serve()
	} else if json.NewDecoder(os.Stdin).Decode(&r) == nil {
		reply, report := runJobs(r, os.TempDir())
		_ = json.NewEncoder(os.Stdout).Encode(jobsDone{reply, report}) // the session notices
	}
	os.Exit(0)
}

func (r *warm) runJobs(ctx context.Context, answer response) (done jobsDone, err error) {
	ctx, cancel := context.WithTimeout(ctx, guard.JobTimeout+clientPatience)
	defer cancel()
	input, _ := json.Marshal(answer) // strings and bytes always encode
	stdout, stderr := bounded{left: 8 * maxOutput}, new(spawn.Output)
	status, killed, err := r.pump(ctx, spawn.Command{Args: []string{"belay", scriptsArg}, Dir: answer.Dir}, input, &stdout, stderr)
	if killed {
		err = context.Cause(ctx)
	} else if err == nil && json.Unmarshal(stdout.data, &done) != nil {
		err = fmt.Errorf("they ended with status %d and no result %.200q", status, stderr)
	}
	if err != nil {
		return jobsDone{}, fmt.Errorf("run the guardrails' scripts: %w", err)
	}
	return done, nil
}

// bounded drops what is written past its limit.
type bounded struct {
	data []byte
	left int
}

func (b *bounded) Write(p []byte) (int, error) {
	n := min(len(p), b.left)
	b.data, b.left = append(b.data, p[:n]...), b.left-n
	return len(p), nil
}

// Ended is what follows from a call's result.
type Ended struct {
	// Feedback is the guard's warning and what the hooks said, for the model.
	Feedback string `json:"feedback"`
	// Text is the failure, with the feedback and what was restored, for the model.
	Text     string      `json:"text,omitempty"`
	Rollback *RolledBack `json:"rollback,omitempty"`
}

// End feeds the call's result to the hooks, and ends its step. If it failed, result is
// the error, and the files go back if the call asked for that and the session is not
// halted. The call is over after an error too.
func (c *Call) End(ctx context.Context, result string, failed bool) (end Ended, err error) {
	s, e := c.session, c.event
	e.Kind, e.Text, e.Failed = agent.AfterTool, result, failed
	reply, hookErr := s.tell(ctx, e, c.env)
	end.Feedback = paragraphs(c.Warning, reply.Context)
	defer c.forget()
	if failed && c.rollsBack {
		err = s.served(func(r *warm) (err error) {
			if s.halt != nil {
				return nil
			}
			if to := s.settings.To; s.settings.OnException && to != "" && to != markLatest {
				// Until that checkpoint has been taken, the call still has its own.
				end.Rollback, err = s.returnTo(r, to, "The tool "+e.Call.Name+" failed: "+cut(result, maxCause))
				if !errors.As(err, new(NoCheckpointError)) {
					return err
				}
			}
			end.Rollback, err = s.rollBack(r.history, c.back, nil)
			return err
		})
	}
	if failed {
		end.Text = paragraphs(result, end.Feedback)
	}
	if end.Rollback != nil {
		end.Text = paragraphs(end.Text, end.Rollback.Text)
	}
	if err != nil {
		return end, fmt.Errorf("the tool failed, and its changes were NOT taken back: %w", err)
	}
	return end, hookErr
}

// Abandon ends a call whose client is gone. It runs no hook, and takes nothing back.
func (c *Call) Abandon() {
	defer c.forget()
	_ = c.session.served(func(r *warm) error { // or the next checkpoint does it
		r.guard.passes.revoke(c.event.Call.ID)
		return r.endCall(c.event.Call.ID)
	})
}

func (c *Call) forget() {
	s := c.session
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.Index(s.calls, c); i >= 0 {
		s.calls = slices.Delete(s.calls, i, i+1)
		c.release()
	}
}
