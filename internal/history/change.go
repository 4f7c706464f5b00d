package history

import (
	"crypto/rand"
	"fmt"
	"io/fs"
	"slices"

	"github.com/belay-sh/belay/internal/merge"
	"github.com/belay-sh/belay/internal/store"
	"github.com/belay-sh/belay/internal/tree"
)

// Options are common to whatever changes files.
type Options struct {
	Paths tree.Paths
	// On a conflict, Keep does the rest and Force takes the old side. With
	// neither, nothing is changed.
	Keep, Force bool
	DryRun      bool
	// Hash, if set, is the only held content that Release may put in place.
	Hash string
}

// An Edit is one path that was changed.
type Edit struct {
	Path     string
	From, To tree.Kind
	// Merged is set for a text file that keeps later edits.
	Merged bool
	// Rebuildable is the rebuildable folder that the path is or lies in.
	Rebuildable string
}

// A Result is what an undo or a restore did, or with DryRun would do.
type Result struct {
	// Step is the record of it. Its ID is 0 if nothing was recorded.
	Step  Step
	Edits []Edit
	// Blocked is set if conflicts kept anything from being changed.
	Blocked   bool
	Conflicts []merge.Note
	// Kept lists other paths that were left as they are, by design.
	Kept []merge.Note
	// Failed lists the paths that could not be written.
	Failed []merge.Note
	// Unlinked lists hard-linked files that came back as separate copies.
	Unlinked []string
	// Doubts has the flags of the steps taken back that say they may hold
	// someone else's work.
	Doubts Flags
	// NoSpace is set if the disk was full; Largest then says with what.
	NoSpace bool
	Largest []tree.Usage
	// StageEnded and Held are for the commit or discard of a stage.
	StageEnded bool
	Held       []HeldFile
	// Stages lists those that an undo has brought back.
	Stages []string
}

// An aim is what a change of files is to achieve.
type aim struct {
	step Step // its kind, label and the steps that it takes back
	// goal is the checkpoint that the workspace may end up equal to.
	goal Checkpoint
	// target works out the wanted tree from the present one.
	target func(m *merge.Merger, present tree.Entry) (tree.Entry, error)
	// fresh is set if rebuildable folders have to be looked at first.
	fresh  bool
	doubts Flags
	fork   *Fork // of a rewind
	// preface, if set, may add steps to d, and returns records to go before the intent.
	preface func(d *draft, r *Result) ([][]byte, error)
	// with is a record that stands or falls with the intent, or nil.
	with []byte
}

func (h *History) pause() (resume func(), err error) {
	live := h.liveRuns()
	if len(live) == 0 || h.Pause == nil {
		return func() {}, nil
	}
	return h.Pause(live)
}

// change is the one way in which files are written: save the present, record
// the intent, write, record the step. choose sees the unrecorded steps in d.
func (h *History) change(opts Options, choose func(d *draft) (aim, error)) (result Result, err error) {
	err = h.locked(func() error {
		if h.log.head == nil {
			return ErrEmpty
		}
		if !opts.DryRun {
			resume, err := h.pause()
			if err != nil {
				return err
			}
			defer resume()
		}
		var i *intent
		if err := h.evenIfFull(func() (err error) {
			i, result, err = h.prepare(opts, choose)
			return err
		}); err != nil || i == nil {
			return err
		}
		if _, err := h.publish(i, false); err != nil {
			return err
		}
		stages := h.log.stages()
		if err := h.carryOut(i, &result); err != nil {
			return err
		}
		result.Stages = h.log.stagesBut(stages)
		// The present that was saved first may have been a step of the run.
		return h.evenIfFull(func() error { return h.guard(h.newDraft(), true) })
	})
	return result, err
}

func tempPrefix() string { return ".belay-" + rand.Text()[:10] + "-" }

// prepare returns the recorded intent, or nil if no file is to be written.
func (h *History) prepare(opts Options, choose func(*draft) (aim, error)) (*intent, Result, error) {
	d := h.newDraft()
	if err := h.capture(d, true); err != nil {
		return nil, Result{}, err
	}
	a, err := choose(d)
	if err != nil {
		return nil, Result{}, err
	}
	if err := h.coverSharedGit(d, a.goal); err != nil {
		return nil, Result{}, err
	}
	target, result, err := h.plan(a, opts, d.head)
	if err == nil && d.head.Stale && (a.fresh || slices.ContainsFunc(result.Edits, mayHoldRebuildable)) {
		if err = h.capture(d, false); err == nil {
			target, result, err = h.plan(a, opts, d.head)
		}
	}
	if err != nil {
		return nil, Result{}, err
	}
	if result.NoSpace = h.budget != 0; result.NoSpace {
		result.Largest = tree.Largest(h.Workspace, 5)
	}
	result.Step = a.step
	if result.Blocked = len(result.Conflicts) > 0 && !opts.Keep && !opts.Force; result.Blocked {
		result.Edits = nil
	}
	if result.Blocked || opts.DryRun {
		return nil, result, nil
	}

	i := &intent{temp: tempPrefix(), recordedTimes: h.isWhole(d, target, a.goal)}
	if i.recordedTimes {
		if target, err = h.Trees.WithTimes(target, a.goal.Root); err != nil {
			return nil, Result{}, err
		}
	}
	if len(opts.Paths) > 0 || len(result.Failed) > 0 {
		a.step.Flags |= Partial
	}
	if opts.Keep && len(result.Conflicts) > 0 {
		a.step.Flags |= KeptConflicts
	}
	var pending [][]byte
	if a.preface != nil {
		if pending, err = a.preface(d, &result); err != nil {
			return nil, Result{}, err
		}
	}
	pending = append(d.records(), pending...)
	if err := h.advance(d, a.step, Checkpoint{Root: target, Stale: d.head.Stale}, true); err != nil {
		return nil, Result{}, err
	}
	i.step = d.last()
	if err := a.fork.write(i, result); err != nil {
		return nil, Result{}, err
	}
	return i, result, h.append(append(pending, together(i.record(), a.with))...)
}

