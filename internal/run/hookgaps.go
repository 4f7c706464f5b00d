package run

import (
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/belay-sh/belay/internal/agent"
	"github.com/belay-sh/belay/internal/policy"
)

// warnings holds those that the model can hear only with a call's result.
type warnings struct {
	mu sync.Mutex
	// Owed holds pairs of a call's id and a text.
	Owed [][2]string `json:"owed,omitempty"`
}

const maxOwed = 64

// put takes a reply's context for later, if the call is deaf to it.
func (w *warnings) put(e agent.Event, r *agent.Reply, redact func(string) string) {
	if !e.Call.Deaf || r.Context == "" {
		return
	}
	limit := maxHeld
	if e.Kind == agent.SessionStart {
		limit = maxOwed * maxHeld // a role's text
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.Owed = append(w.Owed[max(0, len(w.Owed)-maxOwed):], [2]string{callID(e), cut(redact(cut(r.Context, 4*limit)), limit)})
	r.Context = ""
}

// take returns what was put for a call that has ended.
func (w *warnings) take(e agent.Event) (text string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if i := slices.IndexFunc(w.Owed, func(owed [2]string) bool { return owed[0] == callID(e) }); i >= 0 {
		text = w.Owed[i][1]
		w.Owed = slices.Delete(w.Owed, i, i+1)
	}
	return text
}

// projectOf returns the folder in which the agent was started. An event's own is that
// of the call, which the model chooses, so if no variable says, the prompt's is kept.
func projectOf(d agent.Dialect, e agent.Event) (string, error) {
	if dir := os.Getenv(d.ProjectVariable); dir != "" {
		return dir, nil
	} else if d.ProjectVariable != "" {
		return e.Dir, nil
	}
	env, err := policy.FromEnvironment()
	if err != nil {
		return "", err
	}
	file := filepath.Join(env.StateDir, "conversations", shortHash(e.Session))
	kept, unknown := os.ReadFile(file)
	switch starts := e.Subagent == "" && (e.Kind == agent.SessionStart || e.Kind == agent.Prompt); {
	case starts && string(kept) != e.Dir:
		pruneSessions(filepath.Dir(file))
		return e.Dir, replaceFile(file, []byte(e.Dir))
	case unknown != nil:
		return e.Dir, nil
	}
	return string(kept), nil
}
