package history

import (
	"fmt"
)

// What the command of one run may ask for. Names keep history from retention,
// so they are bounded more tightly.
const (
	maxAgentCheckpoints = 100_000
	maxAgentNames       = 1_000
)

// Saved is the result of a checkpoint.
type Saved struct {
	// Step marks the checkpoint: the saved tree is the one before it.
	Step Step
	// Counts is what changed since the last step.
	Counts Counts
	Report
}

// Checkpoint saves the present files, under a name unless that is empty.
func (h *History) Checkpoint(name string, author Author) (saved Saved, err error) {
	if name != "" {
		if err := CheckName(name); err != nil {
			return saved, err
		}
	}
	err = h.locked(func() error {
		if author == Agent {
			if err := h.admit(name); err != nil {
				return err
			}
		}
		if h.run == 0 {
			h.store.KeepReserve()
		}
		if err := h.unlessFull(func() (err error) {
			saved, err = h.checkpoint(name, author)
			return err
		}); err != nil {
			return err
		}
		if h.run == 0 {
			h.retainIfDue()
		}
		return nil
	})
	return saved, err
}

// admit bounds what the caged side can do to the history.
func (h *History) admit(name string) error {
	if h.marked++; h.marked > maxAgentCheckpoints {
		return fmt.Errorf("a run can ask for at most %d checkpoints; one is still taken when it ends", maxAgentCheckpoints)
	}
	if name == "" {
		return nil
	}
	if holder := h.log.Named(name); holder != nil && holder.Author != Agent {
		return fmt.Errorf("%q names a checkpoint of the user's, and cannot be moved from inside a run; choose another name", name)
	}
	if h.named++; h.named > maxAgentNames {
		return fmt.Errorf("a run can name at most %d checkpoints; take this one without a name", maxAgentNames)
	}
	return nil
}

func (h *History) checkpoint(name string, author Author) (Saved, error) {
	d := h.newDraft()
	if err := h.capture(d, true); err != nil {
		return Saved{}, err
	}
	if !d.head.Root.Exists() {
		return Saved{}, fmt.Errorf("%q does not exist; `belay log` with the same -C shows what can be brought back", h.Workspace)
	}
	var saved Saved
	if len(d.steps) > 0 {
		d.steps[0].Flags &^= Implicit
		saved.Counts = d.steps[0].Counts
	}
	if err := h.guard(d, false); err != nil {
		return Saved{}, err
	}
	marker := Step{Run: h.run, Kind: KindCheckpoint, Author: author, Label: "checkpoint", Name: name}
	if err := h.advance(d, marker, d.head, true); err != nil {
		return Saved{}, err
	}
	saved.Step, saved.Report = d.last(), d.report
	return saved, h.append(append(d.records(), h.rememberRaised()...)...)
}
