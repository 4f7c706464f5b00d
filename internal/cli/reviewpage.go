package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/belay-sh/belay/internal/audit"
	"github.com/belay-sh/belay/internal/review"
	"github.com/belay-sh/belay/internal/textdiff"
	"github.com/belay-sh/belay/internal/tree"
)

func (s *reviewed) Fill(ctx context.Context, row review.Row, page *review.Page) error {
	about := s.subject(row)
	if row.Kind == review.Refusal {
		return s.fillRefusal(ctx, about.refusal, page)
	}
	// A row has room for only the start of a long command or prompt.
	if len(row.Text) > 30 || strings.Contains(row.Text, "\n") {
		page.Say(review.Faint, wrapped(row.Text))
	}
	if len(about.steps) == 0 {
		return nil
	}
	c := comparison{from: about.steps[0].Before, to: about.steps[len(about.steps)-1].After}
	collect := func(change tree.Change) error {
		c.changes = append(c.changes, change)
		return ctx.Err()
	}
	var err error
	if row.Kind == review.Step {
		err = s.r.Changes(c.from, c.to, s.paths, collect)
	} else {
		s.mu.Lock()
		err = s.r.RunChanges(about.steps, s.paths, collect)
		s.mu.Unlock()
	}
	if err != nil {
		return err
	} else if len(c.changes) == 0 {
		page.Say(review.Faint, "no file changed")
	}
	return s.fillChanges(ctx, c, page)
}

// wrapped breaks text into lines that fit the usual screen.
func wrapped(text string) string { return review.Wrap(text, 78, harmless) }

func (s *reviewed) fillRefusal(ctx context.Context, r audit.Record, page *review.Page) error {
	page.Say(review.Heading, wrapped(r.Subject))
	page.Say(review.Plain, wrapped(fmt.Sprintf("%s %s at %s\n%s", r.Kind, r.Verdict, r.Time.Local().Format(time.DateTime), strings.TrimSpace(remarks(r)))))
	if r.Kind != audit.File || r.Key == "" {
		return nil
	}
	// The step that held a file took it away, so its reverse is what an approval would do.
	s.mu.Lock()
	var c comparison
	var path string
	for _, f := range s.r.log.Held() {
		if step, err := s.r.log.Step(f.Step); err == nil && audit.KeyOf(audit.File, f.Path, f.Hash) == r.Key {
			c.from, c.to, path = step.After, step.Before, f.Path
		}
	}
	s.mu.Unlock()
	if path == "" {
		return nil
	}
	err := s.r.Changes(c.from, c.to, tree.Paths{path}, c.add)
	for i := 0; err == nil && i < len(c.changes); i++ {
		err = s.fillFile(ctx, c.changes[i], page)
	}
	return err
}

func (s *reviewed) fillChanges(ctx context.Context, c comparison, page *review.Page) error {
	var files []tree.Change
	for i := 0; i < len(c.changes); i++ {
		if dir, n := counted(c.changes[i:], s.paths); n > 0 {
			page.Say(review.Heading, quote(dir)+": "+s.r.describeFolder(c, c.changes[i:i+n]))
			i += n - 1
		} else if !isImplied(c.changes, i) {
			files = append(files, c.changes[i])
		}
	}
	for _, change := range files {
		if err := s.fillFile(ctx, change, page); err != nil {
			return err
		}
	}
	return nil
}

func (s *reviewed) fillFile(ctx context.Context, c tree.Change, page *review.Page) error {
	row := statRow(c)
	heading := strings.TrimSpace(fmt.Sprintf("%s %s  %s", row.Change, quote(c.Path), row.detail(c)))
	if err := cmp.Or(ctx.Err(), page.Begin(c.Path, heading)); err != nil || !isComparable(c) || c.From.SameContent(c.To) {
		return err
	}
	from, to, err := readSides(s.r.Trees, c)
	if err != nil || from.Mode|to.Mode == 0 {
		return err
	}
	out := bufio.NewWriterSize(&patchLines{ctx: ctx, page: page}, 64<<10)
	if err := textdiff.WritePatch(out, c.Path, from, to, false); err != nil {
		return err
	}
	return out.Flush()
}

// patchLines adds a patch's hunks to a page.
type patchLines struct {
	ctx     context.Context
	page    *review.Page
	partial []byte
	inHunk  bool
}

func (p *patchLines) Write(data []byte) (int, error) {
	for line := range bytes.Lines(data) {
		// The page keeps less of a line than this.
		if len(p.partial) < 8<<10 {
			p.partial = append(p.partial, line[:min(len(line), 8<<10)]...)
		}
		if line[len(line)-1] != '\n' {
			break
		}
		text, style := bytes.TrimSuffix(p.partial, []byte("\n")), review.Plain
		switch p.partial[0] {
		case '@':
			style, p.inHunk = review.Hunk, true
		case 'd':
			p.inHunk = false
		case '+':
			style = review.Added
		case '-':
			style = review.Deleted
		}
		if p.partial = p.partial[:0]; p.inHunk {
			if err := p.page.Add(style, text); err != nil {
				return 0, err
			}
		}
	}
	return len(data), p.ctx.Err()
}
