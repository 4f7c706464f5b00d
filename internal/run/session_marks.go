package run

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/belay-sh/belay/internal/audit"
	"github.com/belay-sh/belay/internal/chat"
	"github.com/belay-sh/belay/internal/history"
	"github.com/belay-sh/belay/internal/merge"
	"github.com/belay-sh/belay/internal/tree"
)

// The limits on a conversation, and on the paths that one reply lists.
const (
	MaxMessages     = 100_000
	MaxConversation = 48 << 20
	maxListed       = 1000
)

// The checkpoints that every session has.
const markStart, markLatest = "start", "latest"

// ErrStale means that an [Update] builds on messages that have been replaced.
var ErrStale = errors.New("the messages have changed since that revision; send them all")

// A Mark is one of a session's checkpoints.
type Mark struct {
	// ID is the number of its step, which names it as well as Name does.
	ID   int       `json:"id"`
	Name string    `json:"name"`
	Time time.Time `json:"time"`
	Auto bool      `json:"auto"`
}

func markOf(s *history.Session, m history.Mark) Mark {
	if m.Step == s.Start {
		m.Name = markStart
	}
	return Mark{m.Step, m.Name, m.Time, m.Auto}
}

func (m Mark) String() string { return cmp.Or(m.Name, strconv.Itoa(m.ID)) }

// Changes lists files, relative to the workspace. It leaves out folders, git's own
// files and hidden ones.
type Changes struct {
	Added    []string `json:"added"`
	Modified []string `json:"modified"`
	Deleted  []string `json:"deleted"`
	// More counts those past the first thousand.
	More int `json:"more"`
}

func noChanges() Changes {
	return Changes{Added: []string{}, Modified: []string{}, Deleted: []string{}}
}

func (s *Session) note(c *Changes, path string, from, to tree.Kind) {
	isFile := func(k tree.Kind) bool { return k != tree.Absent && k != tree.Dir }
	switch was, is := isFile(from), isFile(to); {
	case !was && !is || tree.InGit(path) || s.Hidden(path):
	case len(c.Added)+len(c.Modified)+len(c.Deleted) >= maxListed:
		c.More++
	case was && is:
		c.Modified = append(c.Modified, path)
	case is:
		c.Added = append(c.Added, path)
	default:
		c.Deleted = append(c.Deleted, path)
	}
}

// An Update replaces the session's messages. A client that knows their Revision can
// keep the first Keep of them, and send only the rest.
type Update struct {
	Messages []json.RawMessage `json:"messages"`
	Keep     int               `json:"keep"`
	Revision int               `json:"revision"`
}

func (s *Session) updated(u *Update) (*history.Messages, error) {
	switch {
	case u.Keep > 0 && u.Revision != s.revision:
		return nil, ErrStale
	case u.Keep < 0 || u.Keep > len(s.messages.List):
		return nil, usagef("keep is %d, and the session has %d messages", u.Keep, len(s.messages.List))
	}
	list, size := slices.Concat(s.messages.List[:u.Keep], u.Messages), 0
	for i, message := range list {
		if size += len(message); i >= u.Keep && (!bytes.HasPrefix(message, []byte("{")) || !utf8.Valid(message)) {
			return nil, usagef("message %d is not a JSON object in UTF-8", i)
		}
	}
	if len(list) > MaxMessages || size > MaxConversation {
		return nil, usagef("a session holds at most %d messages, of %d MiB in all; summarise the older ones", MaxMessages, MaxConversation>>20)
	}
	return s.messages.With(list), nil
}

func (s *Session) adopt(m *history.Messages) {
	if m != nil {
		s.messages = m
		s.revision++
	}
}

// Remember stores the messages durably, for the checkpoints to come.
func (s *Session) Remember(u Update) (revision int, err error) {
	err = s.served(func(r *warm) error {
		m, err := s.updated(&u)
		if err == nil {
			err = r.history.Remember(s.opts.Name, m)
		}
		if err == nil {
			s.adopt(m)
		}
		revision = s.revision
		return err
	})
	return revision, err
}

// Messages returns the conversation, made valid for strict providers.
func (s *Session) Messages() []json.RawMessage {
	s.mu.Lock()
	defer s.mu.Unlock()
	return chat.Repair(s.messages.List)
}

