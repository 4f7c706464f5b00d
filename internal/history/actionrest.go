package history

import "github.com/belay-sh/belay/internal/tree"

// BetweenCalls labels what a run changes outside any of its tool calls.
const BetweenCalls = "between calls"

// agentsOwn is what an agent's own process writes in the workspace outside its calls.
const agentsOwn = ".git/opencode"

// resting reports whether there is one open run, and its agent is doing nothing.
func (h *History) resting() bool {
	return len(h.log.open) == 1 && h.log.Run(h.log.open[0]).action.rest
}

// advanceAtRest adds what has changed during a rest as the user's step in that run.
func (h *History) advanceAtRest(d *draft, present Checkpoint) error {
	own := h.commandStep(h.log.open[0])
	own.Label = BetweenCalls
	// A tree that cannot be read is reported by advance.
	git, _ := h.Trees.Lookup(d.head.Root, ".git")
	was, _ := h.Trees.Lookup(d.head.Root, agentsOwn)
	if now, _ := h.Trees.Lookup(present.Root, agentsOwn); git.IsDir() && now.Kind == tree.File && !now.Same(was) {
		root, err := h.Trees.SetAll(d.head.Root, map[string]tree.Entry{agentsOwn: now})
		if err == nil {
			err = h.advance(d, own, Checkpoint{Root: root, Stale: d.head.Stale}, false)
		}
		if err != nil {
			return err
		}
	}
	if d.head.Stale && !present.Stale {
		// Rebuildable folders are looked at only now, and the calls before may have changed them.
		root, err := h.Trees.WithRebuildableOf(d.head.Root, present.Root)
		if err == nil {
			own.Label = h.log.Run(own.Run).Label
			err = h.advance(d, own, Checkpoint{Root: root}, false)
		}
		if err != nil {
			return err
		}
	}
	s := usersStep()
	s.Run, s.Turn, s.Prompt = own.Run, own.Turn, own.Prompt
	return h.advance(d, s, present, false)
}

// surelyUsers reports edits that were made while no cage was alive. Those within a
// run rest on the agent's word that it was idle, which is enough to keep them from an
// undo, and not enough to trust a file that the host executes.
func (s *Step) surelyUsers() bool { return s.Kind == KindEdits && s.Run == 0 }
