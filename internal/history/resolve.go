package history

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// A UsageError is a request that is wrong in itself.
type UsageError string

func (e UsageError) Error() string { return string(e) }

func usagef(format string, args ...any) error { return UsageError(fmt.Sprintf(format, args...)) }

// A Point names a checkpoint. At most one field is set; none means the present
// files.
type Point struct {
	Step int // the tree before this step
	// Within goes with Step, for one of the checkpoints within it, counted from 1.
	Within int
	Name   string
	Time   time.Time
}

// IsNow reports whether p stands for the present files.
func (p Point) IsNow() bool { return p.Step == 0 && p.Name == "" && p.Time.IsZero() }

func (p Point) String() string {
	switch {
	case p.Within != 0:
		return fmt.Sprintf("%d.%d", p.Step, p.Within)
	case p.Step != 0:
		return strconv.Itoa(p.Step)
	case p.Name != "":
		return p.Name
	case !p.Time.IsZero():
		return p.Time.Local().Format("2006-01-02T15:04:05")
	}
	return "now"
}

const maxName = 100

// CheckName returns a UsageError unless name can be given to a checkpoint.
func CheckName(name string) error {
	first, _ := utf8.DecodeRuneInString(name)
	switch {
	case len(name) > maxName:
		return usagef("a checkpoint's name can have at most %d bytes", maxName)
	case name == "now":
		return usagef("%q stands for the present files; choose another name", name)
	case !unicode.IsLetter(first) || strings.Contains(name, ":") || strings.Contains(name, "..") ||
		!utf8.ValidString(name) || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }):
		return usagef("%q cannot name a checkpoint: start with a letter, and use no \":\", \"..\" or control character", name)
	}
	return nil
}

// Step returns the step with that number.
func (l *Log) Step(id int) (*Step, error) {
	if s := findStep(l.Steps, id); s != nil {
		return s, nil
	}
	for _, s := range l.stages() {
		if findStep(s.log.Steps, id) != nil {
			return nil, fmt.Errorf("step %d belongs to a stage; add --stage %s", id, s.as)
		}
	}
	if id < l.retention.nextStep && !l.retention.keptSince.IsZero() {
		return nil, fmt.Errorf("step %d is no longer kept; `belay log --all` lists those that are", id)
	}
	return nil, fmt.Errorf("there is no step %d; `belay log --all` lists them", id)
}

// Resolve returns the checkpoint at p, which is not the present.
func (l *Log) Resolve(p Point) (Checkpoint, error) {
	switch {
	case p.Name != "":
		if s := l.Named(p.Name); s != nil {
			return s.Before, nil
		}
		return Checkpoint{}, fmt.Errorf("no checkpoint is named %q; `belay log` shows the names", p.Name)
	case !p.Time.IsZero():
		return l.at(p)
	case p.Step == l.retention.nextStep && p.Within == 0 && l.head != nil:
		return *l.head, nil // the step to come begins here
	}
	s, err := l.Step(p.Step)
	switch {
	case err != nil:
		return Checkpoint{}, err
	case p.Within > len(s.Within):
		return Checkpoint{}, fmt.Errorf("there is no checkpoint %s; `belay log` says which steps have some within them", p)
	case p.Within > 0:
		return s.Within[p.Within-1], nil
	}
	return s.Before, nil
}

// at returns the newest tree that was saved by a time.
func (l *Log) at(p Point) (Checkpoint, error) {
	keptSince := l.retention.keptSince
	if p.Time.Before(keptSince) {
		return Checkpoint{}, fmt.Errorf("history is kept only since %s, named checkpoints aside; give a later time or a name", Point{Time: keptSince})
	}
	var found, next *Checkpoint
	var foundAt, nextAt time.Time
	consider := func(saved time.Time, before, after *Checkpoint) {
		switch {
		case !saved.After(p.Time) && !saved.Before(foundAt):
			found, foundAt = after, saved
		case saved.After(p.Time) && (next == nil || saved.Before(nextAt)):
			next, nextAt = before, saved
		}
	}
	for i := range l.Runs {
		consider(l.Runs[i].Start, &l.Runs[i].Tree, &l.Runs[i].Tree)
	}
	for i := range l.Steps {
		consider(l.Steps[i].Time, &l.Steps[i].Before, &l.Steps[i].After)
	}
	switch {
	case next != nil && foundAt.Before(keptSince):
		// The step that made this tree is gone; the next one began from it.
		return *next, nil
	case found != nil:
		return *found, nil
	case next != nil:
		return Checkpoint{}, fmt.Errorf("history begins at %s, after %s; give a later time", Point{Time: nextAt}, p)
	}
	return Checkpoint{}, ErrEmpty
}