// Checkpoint saves the files and the messages, which u may first replace. It takes
// the name, if there is one, from any checkpoint before it.
func (s *Session) Checkpoint(name string, u *Update) (mark Mark, revision int, err error) {
	if name == markStart || name == markLatest {
		return mark, 0, usagef("%q always stands for one of the session's checkpoints; choose another name", name)
	} else if name != "" {
		if err := s.w.checkName("checkpoint", name); err != nil {
			return mark, 0, err
		}
	}
	err = s.served(func(r *warm) (err error) {
		m := history.Marking{Name: name}
		if u != nil {
			if m.Messages, err = s.updated(u); err != nil {
				return err
			}
		}
		mark, err = s.mark(r, m)
		revision = s.revision
		return err
	})
	return mark, revision, err
}

func (s *Session) mark(r *warm, m history.Marking) (Mark, error) {
	m.KeepLast = s.settings.KeepLast
	for _, c := range s.calls {
		m.Spare = append(m.Spare, c.back.ID)
	}
	saved, err := r.history.Mark(s.opts.Name, m)
	if err != nil {
		return Mark{}, err
	}
	s.adopt(m.Messages)
	return Mark{saved.Step, saved.Name, saved.Time, saved.Auto}, nil
}

// find returns the checkpoint with a name or number.
func (s *Session) find(h *history.History, name string) (mark Mark, err error) {
	err = h.Session(s.opts.Name, func(saved *history.Session) {
		step, _ := strconv.Atoi(name)
		if name == markStart {
			step = saved.Start
		} else if name == "" || name == markLatest {
			step = saved.Latest
		} else if i := slices.IndexFunc(saved.Marks, func(m history.Mark) bool { return m.Name == name }); i >= 0 {
			step = saved.Marks[i].Step
		}
		if m := saved.Mark(step); m != nil {
			mark = markOf(saved, *m)
		}
	})
	if err == nil && mark.ID == 0 {
		err = NoCheckpointError(name)
	}
	return mark, err
}

// A NoCheckpointError is the name or number of a checkpoint that a session lacks.
type NoCheckpointError string

func (e NoCheckpointError) Error() string {
	return fmt.Sprintf("the session has no checkpoint %.120q; its status lists those that it has", string(e))
}

// A ConflictError says that nothing was changed, since others have changed Paths.
type ConflictError struct{ Paths []string }

func (e *ConflictError) Error() string {
	return fmt.Sprintf("nothing was changed, as someone else has also changed %s; `belay log` shows the steps", someOf(e.Paths))
}

// RolledBack is what a rollback did.
type RolledBack struct {
	Checkpoint Mark `json:"checkpoint"`
	// Step is the one that `belay undo` takes to bring the work back.
	Step int `json:"step"`
	Changes
	// Kept says of each path that was left as it is why.
	Kept []string `json:"kept"`
	// Messages is the conversation to go on with, unless only files went back.
	Messages []json.RawMessage `json:"messages,omitzero"`
	Revision int               `json:"revision,omitzero"`
	// Text tells a model what happened.
	Text string `json:"text"`
}

// Rollback takes files and messages back to a checkpoint, or with no name to the
// latest. A note is added to the messages. It ends a halt.
func (s *Session) Rollback(to, note string) (back *RolledBack, err error) {
	err = s.served(func(r *warm) error {
		back, err = s.returnTo(r, to, note)
		return err
	})
	return back, err
}

// Discard is a rollback to where the session began or last committed.
func (s *Session) Discard() (*RolledBack, error) { return s.Rollback(markStart, "") }

func (s *Session) returnTo(r *warm, name, note string) (*RolledBack, error) {
	mark, err := s.find(r.history, name)
	if err != nil {
		return nil, err
	}
	then, err := r.history.Recall(s.opts.Name, mark.ID, s.messages)
	if err != nil {
		return nil, err
	}
	return s.rollBack(r.history, mark, then.With(chat.WithNote(chat.Repair(then.List), note)))
}

