package run

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/belay-sh/belay/internal/agent"
	"github.com/belay-sh/belay/internal/audit"
	"github.com/belay-sh/belay/internal/guard"
	"github.com/belay-sh/belay/internal/guard/shell"
	"github.com/belay-sh/belay/internal/history"
	"github.com/belay-sh/belay/internal/policy"
	"github.com/belay-sh/belay/internal/store"
)

// nowhere stands for the workspace where there is none. Since nothing could be
// undone, every path is then judged as outside it.
const nowhere = "/nonexistent"

// A loneHook is a hook with no run. It does the supervisor's part itself.
type loneHook struct {
	*Workspace
	guard *guarding
	// dir holds the audit log, the conversations and the shared state.
	dir     string
	session string
	// place is that of the event's call, and prompt its text if it is a prompt.
	place   func() *history.Place
	prompt  string
	shared  sharedState
	notices []string
}

// sharedState is what the hooks in one workspace know of each other.
type sharedState struct {
	Calls   []openCall `json:"calls,omitempty"`
	NewTurn bool       `json:"new_turn,omitempty"`
	Prompt  string     `json:"prompt,omitempty"`
	Notify  throttle   `json:"notify,omitzero"`
}

type openCall struct {
	Session, ID string
	Since       time.Time
}

const (
	maxOpenCalls = 256
	// callAbandoned is when a call is taken to be that of an agent that died.
	callAbandoned = 20 * time.Minute
)

// hookAlone answers an event with no run.
func hookAlone(d agent.Dialect, e agent.Event, scriptsStart func()) (agent.Reply, error) {
	if e.Kind == agent.Other {
		return agent.Reply{}, nil
	}
	project, err := projectOf(d, e)
	if err != nil {
		return agent.Reply{}, err
	}
	h, err := newLoneHook(project)
	if err != nil {
		return agent.Reply{}, err
	}
	h.session, h.prompt, h.place = shortHash(e.Session), e.Text, func() *history.Place { return placeOf(d.Name, h.transcripts(d.Name, h.Path, nil), e) }
	var r response
	err = h.locked(func() error {
		s, err := loadSession(sessionFile(filepath.Join(h.dir, "sessions"), e.Session))
		if err != nil {
			h.notices = append(h.notices, err.Error())
		}
		if r, err = h.guard.respond(e, os.Environ(), s, h); err != nil {
			return err
		}
		if failure, err := os.ReadFile(filepath.Join(h.dir, notifyFailureFile)); err == nil {
			h.notices = append(h.notices, string(failure))
			_ = os.Remove(filepath.Join(h.dir, notifyFailureFile))
		}
		for _, notice := range h.notices {
			r.Reply.Notice = paragraphs(r.Reply.Notice, s.once("belay: "+notice))
		}
		return s.save()
	})
	if err != nil || len(r.Jobs) == 0 {
		return r.Reply, err
	}
	scriptsStart()
	reply, report := runJobs(r, h.dir)
	return reply, h.locked(func() error { return h.guard.jobsEnded(report, h) })
}

func newLoneHook(dir string) (*loneHook, error) {
	env, err := policy.FromEnvironment()
	if err != nil {
		return nil, err
	}
	env.Dir = filepath.Clean(dir)
	h := &loneHook{Workspace: &Workspace{Env: env}}
	h.Notify = func(message string) { h.notices = append(h.notices, message) }
	var refusal error
	if h.Path, refusal = policy.Workspace(env, ""); refusal != nil {
		// Not among the workspaces, where it would pass for the history of those below.
		h.Path, h.dir = nowhere, filepath.Join(env.StateDir, "elsewhere")
		cause, _, _ := strings.Cut(refusal.Error(), "; ")
		h.Notify("calls are judged, but there is no undo here: " + cause + "; start the agent in a project")
		if h.Policy, err = policy.LoadUser(env, nowhere); err == nil {
			err = os.MkdirAll(h.dir, 0o700)
		}
	} else if h.Policy, err = policy.Load(env, h.Path, policy.Flags{}); err == nil {
		h.dir, err = h.storeDir(), h.ensureStore()
	}
	if err != nil {
		return nil, err
	}
	if skipped := h.Policy.Untrusted; len(skipped) > 0 {
		h.Notify(fmt.Sprintf("%d of the project's settings wait for `belay trust`, such as %s", len(skipped), skipped[0]))
	}
	h.guard = &guarding{
		config: h.Policy.Guard, place: guard.Place{Workspace: h.Path, Home: env.Home, Files: shell.Disk{}},
		audit:    &audit.Recorder{Log: audit.Log{Dir: h.dir}, Redact: h.Redactor().Redact},
		homeless: refusal != nil, announce: h.announce,
	}
	return h, nil
}

