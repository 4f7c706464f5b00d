package run

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
	"unicode"

	"github.com/belay-sh/belay/internal/audit"
	"github.com/belay-sh/belay/internal/policy"
	"github.com/belay-sh/belay/internal/tree"
)

const (
	notifyLimit = 10 * time.Second
	// At most notifyBurst things are announced in any notifyWindow, each of them once.
	notifyBurst  = 10
	notifyWindow = 5 * time.Minute

	// notifyFailureFile is where a notifier that outlives its hook leaves word for the next.
	notifyFailureFile = "notify-failure"
)

// A notice is what the user's notify command is told.
type notice struct {
	Event     string `json:"event"` // "held" or "ended"
	Message   string `json:"message"`
	Workspace string `json:"workspace"`
	Run       string `json:"run"`
	Kind      string `json:"kind,omitempty"`
	ID        string `json:"id,omitempty"`
	Subject   string `json:"subject"`
	Rule      string `json:"rule,omitempty"`
	Reason    string `json:"reason,omitempty"`
	Status    *int   `json:"status,omitempty"`
}

func heldNotice(r audit.Record, workspace string, recorder *audit.Recorder) notice {
	n := notice{
		Event: "held", Workspace: workspace, Run: recorder.Run, ID: audit.ID(r.Key), Rule: r.Rule,
		Kind:    cmp.Or(map[audit.Kind]string{audit.Network: "host", audit.Guard: "action"}[r.Kind], string(r.Kind)),
		Subject: cut(recorder.Redact(r.Subject), maxHeld), Reason: cut(recorder.Redact(r.Reason), maxHeld),
	}
	n.Message = fmt.Sprintf("belay held the %s `%s` in %s", n.Kind, cut(n.Subject, 200), filepath.Base(workspace))
	if n.ID != "" {
		n.Message += "; see `belay approve`, id " + n.ID
	}
	return n
}

// A throttle holds what was announced of late.
type throttle []announced

type announced struct {
	What string
	At   time.Time
}

func (t *throttle) admit(r audit.Record) bool {
	what := cmp.Or(r.Key, shortHash(r.Subject))
	*t = slices.DeleteFunc(*t, func(a announced) bool { return time.Since(a.At).Abs() > notifyWindow })
	if len(*t) >= notifyBurst || slices.ContainsFunc(*t, func(a announced) bool { return a.What == what }) {
		return false
	}
	*t = append(*t, announced{what, time.Now()})
	return true
}

// A notifier runs the notify command for a run.
type notifier struct {
	*Workspace
	audit  *audit.Recorder
	failed func(message string)

	mu sync.Mutex
	// Each kind has its own, so that a flood of hosts hides no action.
	recent   map[audit.Kind]*throttle
	over     bool
	pending  sync.WaitGroup
	reported sync.Once
}

func (n *notifier) held(r audit.Record) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.Policy.Notify) == 0 || n.over {
		return
	}
	if n.recent == nil {
		n.recent = map[audit.Kind]*throttle{}
	}
	if n.recent[r.Kind] == nil {
		n.recent[r.Kind] = new(throttle)
	}
	if n.recent[r.Kind].admit(r) {
		n.pending.Go(func() { n.tell(heldNotice(r, n.Path, n.audit)) })
	}
}

// ended announces the run's end, and waits for every notify command.
func (n *notifier) ended(label string, status int) {
	n.mu.Lock()
	n.over = true
	n.mu.Unlock()
	if len(n.Policy.Notify) == 0 {
		return
	}
	label = cut(n.audit.Redact(label), maxHeld)
	n.tell(notice{
		Event: "ended", Workspace: n.Path, Run: n.audit.Run, Subject: label, Status: &status,
		Message: fmt.Sprintf("belay: `%s` ended with status %d in %s", cut(label, 200), status, filepath.Base(n.Path)),
	})
	n.pending.Wait()
}

func (n *notifier) tell(what notice) {
	if err := n.deliver(what, notifyLimit); err != nil {
		n.reported.Do(func() { n.failed(n.audit.Redact(err.Error())) })
	}
}

