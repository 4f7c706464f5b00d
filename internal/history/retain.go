package history

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/belay-sh/belay/internal/store"
	"github.com/belay-sh/belay/internal/tree"
)

// Retention says how much history is kept. The zero value keeps everything.
type Retention struct {
	Keep, KeepRebuildable time.Duration
	MaxSize               int64
}

// Collected is what retention did, or would do.
type Collected struct {
	// Expired steps were past their age, and Shortened ones went for size.
	Expired, Shortened int
	// Evicted steps stay without the content of their rebuildable folders.
	Evicted int
	Kept    int
	// SizeBefore and SizeAfter are the store's; after a dry run, an estimate.
	SizeBefore, SizeAfter int64
	// AtRisk counts the steps that are kept this time although they do not
	// fit, and AtRiskUntil is the time of the newest of them.
	AtRisk      int
	AtRiskUntil time.Time
}

// grace is the least time between automatic collections, and between a warning
// and the automatic shortening that it announced.
func (r Retention) grace() time.Duration { return min(24*time.Hour, r.Keep, r.KeepRebuildable) }

// GC applies retention now, and frees all the room that it can.
func (h *History) GC(dryRun bool) (c Collected, err error) {
	err = h.locked(func() error {
		return h.evenIfFull(func() (err error) {
			c, err = h.retain(true, dryRun)
			return err
		})
	})
	return c, err
}

// retainIfDue is retention running by itself. The work that it follows has
// succeeded, so its own failure is only told.
func (h *History) retainIfDue() {
	r, k, now := h.Retention, h.log.retention, h.Now()
	if r.MaxSize == 0 || len(h.log.Steps) == 0 || h.log.Damaged > 0 {
		return
	}
	size, rested := h.store.Size(), now.Sub(k.ranAt) >= r.grace()
	aged := now.Sub(h.log.Steps[0].Time) > min(r.Keep, r.KeepRebuildable)
	if !(rested && aged || size > r.MaxSize && (rested || size > k.size+r.MaxSize/10)) {
		return
	}
	c, err := h.retain(false, false)
	switch {
	case err != nil:
		h.store.Discard()
		h.notify("old history was not cleared: %v", err)
	case c.AtRisk > 0:
		h.notify("history is over max_store_size: its %d oldest steps, up to %s, will soon be removed; "+
			"to keep them, raise max_store_size or name a checkpoint", c.AtRisk, Point{Time: c.AtRiskUntil})
	case c.Shortened > 0:
		h.notify("removed the %d oldest steps to stay within max_store_size", c.Shortened)
	}
}

// A marker finds the objects that kept steps need.
type marker struct {
	live   *store.Live
	walker tree.Walker
}

func (h *History) newMarker() (*marker, error) {
	live, err := h.store.NewLive()
	if err != nil {
		return nil, err
	}
	h.Trees.Forget()
	return &marker{live, tree.Walker{
		Trees:  h.Trees,
		Object: func(hash store.Hash, _ string) { live.Add(hash) },
		Damaged: func(_ string, err error) error {
			// An object that is known to be gone hides nothing that could be
			// read. One that merely failed to read might.
			if damage := (*store.DamageError)(nil); errors.As(err, &damage) && damage.Pack == "" {
				return nil
			}
			return fmt.Errorf("%w; run `belay fsck` first", err)
		},
	}}, nil
}

func (m *marker) mark(skipRebuildable bool, checkpoints ...*Checkpoint) error {
	for _, c := range checkpoints {
		if err := m.walker.Walk(c.Root, skipRebuildable || c.Evicted); err != nil {
			return err
		}
	}
	return nil
}

// A unit is steps that are kept or dropped together: a run, or one other step.
type unit struct {
	steps       []*Step
	checkpoints []*Checkpoint
	end         time.Time
	protected   bool
}

// units groups a copy of the log, newest first. Protected are the named
// checkpoints, the live runs, the latest run, the latest that changed files,
// and the last step.
func (l *Log) units() (units []*unit) {
	byRun, names := map[RunID]*unit{}, map[string]bool{}
	var latestChange RunID
	for i := range slices.Backward(l.Steps) {
		s := &l.Steps[i]
		named := s.Name != "" && !names[s.Name]
		names[s.Name] = true
		if latestChange == 0 && s.Kind == KindCommand && s.Counts.Any() {
			latestChange = s.Run
		}
		u := byRun[s.Run]
		if u == nil || named {
			u = &unit{end: s.Time, protected: named}
			units = append(units, u)
			if s.Run != 0 && !named {
				byRun[s.Run] = u
			}
		}
		u.steps, u.checkpoints = append(u.steps, s), append(u.checkpoints, &s.Before, &s.After)
		u.protected = u.protected || i == len(l.Steps)-1
	}
	for i := range l.Runs {
		run := &l.Runs[i]
		u := byRun[run.ID]
		if u == nil {
			u = &unit{end: run.Start}
			units = append(units, u)
		}
		u.checkpoints = append(u.checkpoints, &run.Tree)
		u.protected = u.protected || i == len(l.Runs)-1 || run.ID == latestChange || slices.Contains(l.open, run.ID)
	}
	slices.SortStableFunc(units, func(a, b *unit) int { return b.end.Compare(a.end) })
	return units
}