func (w *Workspace) ensureStore() error {
	if store.Exists(w.Env.StateDir, w.Path) {
		return nil
	}
	if err := w.mustExist(); err != nil {
		return fmt.Errorf("%q: %w", w.Path, err)
	}
	s, err := store.Create(w.Env.StateDir, w.Path)
	if err != nil {
		return err
	}
	return s.Close()
}

// locked does work with the shared state, while other hooks wait. It fails too if
// a decision could not be recorded.
func (h *loneHook) locked(work func() error) error {
	f, err := os.OpenFile(filepath.Join(h.dir, "hooks"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return fmt.Errorf("open the hooks' state: %w", err)
	}
	defer func() { _ = f.Close() }()
	for err = syscall.EINTR; errors.Is(err, syscall.EINTR); {
		err = syscall.Flock(int(f.Fd()), syscall.LOCK_EX)
	}
	if err != nil {
		return fmt.Errorf("lock the hooks' state: %w", err)
	}
	// Damage costs only the boundary of a step.
	if h.shared = (sharedState{}); json.NewDecoder(f).Decode(&h.shared) != nil {
		h.shared = sharedState{}
	}
	h.shared.Calls = slices.DeleteFunc(h.shared.Calls, func(c openCall) bool { return time.Since(c.Since) > callAbandoned })
	if err := work(); err != nil {
		return err
	}
	data, err := json.Marshal(h.shared)
	if err == nil {
		_, err = f.WriteAt(data, 0) // what is left of a longer one is never read
	}
	_, unrecorded := h.guard.audit.Finish()
	return cmp.Or(unrecorded, err)
}

func (h *loneHook) beginTurn() {
	h.shared.NewTurn, h.shared.Prompt = true, keptPrompt(h.prompt, h.guard.audit.Redact)
}

func (h *loneHook) beginCall(id, label string) error {
	err := h.withHistory(func(past *history.History) error {
		return past.Act(history.Action{
			Label: h.guard.audit.Redact(label), NewTurn: h.shared.NewTurn, Prompt: h.shared.Prompt,
			Place: h.place(), Parallel: len(h.shared.Calls) > 0,
		})
	})
	if calls := h.shared.Calls; err == nil {
		h.shared.Calls = append(calls[max(0, len(calls)-maxOpenCalls):], openCall{h.session, shortHash(id), time.Now()})
		h.shared.NewTurn, h.shared.Prompt = false, ""
	}
	return err
}

func (h *loneHook) endCall(id string) error {
	before, hash := len(h.shared.Calls), shortHash(id)
	ends := func(c openCall) bool { return c.Session == h.session && (id == "" || c.ID == hash) }
	if i := slices.IndexFunc(h.shared.Calls, ends); i >= 0 && id != "" {
		// Calls with no id of their own share one, and end one by one.
		h.shared.Calls = slices.Delete(h.shared.Calls, i, i+1)
	} else {
		h.shared.Calls = slices.DeleteFunc(h.shared.Calls, ends)
	}
	if before == 0 || len(h.shared.Calls) > 0 {
		return nil
	}
	return h.withHistory((*history.History).EndAct)
}

func (h *loneHook) withHistory(use func(*history.History) error) error {
	if h.guard.homeless {
		return nil
	}
	past, err := h.Open()
	if err != nil {
		return err
	}
	return errors.Join(use(past), past.Close())
}