// deliver runs the notify command, which must owe nothing to what an agent wrote.
func (w *Workspace) deliver(n notice, limit time.Duration) error {
	args := w.Policy.Notify
	search := w.safePath()
	program, err := w.findNotifier(args[0], search)
	if err == nil {
		ctx, cancel := context.WithTimeoutCause(context.Background(), limit, fmt.Errorf("it was stopped after %v", limit))
		defer cancel()
		cmd := exec.CommandContext(ctx, program, args[1:]...)
		cmd.Dir = "/"
		cmd.Env = slices.Concat(os.Environ(), []string{"PWD=/", "PATH=" + strings.Join(search, ":")}, n.variables())
		stdin, _ := json.Marshal(n) // strings always encode
		end := runGroup(ctx, cmd, append(stdin, '\n'))
		if err = end.err; err == nil && end.status != 0 {
			err = fmt.Errorf("exit status %d %s", end.status, cut(oneLine(string(bytes.TrimSpace(end.stderr))), 200))
		}
	}
	if err != nil {
		return fmt.Errorf("the notify command %s failed: %w", quoteWord(args[0]), err)
	}
	return nil
}

// safePath returns the folders on PATH that no agent can write.
func (w *Workspace) safePath() []string {
	search := slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool { return !filepath.IsAbs(dir) || w.exposed(dir) })
	if len(search) == 0 {
		search = []string{"/usr/bin", "/bin"} // an empty PATH means the current folder
	}
	return search
}

// exposed reports whether the way to a file leads through what an agent can write.
func (w *Workspace) exposed(name string) bool {
	writable := append([]string{w.Path}, w.Policy.Write...)
	for ; name != "/"; name = filepath.Dir(name) {
		real := realPath(name)
		if slices.ContainsFunc(writable, func(dir string) bool { return tree.Within(real, realPath(dir)) }) {
			return true
		}
	}
	return false
}

func (w *Workspace) findNotifier(name string, search []string) (string, error) {
	if filepath.IsAbs(name) {
		search = []string{"/"}
	}
	for _, dir := range search {
		file := filepath.Join(dir, name)
		if _, err := exec.LookPath(file); err == nil && w.exposed(file) {
			return "", fmt.Errorf("an agent can write %s; keep it outside the workspace", quoteWord(file))
		} else if err == nil {
			return file, nil
		}
	}
	return "", errors.New("there is no such program outside the workspace; give its full path")
}

func (n notice) variables() (env []string) {
	status := ""
	if n.Status != nil {
		status = strconv.Itoa(*n.Status)
	}
	for _, v := range [][2]string{
		{"EVENT", n.Event}, {"MESSAGE", n.Message}, {"WORKSPACE", n.Workspace}, {"RUN", n.Run}, {"KIND", n.Kind},
		{"ID", n.ID}, {"SUBJECT", n.Subject}, {"RULE", n.Rule}, {"REASON", n.Reason}, {"STATUS", status},
	} {
		env = append(env, "BELAY_"+v[0]+"="+oneLine(v[1]))
	}
	return env
}

// oneLine escapes what is not printable.
func oneLine(text string) string {
	var b strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// NotifyFlag makes `belay hook` the process that calls [Deliver].
const NotifyFlag = "--deliver-notice"

// announce leaves the notify command to another process, since the agent waits
// for this one.
func (h *loneHook) announce(r audit.Record) {
	if len(h.Policy.Notify) == 0 || !h.shared.Notify.admit(r) {
		return
	}
	data, _ := json.Marshal(heldNotice(r, h.Path, h.guard.audit)) // strings always encode
	self, err := os.Executable()
	if err == nil {
		cmd := exec.Command(self, "hook", NotifyFlag)
		cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Setsid: true}
		var stdin io.WriteCloser
		if stdin, err = cmd.StdinPipe(); err == nil {
			defer func() { _ = stdin.Close() }()
			if err = cmd.Start(); err == nil {
				_, err = stdin.Write(data)
			}
		}
	}
	if err != nil {
		h.Notify(fmt.Sprintf("the notify command was not started: %v", err))
	}
}

// Deliver runs the notify command for a notice from a hook on its own. It reads
// the command from the policy, so that it is no way to run any other.
func Deliver(from io.Reader) (err error) {
	var n notice
	if err := json.NewDecoder(io.LimitReader(from, 1<<20)).Decode(&n); err != nil || n.Event != "held" {
		return errors.New(NotifyFlag + " is for belay's own use")
	}
	w := new(Workspace)
	if w.Env, err = policy.FromEnvironment(); err != nil {
		return err
	}
	if w.Path, err = policy.Workspace(w.Env, n.Workspace); err != nil {
		return err
	}
	if w.Policy, err = policy.Load(w.Env, w.Path, policy.Flags{}); err != nil || len(w.Policy.Notify) == 0 {
		return err
	}
	if err = w.deliver(n, notifyLimit); err != nil {
		_ = os.WriteFile(filepath.Join(w.storeDir(), notifyFailureFile), []byte(w.Redactor().Redact(err.Error())), 0o600)
	}
	return err
}
