package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/belay-sh/belay/internal/agent"
	"github.com/belay-sh/belay/internal/guard"
	"github.com/belay-sh/belay/internal/history"
	"github.com/belay-sh/belay/internal/merge"
	"github.com/belay-sh/belay/internal/policy"
	"github.com/belay-sh/belay/internal/tree"
	"github.com/belay-sh/belay/internal/verify"
)

// maxToldOutput is as much of a verifier's words as the model gets.
const maxToldOutput = 6000

// turnChecks is the state of the verifications at the ends of turns.
type turnChecks struct {
	// due is when the hook of a turn that has ended must have its answer, or zero.
	// Agents do not wait for a hook much longer than for the project's scripts.
	due time.Time
	// stop ends the verification in progress and waits for it, or is nil.
	stop func()
	// rounds counts the model's tries since the prompt. retrying is set during one,
	// since some agents begin it with a prompt of their own.
	rounds   int
	retrying bool
	// failure is the last verdict, if that failed.
	failure    *verify.Result
	rolledBack int
	waits      waits
	// untold is for the model, at the next event that can carry it.
	untold string
}

// waits are the ranges of steps during which an agent waited for a verdict. Its hook is
// alive then, so the run is not at rest, but an edit is most likely the user's.
type waits [][2]int

func (w waits) holds(s *history.Step) bool {
	return s.Place == nil && s.Kind == history.KindCommand && slices.ContainsFunc(w, func(r [2]int) bool { return r[0] <= s.ID && s.ID < r[1] })
}

// callChecks is the state of the rollbacks of failed calls.
type callChecks struct {
	open       []checkedCall
	rolledBack int
}

type checkedCall struct {
	id   string
	from int
	// shared is set if another call was at work at the same time.
	shared bool
}

