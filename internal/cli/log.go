package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/belay-sh/belay/internal/history"
	"github.com/belay-sh/belay/internal/store"
	"github.com/belay-sh/belay/internal/tree"
)

type logQuery struct {
	all   bool
	since time.Time
	paths tree.Paths
}

func (a *app) logCommand() *cobra.Command {
	var q logQuery
	var since string
	cmd := &cobra.Command{
		Use:   "log [--all] [--since TIME] [-- PATH...]",
		Short: "List the steps, newest first",
		Long: `List the steps, newest first.

An agent's tool calls stand under their prompt. Other commands take a step's
number N as the checkpoint before that step.`,
		Example: `  belay log
  belay log --since 7d -- src/main.go`,
		RunE: func(cmd *cobra.Command, args []string) error {
			_, paths, err := splitArgs(cmd, args, 0)
			if err == nil && cmd.Flags().Changed("since") {
				q.since, err = parseTime(since, time.Now())
			}
			if err != nil {
				return err
			}
			return a.log(q, paths)
		},
	}
	cmd.Flags().BoolVar(&q.all, "all", false, "include the steps that changed nothing")
	cmd.Flags().StringVar(&since, "since", "", "only steps since `TIME`, such as 2h or 2026-03-01T09:00")
	return cmd
}

func (a *app) log(q logQuery, paths []string) error {
	w, err := a.recorded()
	if err != nil {
		return err
	}
	if q.paths, err = treePaths(w, paths); err != nil {
		return err
	}
	err = a.read(w, false, func(r *reading) error { return a.listSteps(r, q) })
	if errors.Is(err, history.ErrEmpty) {
		a.say("%v", err)
		return nil
	}
	if _, statErr := os.Lstat(w.Path); err == nil && os.IsNotExist(statErr) {
		a.say("the workspace is gone; `belay -C %s undo` brings it back", shellWord(w.Path))
	}
	return err
}

func (a *app) listSteps(r *reading, q logQuery) error {
	undone, shown := r.log.Undone(), 0
	layout := logLayout{short: isTerminal(os.Stdout), describe: r.describeStep}
	if n := len(r.log.Steps); n > 0 {
		layout.idWidth = len(strconv.Itoa(r.log.Steps[n-1].ID))
	}
	if n := len(r.log.Runs); n > 0 {
		layout.runWidth = len(r.log.Runs[n-1].ID.String())
	}
	for i := range slices.Backward(r.log.Steps) {
		s := &r.log.Steps[i]
		if s.Time.Before(q.since) {
			continue
		}
		wanted, err := r.Touches(s, q.paths)
		if store.IsDamage(err) {
			a.say("step %d: %v; `belay fsck` says what is affected", s.ID, err)
		} else if err != nil {
			return err
		}
		if !wanted && (len(q.paths) > 0 || !q.all && s.Name == "" && len(s.Within) == 0) {
			continue
		}
		if shown++; !a.json {
			_, err = a.out.Write(layout.appendStep(a.out.AvailableBuffer(), s, undone[s.ID]))
		} else {
			err = writeJSON(a.out, toJSONStep(s, undone[s.ID]))
		}
		if err != nil {
			return err
		}
	}
	switch {
	case shown > 0 || a.json:
	case len(q.paths) > 0 || !q.since.IsZero() || q.all:
		a.say("no step matches")
	default:
		a.say("no step has changed anything; `belay log --all` lists the others")
	}
	return nil
}

type logLayout struct {
	idWidth, runWidth int
	short             bool // cut long labels
	describe          func(*history.Step) string
	// above is the step on the line before.
	above *history.Step

	// The last of each of these is kept with its text, since neighbours mostly agree.
	run                          history.RunID
	counts                       history.Counts
	second                       int64
	runName, described, timeText string
}

func appendSpaces(b []byte, n int) []byte {
	for range n {
		b = append(b, ' ')
	}
	return b
}

func (l *logLayout) appendTime(b []byte, t time.Time) []byte {
	if t.Unix() != l.second || l.timeText == "" {
		l.second, l.timeText = t.Unix(), t.Format(time.DateTime)
	}
	return append(b, l.timeText...)
}

func (l *logLayout) text(text string) string {
	const longest = 100
	if text = harmless(text); l.short && utf8.RuneCountInString(text) > longest {
		return string([]rune(text)[:longest-1]) + "…"
	}
	return text
}

