package history

import (
	"slices"
	"strings"
	"time"
)

// An Action is something that the agent is about to do: a tool call or a command.
type Action struct {
	// Label names it. With none, changes are the run's, or with no run the user's.
	Label string
	// NewTurn is set if a prompt comes before it, and Prompt is then its text.
	NewTurn bool
	Prompt  string
	// Place is where it stands in the conversation, if it is a tool call.
	Place *Place
	// Slight is set if it is not worth a step unless it changes something.
	Slight bool
	// Parallel is set if the action before it has not ended.
	Parallel bool
	// Rest is set, with no Label, if a run's agent is about to do nothing: until the
	// next action, changes are the user's.
	Rest bool
}

// A Place is a point in a conversation, as the agent's hook claimed it to be.
type Place struct {
	Agent, Session string
	// Transcript is an absolute path, and Length its size in bytes before the call.
	Transcript string
	Length     int64
	// Call is the agent's id for the call, or the tool's name if it gives none.
	Call string
	// Subagent is empty for the main agent.
	Subagent string
}

// action is the Action in progress. The journal carries it from one process to the next.
type action struct {
	label, prompt          string
	place                  *Place
	turn                   int
	slight, parallel, rest bool
	// sameTurn is set while it is written after the action before, whose prompt it shares.
	sameTurn bool
	since    time.Time
}

func (a *action) step() Step {
	s := Step{Turn: a.turn, Kind: KindCommand, Author: Agent, Label: a.label, Prompt: a.prompt, Place: a.place, Status: -1}
	if a.parallel {
		s.Flags = Parallel
	}
	return s
}

const maxPrompt = 500

// ClipPrompt returns as much of a prompt as a step keeps.
func ClipPrompt(prompt string) string {
	if len(prompt) > maxPrompt {
		return strings.ToValidUTF8(prompt[:maxPrompt-len("…")], "") + "…"
	}
	return prompt
}

// abandonedAfter is how long an action with no run can last. Nothing says that
// its agent has died, and the user's later edits must not pass for its work.
const abandonedAfter = 20 * time.Minute

// acting returns the action that present changes belong to.
func (h *History) acting() action {
	if run := h.log.Run(h.run); run != nil {
		return run.action
	}
	a := h.log.action
	if h.Now().Sub(a.since) > abandonedAfter {
		a.label = ""
	}
	return a
}

// Act takes a checkpoint, which ends the step of the action before. What changes
// from then on is the new action's.
func (h *History) Act(a Action) error { return h.act(a, h.unlessFull) }

// EndAct ends the action's step. It does its best on a full disk, since the
// changes have been made.
func (h *History) EndAct() error { return h.Continue(Action{}) }

// Continue is EndAct for when next is under way already, and cannot be refused.
func (h *History) Continue(next Action) error { return h.act(next, h.evenIfFull) }

// Reclaim ends a rest with no checkpoint, so that what has changed since the last
// one is the action's after all.
func (h *History) Reclaim(a Action) error {
	return h.locked(func() error { return h.appendLightly(h.follow(h.acting(), a).record(h.run)) })
}

func (h *History) follow(last action, a Action) action {
	next := action{
		label: clip(a.Label), prompt: last.prompt, place: a.Place, turn: last.turn,
		slight: a.Slight, parallel: a.Parallel, rest: a.Rest, sameTurn: !a.NewTurn, since: h.Now(),
	}
	if a.NewTurn {
		next.turn, next.prompt = next.turn+1, ClipPrompt(a.Prompt)
	}
	if h.run == 0 {
		next.turn = max(next.turn, 1)
	}
	return next
}

func (h *History) act(a Action, attempt func(func() error) error) error {
	return h.locked(func() error {
		if h.run == 0 {
			h.store.KeepReserve()
		}
		if err := attempt(func() error { return h.switchAction(a) }); err != nil {
			return err
		}
		if h.run == 0 && a.NewTurn {
			h.retainIfDue()
		}
		return nil
	})
}

func (h *History) switchAction(a Action) error {
	d, last := h.newDraft(), h.acting()
	if err := h.capture(d, true); err != nil {
		return err
	}
	write := h.append
	var err error
	switch {
	case h.log.head == nil:
		err = h.advance(d, Step{Kind: KindCheckpoint, Author: Agent, Label: "checkpoint"}, d.head, true)
	case len(d.steps) > 0:
	default:
		// The tree is as it was recorded, so a power cut could take only a label.
		if write = h.appendLightly; last.label != "" && !last.slight {
			err = h.advance(d, h.owner(), d.head, true)
		}
	}
	if a.Parallel && len(d.steps) > 0 && d.steps[0].Kind == KindCommand {
		d.steps[0].Flags |= Parallel
	}
	if err == nil {
		err = h.guard(d, false)
	}
	if err != nil {
		return err
	}
	return write(append(d.records(), h.follow(last, a).record(h.run))...)
}

func (h *History) appendLightly(records ...[]byte) error {
	if len(records) == 0 {
		return nil
	}
	if err := h.store.AppendRepeatable(records...); err != nil {
		return err
	}
	return h.read()
}

// Save takes a checkpoint in a live run before a program destroys something.
//
// With a label, the changes so far become a step, and the next has that label; if
// there are none, nothing happens and saved is false. With no label the step goes
// on, and holds the checkpoint as one of those Within it.
func (h *History) Save(label string) (saved bool, err error) {
	err = h.locked(func() error {
		return h.unlessFull(func() error {
			d := h.newDraft()
			if label == "" {
				saved, err = h.saveWithin(d)
				return err
			}
			if err := h.capture(d, true); err != nil {
				return err
			}
			changed := len(d.steps) > 0
			if err := h.guard(d, false); err != nil {
				return err
			}
			records := d.records()
			if next := h.acting(); changed {
				next.label, next.slight = clip(label), true
				records = append(records, next.record(h.run))
			}
			err := h.append(records...)
			saved = changed && err == nil
			return err
		})
	})
	return saved, err
}

func (h *History) saveWithin(d *draft) (saved bool, err error) {
	present, err := h.scan(d, true)
	if err != nil {
		return false, err
	}
	last := d.head
	if n := len(h.log.within); n > 0 {
		last = h.log.within[n-1]
	}
	if last.Root.Ref == present.Root.Ref {
		return false, nil
	}
	return true, h.append(withinRecord(&present))
}

// stretches returns the step's trees in pairs, from each to the next.
func (s *Step) stretches() []span {
	trees := slices.Concat([]Checkpoint{s.Before}, s.Within, []Checkpoint{s.After})
	pairs := make([]span, len(trees)-1)
	for i := range pairs {
		pairs[i] = span{trees[i], trees[i+1]}
	}
	return pairs
}

// mayDelete reports whether the step can have put anything in the trash.
func (s *Step) mayDelete() bool {
	return s.Kind != KindHold && (s.Counts.Deleted+s.Counts.Folders+s.Counts.Git > 0 || len(s.Within) > 0)
}
