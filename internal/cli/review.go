package cli

import (
	"errors"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/belay-sh/belay/internal/audit"
	"github.com/belay-sh/belay/internal/history"
	"github.com/belay-sh/belay/internal/review"
	"github.com/belay-sh/belay/internal/run"
	"github.com/belay-sh/belay/internal/tree"
)

func (a *app) reviewCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "review [-- PATH...]",
		Short: "Browse the steps and their diffs, and take some back",
		Long: `Browse the runs, their steps and what was refused, with each step's diff.

Keys undo a step, restore a file, rewind, or approve what is held, each after a
preview; ? lists them. The screen follows a live run.`,
		Example: `  belay review
  belay review -- src/main.go`,
		RunE: func(cmd *cobra.Command, args []string) error {
			_, paths, err := splitArgs(cmd, args, 0)
			if err != nil {
				return err
			} else if a.json || !isTerminal(os.Stdin) || !isTerminal(os.Stdout) || os.Getenv("TERM") == "dumb" {
				return usagef("review needs a terminal; `belay log`, `diff` and `audit` print the same, also as JSON")
			}
			return a.review(paths)
		},
	}
}

func (a *app) review(paths []string) error {
	w, err := a.recorded()
	if err != nil {
		return err
	}
	s := &reviewed{w: w, r: new(reading), notes: map[string]string{}, touches: map[int]bool{}}
	if s.paths, err = treePaths(w, paths); err != nil {
		return err
	}
	if err := w.Refresh(); err != nil {
		a.say("the live run's latest changes are not shown: %v", err)
	}
	// Nothing may be printed over the screen.
	w.Notify, w.Waiting = func(string) {}, func() {}
	// It stays open until the process ends, since a large diff may still be under way.
	if s.r.History, err = w.Open(); err != nil {
		return err
	}
	err = review.Show(s)
	// What was done, and a rewind's command, outlast the screen.
	s.mu.Lock()
	defer s.mu.Unlock()
	a.printf("%s", escape(nil, s.done, "\n"))
	return err
}

// reviewed is the history as the screen gets it.
type reviewed struct {
	w     *run.Workspace
	paths tree.Paths

	// mu guards r.log and what follows it.
	mu       sync.Mutex
	r        *reading
	seen     reviewState
	subjects map[string]subject
	notes    map[string]string
	touches  map[int]bool
	done     string
}

// A subject is what a row stands for: steps, or a refusal.
type subject struct {
	steps   []history.Step
	run     history.RunID // of a run's row
	refusal audit.Record
}

func (s *reviewed) subject(row review.Row) subject {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.subjects[row.Key]
}

func (*reviewed) Escape(text string) string { return harmless(text) }

// Note does not wait, since it is called while drawing.
func (s *reviewed) Note(row review.Row) string {
	if row.Kind != review.Step || !s.mu.TryLock() {
		return ""
	}
	defer s.mu.Unlock()
	steps := s.subjects[row.Key].steps
	// A digest of a large step is for its page, which is filled in the background.
	if len(steps) == 0 || steps[0].Counts.Plain() || steps[0].Counts.Added+steps[0].Counts.Modified+steps[0].Counts.Deleted > 20_000 {
		return ""
	} else if s.notes[row.Key] == "" {
		s.notes[row.Key] = s.r.describeStep(&steps[0])
	}
	return s.notes[row.Key] + strings.TrimPrefix(row.Note, describe(steps[0].Counts))
}

func (s *reviewed) Command(action review.Action, row review.Row, file string) ([]string, error) {
	about := s.subject(row)
	switch {
	case action == review.Approve && row.Waiting:
		return []string{"approve", about.refusal.Key[:24]}, nil
	case action == review.Approve:
		return nil, errors.New("nothing waits for approval here; ! goes to the next refusal")
	case len(about.steps) == 0:
		return nil, errors.New("this row has no step")
	}
	first := strconv.Itoa(about.steps[0].ID)
	switch {
	case action == review.Rewind:
		if i := slices.IndexFunc(about.steps, func(s history.Step) bool { return s.Place != nil }); i >= 0 {
			return []string{"rewind", strconv.Itoa(about.steps[i].ID)}, nil
		}
		return nil, errors.New("only an agent's tool call can be rewound; u undoes a step")
	case action == review.Restore && file == "":
		return nil, errors.New("the diff shows no file")
	case action == review.Restore:
		return []string{"restore", first, "--", file}, nil
	case row.Kind == review.Run:
		return []string{"undo", "--run", about.run.String()}, nil
	case row.Kind == review.Prompt:
		return nil, errors.New("w rewinds to this prompt; u undoes one of its steps, or the run")
	}
	return []string{"undo", first}, nil
}

// Do runs belay itself, so that a key does and says just what its command would.
func (s *reviewed) Do(args []string, dry bool) (output string, ok bool) {
	self, err := os.Executable()
	if err != nil {
		return err.Error(), false
	}
	flags := []string{args[0], "--workspace=" + s.w.Path, "--dry-run=" + strconv.FormatBool(dry)}
	if s.w.Stage != "" && args[0] != "approve" {
		flags = append(flags, "--stage="+s.w.Stage)
	}
	out, err := exec.Command(self, append(flags, args[1:]...)...).CombinedOutput()
	if err != nil && len(out) == 0 {
		return err.Error(), false
	}
	if !dry {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.done += string(out)
	}
	return string(out), err == nil
}