// checking adds the policy's checks to the answer to an event. The caller must be inside serve.
func (s *supervisor) checking(e agent.Event, answer func() (response, error)) (response, error) {
	c := s.checks
	if c == nil {
		return answer()
	}
	s.steps.mu.Lock()
	others := slices.ContainsFunc(s.steps.calls, func(other call) bool { return !other.overdue && (other.id != e.Call.ID || e.Call.ID == "") })
	s.steps.mu.Unlock()
	r, err := answer()
	if err != nil {
		return r, err
	}
	calls := slices.Contains(c.Policy.Rollback, policy.RollbackCall) && !e.Call.Inert
	switch {
	case e.Kind == agent.BeforeTool && calls && r.Reply.Refusal == "":
		err = c.callBegan(s.history, callID(e), others)
	case e.Kind == agent.AfterTool && calls:
		r.Reply.Context = paragraphs(r.Reply.Context, c.callEnded(s.history, e))
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	t := &c.turns
	if e.Kind == agent.TurnEnd && c.Policy.VerifyTurns && c.Policy.Verify != "" {
		r.Verify, t.due, t.retrying = true, time.Now().Add(guard.JobTimeout), false
	} else if e.Kind == agent.Prompt && r.Reply.Refusal == "" {
		if r.Reply.Context, t.untold = paragraphs(r.Reply.Context, t.untold), ""; !t.retrying {
			t.rounds = 0
		}
	}
	return r, err
}

func (c *checks) callBegan(h *history.History, id string, others bool) error {
	from, err := h.NextStep()
	c.mu.Lock()
	defer c.mu.Unlock()
	open := slices.DeleteFunc(c.calls.open, func(call checkedCall) bool { return call.id == id })
	for i := range open {
		open[i].shared = true
	}
	c.calls.open = append(open[max(0, len(open)-maxRemembered):], checkedCall{id, from, others})
	return err
}

// callEnded takes back a call that failed, and returns what to tell the model.
func (c *checks) callEnded(h *history.History, e agent.Event) string {
	c.mu.Lock()
	i := slices.IndexFunc(c.calls.open, func(call checkedCall) bool { return call.id == callID(e) })
	if i < 0 {
		c.mu.Unlock()
		return ""
	}
	call := c.calls.open[i]
	c.calls.open = slices.Delete(c.calls.open, i, i+1)
	c.mu.Unlock()
	if !e.Failed {
		return ""
	}
	const kept = "[belay] This call failed, and what it changed was NOT rolled back: "
	work := history.Work{Run: c.run, From: call.from}
	if call.shared {
		if stands, _ := h.Stands(work); stands {
			return kept + "another call was at work at the same time, and their changes cannot be told apart."
		}
		return ""
	}
	result, err := c.takeBack(h, work, fmt.Sprintf("a call of %.80s failed", e.Call.Name))
	if problem := c.problemOf(result, err); problem != "" {
		return kept + problem + "."
	} else if len(result.Edits) == 0 {
		return ""
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.calls.rolledBack++
	return "[belay] This call failed, so what it changed in the workspace was rolled back. " + c.describe(result)
}

// verifyTurn answers the hook of a turn that has ended. It is called outside serve, so
// that a long verifier keeps the run neither from being suspended nor from ending.
func (s *supervisor) verifyTurn(conn net.Conn) (reply insideReply, err error) {
	c := s.checks
	if c == nil {
		return reply, errNoTurn
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	due, done, err := c.claimTurn(cancel)
	if err != nil {
		return reply, err
	}
	defer done()
	// A hook that has gone, as when the user interrupts, can tell the model of no rollback.
	_ = conn.SetDeadline(time.Time{})
	go func() {
		_, _ = io.Copy(io.Discard, conn)
		cancel()
	}()
	r, err := c.judgeTurn(ctx, s, due)
	return insideReply{Hook: &response{Reply: r}}, err
}

var errNoTurn = history.UsageError("no turn is waiting for a verdict")

func (c *checks) claimTurn(cancel func()) (due time.Time, done func(), _ error) {
	c.stopTurn()
	c.mu.Lock()
	defer c.mu.Unlock()
	t := &c.turns
	if t.due.IsZero() || t.stop != nil {
		return due, nil, errNoTurn
	}
	over := make(chan struct{})
	due, t.due = t.due, time.Time{}
	t.stop = func() {
		cancel()
		<-over
	}
	return due, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		t.stop = nil
		close(over)
	}, nil
}

// stopTurn ends the verification in progress, if there is one.
func (c *checks) stopTurn() {
	c.mu.Lock()
	stop := c.turns.stop
	c.mu.Unlock()
	if stop != nil {
		stop()
	}
}

func (c *checks) judgeTurn(ctx context.Context, s *supervisor, due time.Time) (reply agent.Reply, _ error) {
	var present history.Checkpoint
	var next int
	var stands bool
	err := errors.New("the run is ending")
	s.serve(func() {
		if present, next, err = s.history.Settle(); err == nil {
			stands, err = s.history.Stands(c.sinceVerified())
		}
	})
	if err != nil || !stands {
		return reply, err
	}
	timed, cancel := context.WithDeadline(ctx, due)
	defer cancel()
	verdict := c.verdictOn(timed, present, c.policyVerification(c.dir, "turn", c.audit))
	if verdict.Status == verify.Unknown && timed.Err() != nil {
		verdict.Summary = fmt.Sprintf("an agent waits only %s for it", shortDuration(guard.JobTimeout))
	}
	s.serve(func() {
		var after int
		if _, after, err = s.history.Settle(); err == nil && ctx.Err() == nil {
			reply = c.afterTurn(s.history, verdict, next, after)
		}
	})
	return reply, err
}

// afterTurn acts on the verdict about the checkpoint next. The steps from there to
// after came while the verifier ran.
func (c *checks) afterTurn(h *history.History, verdict verify.Result, next, after int) agent.Reply {
	t := &c.turns
	c.mu.Lock()
	if t.failure = nil; after > next {
		t.waits = append(slices.Clip(t.waits), [2]int{next, after})
	}
	if verdict.Status == verify.Pass {
		c.verified = next
	}
	c.mu.Unlock()
	switch verdict.Status {
	case verify.Pass:
		return agent.Reply{}
	case verify.Unknown:
		return agent.Reply{Notice: "belay: the verifier gave no verdict (" + printable(verdict.Summary) + "), so this turn's work stays, unverified; " +
			"`belay undo --turn` takes it back, and it is verified again when the run ends"}
	}
	result, err := c.takeBack(h, c.unverified(), "the verifier failed")
	c.mu.Lock()
	defer c.mu.Unlock()
	t.failure = &verdict
	text, notice := "[belay] The verifier `"+c.audit.Redact(c.Policy.Verify)+"` failed: "+verdict.Summary, "belay: the verifier failed"
	text = paragraphs(text, tailOf(cmp.Or(strings.Join(verdict.Errors, "\n"), verdict.Output), maxToldOutput))
	if problem := c.problemOf(result, err); problem != "" {
		text = paragraphs(text, "Your changes were NOT rolled back: "+problem+". Mend them, so that the verifier passes.")
		notice += ", and the work was NOT rolled back: " + problem
	} else {
		t.rolledBack++
		text = paragraphs(text, "So your unverified changes were rolled back. "+c.describe(result)+
			" Read the files again, and do the task in a way that passes. You can run the verifier's command yourself before you finish.")
		notice += fmt.Sprintf(", and step %d rolled the work back", result.Step.ID)
	}
	if t.rounds >= c.Policy.VerifyRounds {
		t.untold = text
		return agent.Reply{Notice: notice + "; the model has no tries left for this prompt"}
	}
	t.rounds, t.retrying = t.rounds+1, true
	return agent.Reply{Refusal: text, Notice: fmt.Sprintf("%s; the model tries again (%d of %d)", notice, t.rounds, c.Policy.VerifyRounds)}
}

func tailOf(text string, most int) string {
	if text = strings.TrimSpace(text); len(text) > most {
		return "…" + strings.ToValidUTF8(text[len(text)-most:], "")
	}
	return text
}

// problemOf says why a rollback was not done in full, or returns "".
func (c *checks) problemOf(r history.Result, err error) string {
	paths := func(notes []merge.Note) (list []string) {
		for _, n := range notes {
			list = append(list, n.Path)
		}
		return list
	}
	switch {
	case err != nil:
		return c.audit.Redact(err.Error())
	case r.Blocked:
		return "the user has since edited " + c.listed(paths(r.Conflicts))
	case len(r.Failed) > 0:
		return "it could not write " + c.listed(paths(r.Failed))
	}
	return ""
}

// describe tells the model what a rollback has done.
func (c *checks) describe(r history.Result) string {
	var restored, removed, parts []string
	for _, e := range r.Edits {
		switch {
		case tree.InGit(e.Path):
			parts = []string{"git's branches and index went back too."}
		case e.To == tree.Absent:
			removed = note(removed, cmp.Or(e.Rebuildable, e.Path))
		case e.To != tree.Dir:
			restored = note(restored, cmp.Or(e.Rebuildable, e.Path))
		}
	}
	if len(removed) > 0 {
		parts = slices.Insert(parts, 0, "Removed: "+c.listed(removed)+".")
	}
	if len(restored) > 0 {
		parts = slices.Insert(parts, 0, "Restored: "+c.listed(restored)+".")
	}
	return strings.Join(parts, " ")
}

// listed keeps from the cage even the names in a hidden folder.
func (c *checks) listed(paths []string) string {
	paths = slices.DeleteFunc(paths, func(path string) bool {
		return slices.ContainsFunc(c.Policy.Hide, func(hidden string) bool { return tree.Within(c.Path+"/"+path, realPath(hidden)) })
	})
	return cmp.Or(listPaths(paths), "hidden files")
}

// awaitVerdict is the hook's side of verifyTurn.
func awaitVerdict(before agent.Reply) (agent.Reply, error) {
	answer, err := askInside(opVerify, "", nil, nil)
	if answer.Hook != nil {
		before.Refusal, before.Notice = answer.Hook.Reply.Refusal, paragraphs(before.Notice, answer.Hook.Reply.Notice)
	}
	return before, err
}
