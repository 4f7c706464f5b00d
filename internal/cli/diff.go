package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/belay-sh/belay/internal/history"
	"github.com/belay-sh/belay/internal/textdiff"
	"github.com/belay-sh/belay/internal/tree"
)

// maxPatched is the largest file whose content goes into a patch.
const maxPatched = 128 << 20

// A diffRange is what diff compares: a run, a step, or two checkpoints.
type diffRange struct {
	run      history.RunID
	step     int
	between  bool
	from, to history.Point
}

func (a *app) diffCommand() *cobra.Command {
	var runFlag string
	var stat bool
	cmd := &cobra.Command{
		Use:   "diff [N | A..B | --run ID] [--stat] [-- PATH...]",
		Short: "Show what the last run, a step or a run changed",
		Long: `Show what the last run, step N or a run changed, or compare two checkpoints.

The output is a patch that "git apply" takes. It leaves out git's own folder
unless a path in it is named.`,
		Example: `  belay diff --stat
  belay diff 12
  belay diff before-upgrade..now -- src`,
		RunE: func(cmd *cobra.Command, args []string) error {
			own, paths, err := splitArgs(cmd, args, 1)
			if err != nil {
				return err
			}
			var what diffRange
			switch byRun := cmd.Flags().Changed("run"); {
			case byRun && len(own) > 0:
				err = usagef("give either --run or %q, not both", own[0])
			case byRun:
				what.run, err = parseRun(runFlag)
			case len(own) > 0:
				what, err = parseRange(own[0], time.Now())
			}
			if err != nil {
				return err
			}
			return a.diff(what, paths, stat)
		},
	}
	cmd.Flags().StringVar(&runFlag, "run", "", "show run `ID`")
	cmd.Flags().BoolVar(&stat, "stat", false, "list the changed files instead of printing a patch")
	return cmd
}

// parseRange reads N or A..B. A name or a time alone is compared with now.
func parseRange(text string, now time.Time) (r diffRange, err error) {
	if n, ok := parseNumber(text); ok {
		return diffRange{step: n}, nil
	}
	from, to, _ := strings.Cut(text, "..")
	r.between = true
	if r.from, err = parsePoint(from, now); err == nil && to != "" {
		r.to, err = parsePoint(to, now)
	}
	return r, err
}

// A comparison is changes, and the two checkpoints that they lie between.
type comparison struct {
	from, to history.Checkpoint
	changes  []tree.Change
}

func (c *comparison) add(change tree.Change) error {
	c.changes = append(c.changes, change)
	return nil
}

// compare lists the edits in a range.
func (r *reading) compare(what diffRange, paths tree.Paths) (c comparison, err error) {
	switch {
	case what.step != 0:
		s, err := r.log.Step(what.step)
		if err != nil {
			return c, err
		}
		c.from, c.to = s.Before, s.After
	case what.between:
		if c.from, err = r.resolve(what.from); err != nil && what.from.Name != "" {
			return c, fmt.Errorf("%w\nfor a run use --run, and paths go after \"--\"", err)
		} else if err != nil {
			return c, err
		} else if c.to, err = r.resolve(what.to); err != nil {
			return c, err
		}
	case len(r.log.Runs) == 0:
		return c, errors.New("there has been no run here; compare checkpoints with `belay diff A..B`, where B can be now")
	case what.run != 0 && r.log.Run(what.run) == nil:
		return c, fmt.Errorf("there is no run %s; `belay log --all` lists them", what.run)
	default:
		steps := r.log.StepsOf(cmp.Or(what.run, r.log.Runs[len(r.log.Runs)-1].ID))
		if len(steps) > 0 {
			c.from, c.to = steps[0].Before, steps[len(steps)-1].After
		}
		err = r.RunChanges(steps, paths, c.add)
		return c, err
	}
	err = r.Changes(c.from, c.to, paths, c.add)
	return c, err
}

func (a *app) diff(what diffRange, args []string, stat bool) error {
	w, err := a.recorded()
	if err != nil {
		return err
	}
	paths, err := treePaths(w, args)
	if err != nil {
		return err
	}
	return a.read(w, what.between && (what.from.IsNow() || what.to.IsNow()), func(r *reading) error {
		c, err := r.compare(what, paths)
		switch {
		case err != nil:
			return err
		case a.json:
			return a.diffJSON(r.Trees, c.changes)
		case len(c.changes) == 0 && what == diffRange{} && len(paths) == 0:
			a.say("the last run changed no files; `belay log` lists earlier steps")
			return nil
		case stat:
			return a.diffStat(r, c, paths)
		}
		return a.patch(r.Trees, c.changes, slices.ContainsFunc(paths, tree.InGit))
	})
}

// contentOut returns where files' content goes: to a terminal only as text.
func (a *app) contentOut() (w io.Writer, done func()) {
	if !isTerminal(os.Stdout) {
		return a.out, func() {}
	}
	safe := &harmlessWriter{w: a.out}
	return safe, safe.flush
}

// gitMode returns the mode under which a patch knows an entry, or 0.
func gitMode(e tree.Entry) uint32 {
	switch {
	case e.Kind == tree.Symlink:
		return 0o120000
	case e.Kind == tree.File && e.Perm&0o100 != 0:
		return 0o100755
	case e.Kind == tree.File:
		return 0o100644
	}
	return 0
}

func readSides(t *tree.Trees, c tree.Change) (from, to textdiff.Side, err error) {
	from.Mode, to.Mode = gitMode(c.From), gitMode(c.To)
	if from.Data, err = t.ReadFile(c.From); err == nil {
		to.Data, err = t.ReadFile(c.To)
	}
	if err != nil {
		err = fmt.Errorf("%s: %w; `belay fsck` says what is affected", quote(c.Path), err)
	}
	return from, to, err
}

func isSaved(c tree.Change) bool { return c.From.Kind != tree.Omitted && c.To.Kind != tree.Omitted }

func isComparable(c tree.Change) bool {
	return isSaved(c) && max(c.From.Size, c.To.Size) <= maxPatched
}

func (a *app) patch(t *tree.Trees, changes []tree.Change, showGit bool) error {
	out, done := a.contentOut()
	defer done()
	binary := !isTerminal(os.Stdout)
	var missing []string
	for i, c := range changes {
		if tree.InGit(c.Path) && (!showGit || strings.HasPrefix(c.Path, tree.SharedGit)) {
			if dir := quote(tree.GitFolder(c.Path)); !slices.Contains(missing, dir) {
				missing = append(missing, dir)
			}
			continue
		}
		if !isComparable(c) || gitMode(c.From) == gitMode(c.To) && (gitMode(c.To) == 0 || c.From.SameContent(c.To)) {
			if !isImplied(changes, i) {
				missing = append(missing, quote(c.Path))
			}
			continue
		}
		from, to, err := readSides(t, c)
		if err != nil {
			return err
		}
		if err := textdiff.WritePatch(out, c.Path, from, to, binary); err != nil {
			return err
		}
	}
	if err := a.out.Flush(); err != nil {
		return err
	}
	a.sayList("changed too, in ways that a patch cannot hold (see --stat)", missing)
	return nil
}

// isImplied reports a folder that comes or goes with the change after it.
func isImplied(changes []tree.Change, i int) bool {
	c := changes[i]
	return c.From.Exists() != c.To.Exists() && i+1 < len(changes) && tree.Within(changes[i+1].Path, c.Path)
}
