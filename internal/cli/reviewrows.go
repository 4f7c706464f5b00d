package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/belay-sh/belay/internal/audit"
	"github.com/belay-sh/belay/internal/history"
	"github.com/belay-sh/belay/internal/review"
	"github.com/belay-sh/belay/internal/run"
)

// A reviewState differs whenever the rows would.
type reviewState struct {
	read              bool
	steps, last, runs int
	audit             int64
}

func (s *reviewed) Rows() ([]review.Row, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	log, err := s.r.Log()
	if err != nil {
		return nil, err
	}
	s.r.log = log
	now := reviewState{read: true, steps: len(log.Steps), runs: len(log.Runs), audit: s.w.Audit().Size()}
	if now.steps > 0 {
		now.last = log.Steps[now.steps-1].ID
	}
	if now == s.seen {
		return nil, nil
	}
	l := &rowList{reviewed: s, rows: []review.Row{}, undone: log.Undone(), width: len(strconv.Itoa(now.last)), headed: map[history.RunID]string{}}
	if err := l.readRefusals(log); err != nil {
		return nil, err
	}
	s.seen, s.subjects = now, map[string]subject{}
	// Pages are filled from these while the log grows.
	steps, runs := slices.Clone(log.Steps), log.Runs
	for i := range steps {
		for ; len(runs) > 0 && !runs[0].Start.After(steps[i].Time); runs = runs[1:] {
			l.addRefusals(runs[0].Start)
			l.addRun(&runs[0])
		}
		l.addRefusals(steps[i].Time)
		l.addStep(steps[i : i+1])
	}
	for i := range runs {
		l.addRefusals(runs[i].Start)
		l.addRun(&runs[i])
	}
	l.addRefusals(time.Now().Add(time.Hour))
	l.finish()
	return l.rows, nil
}

// A rowList puts runs, steps and refusals in the order of time.
type rowList struct {
	*reviewed
	rows     []review.Row
	undone   map[int]bool
	width    int
	refusals []audit.Record
	waiting  map[string]time.Time // by key, when it was last refused
	headed   map[history.RunID]string
	// above is the last step, and prompt the key of its prompt's row.
	above  *history.Step
	prompt string
}

func (l *rowList) add(row review.Row, about subject) {
	l.rows, l.subjects[row.Key] = append(l.rows, row), about
}

// join adds a step to those of a run's or a prompt's row.
func (l *rowList) join(key string, s *history.Step) {
	if about, ok := l.subjects[key]; ok && s.Author != history.User {
		about.steps = append(about.steps, *s)
		l.subjects[key] = about
	}
}

func (l *rowList) readRefusals(log *history.Log) error {
	pending, err := l.w.Audit().Pending()
	if len(l.paths) > 0 || err != nil {
		return err
	}
	l.waiting = map[string]time.Time{}
	for _, r := range pending {
		l.waiting[r.Key] = r.Time
	}
	shown := map[string]bool{"": l.w.Stage == ""}
	for _, r := range log.Runs {
		shown[r.ID.String()] = true
	}
	_, err = l.w.Audit().Read(time.Time{}, func(r audit.Record) error {
		if (r.Verdict == audit.Deny || r.Verdict == audit.Ask && r.Kind != audit.File) && shown[r.Run] {
			l.refusals = append(l.refusals, r)
		}
		return nil
	})
	for _, f := range log.Held() {
		r := run.HeldRecord(f)
		l.refusals, l.waiting[r.Key] = append(l.refusals, r), r.Time
	}
	slices.SortStableFunc(l.refusals, func(a, b audit.Record) int { return a.Time.Compare(b.Time) })
	return err
}

func (l *rowList) addRefusals(until time.Time) {
	for ; len(l.refusals) > 0 && l.refusals[0].Time.Before(until); l.refusals = l.refusals[1:] {
		r := l.refusals[0]
		row := review.Row{
			Key: fmt.Sprint("refusal ", r.Time.UnixNano(), r.Subject), Kind: review.Refusal, Lead: l.lead("!", r.Time),
			Text: "refused: " + cmp.Or(r.Subject, "a connection"), Note: cmp.Or(r.Rule, r.Reason),
			Waiting: r.Key != "" && l.waiting[r.Key].Equal(r.Time),
		}
		if r.Verdict == audit.Ask {
			row.Text = "held: " + r.Subject
		} else if r.Kind == audit.Verify {
			row.Text = "verifier: " + r.Subject
		}
		if row.Waiting {
			row.Note, row.Version = "a approves", 1
		}
		l.add(row, subject{refusal: r})
	}
}

func (l *rowList) lead(number string, t time.Time) string {
	return fmt.Sprintf("  %*s %s", l.width, number, t.Local().Format("15:04"))
}

func (l *rowList) addRun(r *history.Run) {
	l.headed[r.ID] = "run " + r.ID.String()
	l.add(review.Row{Key: l.headed[r.ID], Kind: review.Run, Lead: r.ID.String() + r.Start.Local().Format(" Jan 2 15:04"), Text: r.Label}, subject{run: r.ID})
}

func (l *rowList) addStep(one []history.Step) {
	s, above := &one[0], l.above
	l.join(l.headed[s.Run], s)
	if _, known := l.touches[s.ID]; len(l.paths) > 0 && !known {
		l.touches[s.ID], _ = l.r.Touches(s, l.paths) // damage is for fsck to report
	}
	if len(l.paths) > 0 && !l.touches[s.ID] {
		return
	}
	if l.above = s; s.Prompt == "" {
		l.prompt = ""
	} else if above == nil || above.Prompt != s.Prompt || above.Run != s.Run || above.Turn != s.Turn {
		l.prompt = fmt.Sprint("prompt ", s.ID)
		l.add(review.Row{Key: l.prompt, Kind: review.Prompt, Lead: " »", Text: strings.Join(strings.Fields(s.Prompt), " ")}, subject{})
	}
	l.join(l.prompt, s)
	id := strconv.Itoa(s.ID)
	row := review.Row{
		Key: id, Kind: review.Step, Lead: l.lead(id, s.Time), Text: strings.TrimSpace(s.Label + " " + s.Name),
		Note: string(appendMarks([]byte(describe(s.Counts)), s, l.undone[s.ID])), Quiet: !s.Counts.Any() && s.Name == "" && len(s.Within) == 0,
	}
	l.add(row, subject{steps: one})
}

// finish says of each run how it ended.
func (l *rowList) finish() {
	for i := range l.rows {
		row := &l.rows[i]
		if row.Kind != review.Run && row.Kind != review.Prompt {
			continue
		}
		steps := l.subjects[row.Key].steps
		row.Version, row.Note = len(steps), plural(len(steps), "step")
		switch last := slices.IndexFunc(steps, func(s history.Step) bool { return s.Is(history.EndsRun) }); {
		case row.Kind == review.Prompt:
		case last < 0:
			row.Note += "; live"
		case steps[last].Status > 0:
			row.Note += fmt.Sprint("; exit ", steps[last].Status)
		}
	}
}