// coverSharedGit saves the shared git folder that goal holds, if the workspace
// has since lost its pointer to it. Otherwise nothing there could go back.
func (h *History) coverSharedGit(d *draft, goal Checkpoint) error {
	wanted, _ := h.Trees.Lookup(goal.Root, tree.SharedGit)
	if covered, _ := h.Trees.Lookup(d.head.Root, tree.SharedGit); wanted.Target == "" || wanted.Target == covered.Target {
		return nil
	}
	h.scanner.Cover(wanted.Target)
	return h.capture(d, false)
}

// mayHoldRebuildable reports an edit that a stale view of rebuildable folders
// is not enough for.
func mayHoldRebuildable(e Edit) bool {
	return e.Rebuildable != "" || e.From == tree.Dir && e.To != tree.Dir
}

func (h *History) merger(opts Options) *merge.Merger {
	return &merge.Merger{Trees: h.Trees, Workspace: h.Workspace, Paths: opts.Paths, Force: opts.Force, Keep: opts.Keep}
}

func (h *History) plan(a aim, opts Options, present Checkpoint) (tree.Entry, Result, error) {
	m := h.merger(opts)
	target, err := a.target(m, present.Root)
	if err != nil {
		return target, Result{}, err
	}
	if a.step.Kind != KindRelease {
		var withheld []merge.Note
		if target, withheld, err = h.withhold(present.Root, target); err != nil {
			return target, Result{}, err
		}
		m.Kept = append(m.Kept, withheld...)
	}
	m.Tidy()
	result := Result{Conflicts: m.Conflicts, Kept: m.Kept, Failed: m.Failed, Doubts: a.doubts}
	err = h.Trees.Compare(present.Root, target, tree.Filter{}, func(c tree.Change) error {
		_, merged := slices.BinarySearch(m.Merged, c.Path)
		result.Edits = append(result.Edits, Edit{c.Path, c.From.Kind, c.To.Kind, merged, c.Rebuildable})
		return nil
	})
	return target, result, err
}

// isWhole reports whether target is the checkpoint goal in all that a build
// could depend on. Only then are recorded times safe: whatever stays behind,
// seen or not, might be output that would look newer than its source.
func (h *History) isWhole(d *draft, target tree.Entry, goal Checkpoint) bool {
	if d.head.Stale || !goal.Root.Exists() || slices.ContainsFunc(d.report.Omitted, func(o tree.Omission) bool {
		return o.Why != tree.Special && !tree.InGit(o.Path)
	}) {
		return false
	}
	whole := true
	err := h.Trees.Compare(target, goal.Root, tree.Filter{}, func(c tree.Change) error {
		if tree.InGit(c.Path) {
			return fs.SkipDir
		}
		whole = false
		return fs.SkipAll
	})
	return whole && err == nil
}

// apply writes the files of an intent, with the reserve if it needs that.
func (h *History) apply(i *intent, resume bool) tree.Outcome {
	plan := tree.Plan{
		From: i.step.Before.Root, To: i.step.After.Root,
		RecordedTimes: i.recordedTimes, Temp: i.temp, Resume: resume, Progress: h.Progress,
	}
	outcome := h.writeFiles(i, plan)
	if outOfSpace(outcome) {
		h.store.UseReserve()
		plan.Resume = true
		outcome = h.writeFiles(i, plan)
	}
	return outcome
}

func outOfSpace(outcome tree.Outcome) bool {
	return slices.ContainsFunc(outcome.Problems, func(p tree.Problem) bool { return store.IsNoSpace(p.Err) })
}

// carryOut writes the files and records the step.
func (h *History) carryOut(i *intent, result *Result) error {
	outcome := h.apply(i, false)
	failed := map[string]bool{}
	for _, p := range outcome.Problems {
		result.Failed, failed[p.Path] = append(result.Failed, merge.Note{Path: p.Path, Reason: p.Err.Error()}), true
	}
	result.Edits = slices.DeleteFunc(result.Edits, func(e Edit) bool { return failed[e.Path] })
	result.Unlinked = outcome.Unlinked
	if outOfSpace(outcome) {
		result.NoSpace, result.Largest = true, tree.Largest(h.Workspace, 5)
	}
	if len(outcome.Problems) > 0 {
		// The steps do not count as taken back, so that the undo can be repeated.
		i.step.Flags |= Partial
	}
	return h.evenIfFull(func() error {
		d := &draft{head: i.step.Before, nextID: i.step.ID}
		after := i.step.After
		// With recorded times, all written, the files are the intended tree.
		// A commit does without a second scan too, and leaves the times to the next one.
		if !i.recordedTimes && i.step.Kind != KindCommit || outcome.Approximate || len(outcome.Problems) > 0 {
			var err error
			if after, err = h.scan(d, after.Stale || !slices.ContainsFunc(result.Edits, mayHoldRebuildable)); err != nil {
				return err
			}
		}
		s := i.step
		s.Counts = Counts{}
		if err := h.advance(d, s, after, true); err != nil {
			return err
		}
		// The intent is durable, and stands for this step until it is.
		result.Step = d.last()
		if err := h.store.AppendRepeatable(d.records()...); err != nil {
			return fmt.Errorf("write the history: %w", err)
		}
		return h.read()
	})
}
