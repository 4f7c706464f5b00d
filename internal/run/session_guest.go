package run

import (
	"bufio"
	"context"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/belay-sh/belay/internal/agent"
	"github.com/belay-sh/belay/internal/cage"
	"github.com/belay-sh/belay/internal/guard"
	"github.com/belay-sh/belay/internal/history"
	"github.com/belay-sh/belay/internal/spawn"
)

// This file holds what a session offers to programs that live on in its cage: MCP
// servers, and a guest, which is an agent.

// StartGuest starts the agent of [SessionOptions.Guest], with what its profile adds.
func (s *Session) StartGuest(ctx context.Context) (*spawn.Process, error) {
	r, err := s.current()
	if err != nil {
		return nil, err
	}
	c := spawn.Command{Args: s.opts.Guest, Dir: s.w.Env.Dir}
	if r.agent != nil {
		c.Args = r.agent.args
	}
	return s.Start(ctx, c)
}

// PassLog shows the user a program's stderr, line by line, and returns the last line.
func (s *Session) PassLog(name string, log io.ReadCloser) (last string) {
	defer func() { _ = log.Close() }()
	redact := s.w.Redactor().Redact
	for lines, skip := bufio.NewReaderSize(log, 16<<10), false; ; {
		line, more, err := lines.ReadLine()
		if err != nil {
			return last
		}
		// The rest of a long line may start within a credential.
		if text := strings.TrimSpace(string(line)); text != "" && !skip {
			last = cut(redact(text), 4096)
			s.w.Notify(name + ": " + last)
		}
		skip = more
	}
}

// Observe adds a call that nobody was asked about to its conversation's history.
func (s *Session) Observe(t Tool) {
	s.asCaller(t, func(c caller, call guard.Call, conv *guard.Conversation) { c.Allowed(call, conv) })
}

// TellIn is Tell for one of several conversations.
func (s *Session) TellIn(ctx context.Context, conversation string, kind agent.Kind, text string) (agent.Reply, error) {
	return s.tell(ctx, agent.Event{Kind: kind, Session: conversation, Text: text}, nil)
}

// Work begins a step, and until done is called every change is the session's: a guest
// also writes by itself, outside any call.
func (s *Session) Work(label string) (done func(), err error) {
	err = s.served(func(r *warm) error {
		t := r.steps
		t.mu.Lock()
		defer t.mu.Unlock()
		if err := r.act(history.Action{Label: label, Slight: true}); err != nil {
			return err
		}
		t.rest.working++
		done = sync.OnceFunc(func() {
			t.mu.Lock()
			if t.rest.working--; t.rest.working == 0 {
				r.guest().forget("")
			}
			r.awaitRest()
			t.mu.Unlock()
			// An editor may save as soon as it hears that the turn is over.
			r.waitForRest()
		})
		return nil
	})
	return done, err
}

// Settle is for starting a server. The processes that begin before done is called are
// no jobs: while only they are alive, what changes between calls is the user's.
func (s *Session) Settle() (done func()) {
	r, err := s.current()
	if err != nil {
		return func() {}
	}
	var before []cage.ProcessID
	r.serve(func() { before, _ = r.cage.Census() })
	return func() {
		r.serve(func() {
			r.steps.mu.Lock()
			defer r.steps.mu.Unlock()
			rest := &r.steps.rest
			live, _ := r.cage.Census()
			rest.residents = slices.DeleteFunc(live, func(id cage.ProcessID) bool {
				return slices.Contains(before, id) && !slices.Contains(rest.residents, id)
			})
			rest.jobs = slices.DeleteFunc(rest.jobs, func(id cage.ProcessID) bool { return slices.Contains(rest.residents, id) })
			r.awaitRest()
		})
	}
}
