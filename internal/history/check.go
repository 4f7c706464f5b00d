package history

import (
	"cmp"
	"slices"

	"github.com/belay-sh/belay/internal/store"
	"github.com/belay-sh/belay/internal/tree"
)

// A Loss is a version of a file or folder that the store cannot give back.
type Loss struct {
	Path string
	// Step is the first step that has this version, before or after it.
	Step int
}

// Checked is the result of verifying a history.
type Checked struct {
	store.Report
	Steps int
	// JournalDamage counts the bytes of the journal that are not a record.
	JournalDamage int
	// Mended versions were damaged, and were saved again from the workspace.
	Mended, Lost []Loss
}

// Sound reports whether everything that was recorded was found intact.
func (c *Checked) Sound() bool { return c.JournalDamage == 0 && len(c.Mended)+len(c.Lost) == 0 }

// Check reads every object and follows every checkpoint. Whatever is damaged
// and still in the workspace is saved again.
func (h *History) Check() (c Checked, err error) {
	err = h.locked(func() error {
		if c.Report, err = h.store.Verify(); err != nil {
			return err
		}
		c.Steps, c.JournalDamage = len(h.log.Steps), h.log.Damaged
		for _, s := range h.log.lanes {
			c.Steps += len(s.log.Steps)
		}
		found := h.losses()
		if len(found) == 0 {
			return nil
		}
		if err := h.evenIfFull(func() error {
			if _, err := h.scan(h.newDraft(), false); err != nil {
				return err
			}
			h.saveStagesAgain()
			return h.store.Sync()
		}); err != nil {
			h.notify("nothing could be saved again from the workspace: %v", err)
		}
		c.Lost = h.losses()
		lost := map[Loss]bool{}
		for _, loss := range c.Lost {
			lost[loss] = true
		}
		c.Mended = slices.DeleteFunc(found, func(loss Loss) bool { return lost[loss] })
		return nil
	})
	return c, err
}

func (h *History) losses() (list []Loss) {
	type version struct {
		path string
		hash store.Hash
	}
	var step int
	seen, unreadable := map[version]bool{}, map[string]bool{}
	h.Trees.Forget()
	walker := tree.Walker{
		Trees: h.Trees,
		Object: func(hash store.Hash, path string) {
			if v := (version{path, hash}); !h.store.Has(hash) && !seen[v] {
				seen[v], unreadable[path] = true, true
				list = append(list, Loss{path, step})
			}
		},
		Damaged: func(path string, _ error) error {
			if !unreadable[path] {
				list = append(list, Loss{path, step})
			}
			return nil
		},
	}
	// The callbacks return no error, so neither does a walk.
	for i := range h.log.Steps {
		s := &h.log.Steps[i]
		step = s.ID
		for _, c := range append([]Checkpoint{s.Before, s.After}, s.Within...) {
			_ = walker.Walk(c.Root, c.Evicted)
		}
	}
	for _, run := range h.log.Runs {
		step = run.firstStep
		_ = walker.Walk(run.Tree.Root, run.Tree.Evicted)
	}
	for _, s := range h.log.lanes {
		step = s.id
		for _, c := range s.checkpoints() {
			_ = walker.Walk(c.Root, false)
		}
	}
	list = append(list, h.lostMessages()...)
	slices.SortFunc(list, func(a, b Loss) int { return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(a.Step, b.Step)) })
	return slices.Compact(list)
}