// rollBack leaves the messages as they are if m is nil.
func (s *Session) rollBack(h *history.History, to Mark, m *history.Messages) (*RolledBack, error) {
	result, err := h.RollBack(s.opts.Name, history.Return{Step: to.ID, Messages: m})
	if result.Step.ID != 0 {
		s.adopt(m)
		s.halt = nil
		// A call that fails from now on must not bring back what has just gone.
		for _, c := range s.calls {
			if to.ID < c.back.ID {
				c.back = to
			}
		}
		if _, err := s.w.Audit().Append(audit.Record{
			Run: s.warm.id.String(), Kind: audit.Undo, Verdict: audit.Allow, Subject: result.Step.Label, Reason: fmt.Sprintf("step %d", result.Step.ID),
			Checkpoint: cmp.Or(to.Name, strconv.Itoa(to.ID)),
		}); err != nil {
			s.warm.notify(err.Error())
		}
	}
	changes, err := s.changesOf(result, err)
	if err != nil {
		return nil, err
	}
	back := &RolledBack{Checkpoint: to, Step: result.Step.ID, Changes: changes, Kept: s.explained(result.Kept)}
	if back.Text = back.describe(); result.Step.After.Stale && !s.isStart(h, to) {
		back.Text += ` Dependency and build folders, such as node_modules, may not be as they were: only the checkpoint "start" holds them.`
	}
	if m != nil {
		back.Messages, back.Revision = append([]json.RawMessage{}, m.List...), s.revision
	}
	return back, nil
}

func (s *Session) isStart(h *history.History, m Mark) bool {
	start, err := s.find(h, markStart)
	return err == nil && start.ID == m.ID
}

// changesOf turns a result that is not a whole success into an error.
func (s *Session) changesOf(result history.Result, err error) (Changes, error) {
	c := noChanges()
	switch {
	case err != nil:
		return c, err
	case result.Blocked:
		conflict := new(ConflictError)
		for _, n := range result.Conflicts[:min(len(result.Conflicts), maxListed)] {
			conflict.Paths = append(conflict.Paths, s.shown(n.Path))
		}
		return c, conflict
	case len(result.Failed) > 0:
		return c, fmt.Errorf("step %d could not write %s; mend that, and try again", result.Step.ID, someOf(s.explained(result.Failed)))
	}
	for _, e := range result.Edits {
		s.note(&c, e.Path, e.From, e.To)
	}
	return c, nil
}

func (s *Session) shown(path string) string {
	if s.Hidden(path) {
		return "a hidden file"
	}
	return path
}

func (s *Session) explained(notes []merge.Note) []string {
	list := []string{}
	for _, n := range notes[:min(len(notes), maxListed)] {
		list = append(list, s.shown(n.Path)+": "+n.Reason)
	}
	return list
}

func (b *RolledBack) describe() string {
	var parts []string
	for _, part := range []struct {
		verb  string
		paths []string
	}{{"Restored", slices.Concat(b.Modified, b.Added)}, {"Removed", b.Deleted}, {"Left as they are", b.Kept}} {
		if len(part.paths) > 0 {
			parts = append(parts, part.verb+": "+someOf(part.paths)+".")
		}
	}
	if b.More > 0 {
		parts = append(parts, fmt.Sprintf("So went %d more files.", b.More))
	} else if len(parts) == 0 {
		parts = []string{"No file had changed."}
	}
	return fmt.Sprintf("[belay] The workspace is back at checkpoint %s. %s", b.Checkpoint, strings.Join(parts, " "))
}

// someOf quotes the first few names.
func someOf(names []string) string {
	const most = 20
	var quoted []string
	for _, name := range names[:min(len(names), most)] {
		quoted = append(quoted, strconv.Quote(name))
	}
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(quoted, ", "), len(names)-most)
	}
	return strings.Join(quoted, ", ")
}

// Commit keeps the work so far, whatever becomes of the rest: it puts a stage's files
// in the workspace, and moves the session's start to now. It returns what it kept.
func (s *Session) Commit() (c Changes, err error) {
	err = s.locked(func(r *warm) error {
		if s.halt != nil {
			return ErrHalted
		}
		if s.w.Stage != "" {
			c, err = s.commitStage()
		} else {
			err = r.do(func() error {
				c, err = s.changes(r)
				return err
			})
		}
		if err != nil {
			return err
		}
		return r.do(func() error {
			start, err := s.mark(r, history.Marking{Start: true})
			if err != nil {
				return err
			}
			// A call that fails from now on must not take back what has just been kept.
			for _, call := range s.calls {
				call.back = start
			}
			return nil
		})
	})
	return c, err
}

// changes returns what the session has done since its start.
func (s *Session) changes(r *warm) (Changes, error) {
	c := noChanges()
	_, err := r.history.Sync()
	if err == nil {
		err = r.history.SessionChanges(s.opts.Name, func(change tree.Change) error {
			s.note(&c, change.Path, change.From.Kind, change.To.Kind)
			return nil
		})
	}
	return c, err
}
