//go:build linux

package agents

import (
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/belay-sh/belay/internal/agenttest"
	"github.com/belay-sh/belay/internal/cage/cagetest"
	"github.com/belay-sh/belay/internal/kernel"
)

// A claudeWindow is a shell in a tmux server of the test's own.
type claudeWindow struct{ *agenttest.Project }

func openClaudeWindow(p *agenttest.Project) claudeWindow {
	if _, err := exec.LookPath("tmux"); err != nil {
		cagetest.Unavailable(p.T, "tmux is not installed")
	}
	w := claudeWindow{p}
	// A history file would be written while the home is being removed.
	w.tmux("new-session", "-d", "-x", "120", "-y", "50", "HISTFILE= bash --norc")
	shell, err := strconv.Atoi(strings.TrimSpace(w.tmux("display-message", "-p", "#{pane_pid}")))
	p.Must(err)
	p.Cleanup(func() {
		// An agent may outlive its terminal.
		for _, process := range kernel.Descendants(shell) {
			process.Signal(syscall.SIGKILL)
		}
		_ = exec.Command("tmux", "-S", p.Home+"/tmux", "kill-server").Run()
	})
	return w
}

func (w claudeWindow) tmux(args ...string) string {
	w.Helper()
	return w.Run(append([]string{"tmux", "-f", "/dev/null", "-S", w.Home + "/tmux"}, args...)...).Stdout
}

func (w claudeWindow) await(text string) {
	w.Helper()
	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(100 * time.Millisecond) {
		if screen := w.tmux("capture-pane", "-p", "-J"); strings.Contains(screen, text) {
			return
		} else if time.Now().After(deadline) {
			w.Fatalf("the screen never showed %q:\n%s", text, screen)
		}
	}
}

// enter waits for the echo, since an Enter that comes with the text counts as pasted.
func (w claudeWindow) enter(text, echo string) {
	w.Helper()
	w.tmux("send-keys", "-l", text)
	w.await(echo)
	w.tmux("send-keys", "Enter")
}

// The terminal interface, with a pipe and the question about a new host.
func TestClaudeTerminal(t *testing.T) {
	onClaudeTiers(t, func(t *testing.T, tier string) {
		p := agenttest.NewProject(t, "claude")
		var fetched sync.Map
		p.Env = append(p.Env, claudeServe(p, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fetched.Store(r.Host, true)
			_, _ = io.WriteString(w, "a page")
		}), "no.example.com", "yes.example.com")...)
		// The user has approved the real key, of which the cage has only a placeholder.
		const key = agenttest.Key
		// Its dialogs ignore keys for a while, with no sign of when that ends, so none is left.
		p.Write("../.claude.json", fmt.Sprintf(`{"hasCompletedOnboarding":true,"hasSeenAutoDefaultNudge":true,"customApiKeyResponses":{"approved":[%q]},
			"projects":{%q:{"hasTrustDialogAccepted":true}}}`, key[len(key)-20:], p.Dir))
		p.Write("../.claude/settings.json", `{"skipWebFetchPreflight":true,"permissions":{"defaultMode":"default","allow":["WebFetch","Write"]}}`)
		p.Write(".agents/guardrails.toml", "[[pipe]]\nname = \"brief\"\ncommand = \".agents/brief\"\n")
		p.Write(".agents/brief", "#!/bin/sh\ncat\necho ', and be brief'\n")
		fetch := func(host string) agenttest.Answer {
			return agenttest.Tool("WebFetch", map[string]any{"url": "https://" + host + "/", "prompt": "read"})
		}
		p.Model.Script(agenttest.Tool("Write", map[string]any{"file_path": p.Dir + "/one", "content": "one\n"}),
			fetch("no.example.com"), fetch("yes.example.com"), agenttest.Say("the turn is over"))

		w := openClaudeWindow(p)
		w.enter("belay run --cage "+tier+" claude; echo status $?", "status $?")
		w.await("for shortcuts")
		w.enter("get to work", "get to work")
		w.await("reach no.example.com")
		w.enter("no", "Enter: no")
		w.await("reach yes.example.com")
		w.enter("yes", "Enter: yes")
		w.await("the turn is over")
		w.enter("/exit", "/exit")
		w.await("status 0")

		wantClaudeResult(p, "no.example.com", "declined")
		_, refused := fetched.Load("no.example.com")
		if _, allowed := fetched.Load("yes.example.com"); refused || !allowed {
			t.Errorf("the declined host was reached: %t, the allowed one: %t", refused, allowed)
		}
		if !p.Model.Last().Has("get to work, and be brief") {
			t.Error("the model never got the pipe's output")
		}
		if log := p.Run("belay", "log").Stdout; !strings.Contains(log, "> get to work") || !strings.Contains(log, "Write one") {
			t.Errorf("the call is no step under its prompt:\n%s", log)
		}
	})
}

// What was typed before the question is no answer, and --unattended asks nothing.
func TestClaudeQuestionNeedsAnAnswer(t *testing.T) {
	p := agenttest.NewProject(t, "claude")
	p.Write("../bin/claude", `#!/bin/sh
echo waiting for go
until test -e go; do sleep 0.05; done
fetch() {
	printf '{"hook_event_name":"PreToolUse","session_id":"s","cwd":"%s","tool_name":"WebFetch","tool_input":{"url":"https://a.test/"}}' "$PWD" | belay hook claude
}
fetch | grep -o 'just declined\|Ask the user'
fetch | grep -q deny && echo "again refused"
`)
	w := openClaudeWindow(p)
	w.enter("belay run ~/bin/claude; echo status $?", "status $?")
	w.await("waiting for go")
	w.enter("yes", "\nyes")
	w.enter("ahead", "yes\nahead")
	p.Write("go", "")
	w.await("reach a.test")
	w.tmux("send-keys", "C-c")
	w.await("just declined\nagain refused")
	w.await("status 0")
	w.enter(`printf "\033[H\033[J"; belay run --unattended ~/bin/claude; echo ended $?`, "ended $?")
	w.await("Ask the user\nagain refused")
	w.await("ended 0")
	if screen := w.tmux("capture-pane", "-p"); strings.Contains(screen, "Type yes") {
		t.Errorf("an unattended run asked:\n%s", screen)
	}
}