// fill marks the protected units, then the others from the newest on, without
// their rebuildable folders, until the store is past limit. It returns how many
// of the others that took.
func (h *History) fill(protected, others []*unit, limit int64) (m *marker, n int, err error) {
	if m, err = h.newMarker(); err != nil {
		return nil, 0, err
	}
	for i := 0; err == nil && i < len(protected); i++ {
		err = m.mark(false, protected[i].checkpoints...)
	}
	for ; err == nil && n < len(others); n++ {
		if err = m.mark(true, others[n].checkpoints...); m.live.Bytes() > limit {
			break
		}
	}
	return m, n, err
}

func countSteps(units []*unit) (n int) {
	for _, u := range units {
		n += len(u.steps)
	}
	return n
}

// retain drops what is past its age, then rebuildable folders as size demands,
// and only then, once the user has been warned, the oldest steps.
func (h *History) retain(asked, dryRun bool) (Collected, error) {
	rule, now := h.Retention, h.Now()
	if rule.MaxSize == 0 {
		rule = Retention{1 << 62, 1 << 62, 1 << 62}
	}
	log := h.log
	log.Steps, log.Runs = slices.Clone(log.Steps), slices.Clone(log.Runs)
	c, k := Collected{SizeBefore: h.store.Size()}, &log.retention
	var protected, young, dropped []*unit
	for _, u := range log.units() {
		switch {
		case u.protected:
			protected = append(protected, u)
		case now.Sub(u.end) <= rule.Keep:
			young = append(young, u)
		default:
			dropped = append(dropped, u)
		}
	}
	c.Expired = countSteps(dropped)

	// Aiming below the limit leaves room for the steps to come.
	aim := rule.MaxSize / 10 * 9
	m, fit, err := h.fill(protected, young, rule.MaxSize)
	if err == nil && fit < len(young) {
		if _, fit, err = h.fill(protected, young, aim); err != nil {
			return c, err
		}
		if !k.warnedAt.IsZero() && (asked || now.Sub(k.warnedAt) >= rule.grace()) {
			c.Shortened, k.warnedAt = countSteps(young[fit:]), time.Time{}
			dropped, young = append(dropped, young[fit:]...), young[:fit]
		} else {
			c.AtRisk, c.AtRiskUntil, k.warnedAt = countSteps(young[fit:]), young[fit].end, cmp.Or(k.warnedAt, now)
		}
		m, _, err = h.fill(protected, young, 1<<62)
	} else {
		k.warnedAt = time.Time{}
	}
	if err != nil {
		return c, err
	}
	if c.Evicted, err = h.evict(m, protected, young, rule, aim); err != nil {
		return c, err
	}
	c.Kept, c.SizeAfter = countSteps(protected)+countSteps(young), min(m.live.Bytes(), c.SizeBefore)
	if dryRun {
		return c, nil
	}
	if err := h.drop(&log, dropped, m, asked); err != nil {
		return c, err
	}
	c.SizeAfter = h.store.Size()
	return c, nil
}

// evict keeps the rebuildable folders of the young units, newest first, while
// age and size allow. It returns how many steps lose theirs.
func (h *History) evict(m *marker, protected, young []*unit, rule Retention, limit int64) (evicted int, err error) {
	// A second marker runs one unit ahead, since a mark cannot be taken back.
	trial, _, err := h.fill(protected, young, 1<<62)
	if err != nil {
		return 0, err
	}
	for _, u := range young {
		before := trial.live.Bytes()
		if err := trial.mark(false, u.checkpoints...); err != nil {
			return 0, err
		}
		after := trial.live.Bytes()
		switch {
		case h.Now().Sub(u.end) <= rule.KeepRebuildable && after <= limit, after == m.live.Bytes():
			if err := m.mark(false, u.checkpoints...); err != nil {
				return 0, err
			}
		default:
			for _, c := range u.checkpoints {
				c.Evicted = true
			}
			evicted += bit(after > before, len(u.steps))
		}
	}
	return evicted, nil
}

// drop rewrites the journal without the dropped units, and then frees the
// objects that only they needed.
func (h *History) drop(log *Log, dropped []*unit, m *marker, thorough bool) error {
	gone, k := map[*Checkpoint]bool{}, &log.retention
	for _, u := range dropped {
		for _, c := range u.checkpoints {
			gone[c] = true
		}
		if u.end.After(k.keptSince) {
			k.keptSince = u.end
		}
	}
	k.ranAt, k.size = h.Now(), m.live.Bytes()
	records, next := [][]byte{k.record()}, 0
	addRuns := func(due func(*Run) bool) {
		for ; next < len(log.Runs) && due(&log.Runs[next]); next++ {
			if run := &log.Runs[next]; !gone[&run.Tree] {
				records = append(records, run.record())
			}
		}
	}
	for i := range log.Steps {
		s := &log.Steps[i]
		addRuns(func(run *Run) bool { return run.firstStep <= s.ID })
		if !gone[&s.Before] {
			records = append(records, s.record())
		}
	}
	addRuns(func(*Run) bool { return true })
	if err := h.store.Rewrite(records); err != nil {
		return err
	}
	if err := h.read(); err != nil {
		return err
	}
	slack := 0.2
	if thorough {
		slack = 0
	}
	defer h.Trees.Forget()
	return h.store.Compact(m.live, slack)
}
