package run

import (
	"path"
	"slices"
	"strings"
	"time"

	"github.com/belay-sh/belay/internal/agent"
	"github.com/belay-sh/belay/internal/cage"
	"github.com/belay-sh/belay/internal/history"
)

// rest tracks the times when an agent is doing nothing, so that changes are the user's.
//
// Any caged process can claim that a call is over, so a claim is never enough. A rest
// begins only once the kernel shows that every process since the first call has ended,
// the claimant too. What is left is the agent itself and the servers that it started
// with. Their word is taken until they start a shell or something destructive.
type rest struct {
	// heard is set once the hooks of an agent that may rest have spoken.
	heard, on bool
	// working counts the turns of a guest, during which there is no rest.
	working int
	// residents are the processes from before the first call. closed is set after that.
	residents []cage.ProcessID
	closed    bool
	// jobs are the others that were alive at the last look.
	jobs []cage.ProcessID
	// timer is for the next look, which comes after pause.
	timer *time.Timer
	pause time.Duration
}

// The first look is about when the hook that reported has exited.
const firstRestPause, lastRestPause = 4 * time.Millisecond, 200 * time.Millisecond

// tidyUp is how long the end of a guest's turn is held back for its helpers to exit.
const tidyUp = time.Second

// mayRest reports whether the user has started an agent with belay's hooks. Any other
// command could send events too, and would be its own witness.
func (s *supervisor) mayRest() bool {
	a := s.agent
	return a != nil && a.guest == nil && a.Inject != nil && (a.named && !a.IsChore(a.command.Args) || slices.Contains(s.Policy.ByFlag, "agent"))
}

// isHookCommand reports shell text that runs belay's hook, and at most says so if that fails.
func isHookCommand(text string) bool {
	command, otherwise, _ := strings.Cut(text, " || ")
	if message, ok := strings.CutPrefix(otherwise, "{ echo "); ok {
		otherwise = strings.TrimSuffix(message, " >&2; exit 2; }")
	} else if otherwise != "" && otherwise != "exit 2" {
		return false
	}
	words := strings.Fields(strings.TrimPrefix(command, "exec "))
	return len(words) >= 3 && path.Base(strings.Trim(words[0], `'"`)) == "belay" && words[1] == "hook" &&
		!strings.ContainsAny(command+otherwise, "\n;&|<>$`(")
}

// hear takes note of an event before it is answered.
func (s *supervisor) hear(e agent.Event) error {
	t := s.steps
	t.mu.Lock()
	defer t.mu.Unlock()
	r := &t.rest
	if !s.mayRest() {
		return nil
	}
	if first := !r.heard; first || e.Kind == agent.Prompt && !r.closed {
		r.heard = true
		r.residents, _ = s.cage.Census()
		s.awaitRest()
	}
	if !r.on || e.Kind != agent.AfterTool || e.Call.Inert {
		return nil
	}
	// A call was at work after all.
	a := history.Action{Label: history.BetweenCalls, Slight: true}
	if i := slices.IndexFunc(t.calls, func(c call) bool { return c.id == callID(e) }); i >= 0 {
		a = t.calls[i].action()
	}
	if err := s.history.Reclaim(a); err != nil {
		return err
	}
	r.on = false
	s.awaitRest()
	return nil
}

// closeResidents is for when a call begins. The caller holds the lock of s.steps, as
// for the functions below.
func (s *supervisor) closeResidents() {
	if r := &s.steps.rest; r.heard && !r.closed {
		r.residents, _ = s.cage.Census()
		r.closed = true
	}
}

// hasJob reports whether something that an earlier call left behind is still alive.
func (s *supervisor) hasJob() bool {
	r := &s.steps.rest
	return r.closed && slices.ContainsFunc(r.jobs, s.cage.Alive)
}

// wake ends a rest, since something is about to run outside any reported call.
func (s *supervisor) wake() error {
	t := s.steps
	a := history.Action{Label: history.BetweenCalls, Slight: true}
	if n := len(t.calls); n > 0 {
		a = t.calls[n-1].action()
	}
	defer s.awaitRest()
	return s.act(a)
}

// awaitRest starts to look for the moment when a rest can begin.
func (s *supervisor) awaitRest() {
	r := &s.steps.rest
	if !r.heard || r.on {
		return
	}
	if r.pause = firstRestPause; r.timer == nil {
		r.timer = time.AfterFunc(r.pause, func() { s.serve(s.lookForRest) })
	} else {
		r.timer.Reset(r.pause)
	}
}

// waitForRest gives the helpers of a guest that has ended its turn a moment to exit. It
// does not wait while a job of an earlier turn is alive. It takes the lock of s.steps.
func (s *supervisor) waitForRest() {
	t, r := s.steps, &s.steps.rest
	for first, deadline := true, time.Now().Add(tidyUp); time.Now().Before(deadline); first = false {
		wait := false
		s.serve(func() {
			t.mu.Lock()
			lasting := first && slices.ContainsFunc(r.jobs, s.cage.Alive)
			t.mu.Unlock()
			s.lookForRest()
			t.mu.Lock()
			defer t.mu.Unlock()
			wait = !lasting && r.heard && !r.on && !t.busy() && r.working == 0 && slices.ContainsFunc(r.residents, s.cage.Alive)
		})
		if !wait {
			return
		}
		time.Sleep(firstRestPause)
	}
}

// lookForRest begins a rest if it can, and otherwise comes back. It takes the lock of
// s.steps. The caller must be inside serve.
func (s *supervisor) lookForRest() {
	t := s.steps
	t.mu.Lock()
	defer t.mu.Unlock()
	r := &t.rest
	if !r.heard || r.on || t.busy() || r.working > 0 {
		return
	}
	if !slices.ContainsFunc(r.jobs, s.cage.Alive) {
		live, sure := s.cage.Census()
		r.jobs = slices.DeleteFunc(live, func(id cage.ProcessID) bool { return slices.Contains(r.residents, id) })
		// If the checkpoint fails, so will the next, which has someone to tell.
		if sure && len(r.jobs) == 0 && s.history.Continue(history.Action{Rest: true}) == nil {
			r.on = true
			return
		}
	}
	r.pause = min(r.pause+r.pause/2, lastRestPause)
	r.timer.Reset(r.pause)
}