// appendPrompt indents a step that has a prompt, and puts that over the first of its turn.
func (l *logLayout) appendPrompt(b []byte, s *history.Step) []byte {
	above := l.above
	if l.above = s; s.Prompt == "" {
		return b
	}
	if above == nil || above.Prompt != s.Prompt || above.Run != s.Run || above.Turn != s.Turn {
		b = append(append(append(b, "> "...), l.text(strings.Join(strings.Fields(s.Prompt), " "))...), '\n')
	}
	return append(b, "  "...)
}

func (l *logLayout) appendStep(b []byte, s *history.Step, undone bool) []byte {
	label := s.Label
	if s.Name != "" {
		label += " " + s.Name
	}
	b, label = l.appendPrompt(b, s), l.text(label)
	// Package fmt would take a third of the time of a long list.
	var digits [20]byte
	id := strconv.AppendInt(digits[:0], int64(s.ID), 10)
	b = l.appendTime(append(append(appendSpaces(b, l.idWidth-len(id)), id...), "  "...), s.Time)
	author := harmless(string(s.Author))
	if s.Run != l.run {
		l.run, l.runName = s.Run, s.Run.String()
	}
	b = appendSpaces(append(append(b, "  "...), author...), max(5-len(author), 0)+1)
	b = append(appendSpaces(append(b, l.runName...), max(l.runWidth-len(l.runName), 0)+2), label...)
	if s.Counts != l.counts || l.described == "" || !s.Counts.Plain() {
		l.counts, l.described = s.Counts, l.describe(s)
	}
	if s.Kind == history.KindCheckpoint {
		return append(b, '\n')
	}
	b = append(append(b, "  ("...), l.described...)
	return append(appendMarks(b, s, undone), ")\n"...)
}

func appendMarks(b []byte, s *history.Step, undone bool) []byte {
	if s.Status > 0 {
		b = fmt.Appendf(b, "; exit %d", s.Status)
	}
	if n := len(s.Within); n == 1 {
		b = fmt.Appendf(b, "; checkpoint %d.1 within", s.ID)
	} else if n > 1 {
		b = fmt.Appendf(b, "; checkpoints %d.1 to %[1]d.%d within", s.ID, n)
	}
	for _, mark := range []struct {
		set  bool
		text string
	}{
		{undone, "; undone"}, {s.Is(history.Partial), "; in part"}, {s.Is(history.Overlaps), "; overlaps another run"},
		{s.Is(history.Parallel), "; overlaps another call"}, {s.Is(history.Interrupted), "; interrupted"}, {s.Is(history.Busy), "; a file was being written"},
	} {
		if mark.set {
			b = append(b, mark.text...)
		}
	}
	return b
}

type jsonStep struct {
	ID     int            `json:"id"`
	Run    string         `json:"run"`
	Time   time.Time      `json:"time"`
	Author history.Author `json:"author"`
	Kind   history.Kind   `json:"kind"`
	Label  string         `json:"label"`
	Name   string         `json:"name"`
	jsonCounts
	Turn        int   `json:"turn"`
	Within      int   `json:"within"`
	Status      *int  `json:"status,omitempty"`
	Reverts     []int `json:"reverts,omitempty"`
	Undone      bool  `json:"undone"`
	Partial     bool  `json:"partial"`
	Overlaps    bool  `json:"overlaps"`
	Interrupted bool  `json:"interrupted"`
	Busy        bool  `json:"busy"`

	Prompt       string            `json:"prompt"`
	Conversation *jsonConversation `json:"conversation,omitempty"`
}

type jsonConversation struct {
	Agent      string `json:"agent"`
	Session    string `json:"session"`
	Transcript string `json:"transcript"`
	Call       string `json:"call,omitempty"`
	Subagent   string `json:"subagent,omitempty"`
}

func toJSONConversation(p *history.Place) *jsonConversation {
	if p == nil {
		return nil
	}
	return &jsonConversation{p.Agent, p.Session, p.Transcript, p.Call, p.Subagent}
}

func toJSONStep(s *history.Step, undone bool) jsonStep {
	row := jsonStep{
		ID: s.ID, Run: s.Run.String(), Time: s.Time, Author: s.Author, Kind: s.Kind, Label: s.Label, Name: s.Name,
		jsonCounts: jsonCounts(s.Counts), Turn: s.Turn, Within: len(s.Within), Reverts: s.Reverts, Undone: undone, Partial: s.Is(history.Partial),
		Overlaps: s.Is(history.Overlaps | history.Parallel), Interrupted: s.Is(history.Interrupted), Busy: s.Is(history.Busy), Prompt: s.Prompt,
		Conversation: toJSONConversation(s.Place),
	}
	if s.Status >= 0 {
		row.Status = &s.Status
	}
	return row
}
