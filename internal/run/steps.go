package run

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/belay-sh/belay/internal/cage"
	"github.com/belay-sh/belay/internal/history"
)

// steps decides where a run's steps begin. An agent's hooks say so if it has any.
// Otherwise each shell command that it starts is one, and so is what follows a
// git command that discards work. Other programs that destroy something get a
// checkpoint within the step, which is enough for the trash.
type steps struct {
	mu       sync.Mutex
	calls    []call // the tool calls that have not been reported as over, oldest first
	newTurn  bool
	prompt   string // of the new turn
	label    string // of the call or shell command in progress, or of the run
	splits   int    // how many steps git has made of it
	shells   []int  // the pids of the latest shell commands
	launches int
	// wrapped is set while the first shell command is still to come from a
	// launcher such as npx, and so will be the agent itself.
	wrapped bool

	rest rest
	// command is the run's, until the first tool call has it recorded.
	command *Command

	major, minor allowance
	// epoch counts the actions, and harmless each program's launches in this one
	// that destroyed nothing.
	epoch    int
	harmless map[string]int
}

// An agent's commands come far slower than these rates, and a build's far faster.
const (
	majorBurst, majorRate = 200, 2 // shell commands, and git's discards
	minorBurst, minorRate = 32, 1  // rm, mv and the like
	maxSplits             = 8
	// After so many harmless launches of sed or the like, it is looked at only now and then.
	maxHarmless, harmlessLull = 32, 50 * time.Millisecond
	maxRemembered             = 256
)

// allowance is a number of checkpoints that refills with time.
type allowance struct {
	left, burst, rate float64
	at                time.Time
}

func (a *allowance) has() bool {
	now := time.Now()
	a.left, a.at = min(a.burst, a.left+now.Sub(a.at).Seconds()*a.rate), now
	return a.left >= 1
}

// spend counts a slow checkpoint as several, and one that found nothing as less.
func (a *allowance) spend(saved bool) {
	cost := min(float64(time.Since(a.at))/float64(20*time.Millisecond), 10)
	if saved {
		cost = max(cost, 1)
	}
	a.left -= max(cost, 0.25)
}

func newSteps(cmd Command) *steps {
	return &steps{
		label:    cmd.Label,
		harmless: map[string]int{},
		command:  &cmd,
		wrapped:  slices.Contains(strings.Fields("npx npm pnpm pnpx yarn bunx"), path.Base(cmd.Args[0])),
		major:    allowance{burst: majorBurst, rate: majorRate},
		minor:    allowance{burst: minorBurst, rate: minorRate},
	}
}

func shells() []string { return strings.Fields("sh bash dash zsh ksh mksh ash fish") }

func isShellProgram(args []string) bool {
	return len(args) > 0 && slices.Contains(shells(), strings.TrimPrefix(path.Base(args[0]), "-"))
}

// shellCommand returns the text of a launch such as `bash -lc TEXT`.
func shellCommand(args []string) (text string, ok bool) {
	if !isShellProgram(args) {
		return "", false
	}
	for i := 1; i < len(args); i++ {
		switch arg := args[i]; {
		case arg == "--rcfile" || arg == "--init-file":
			i++
		case strings.HasPrefix(arg, "--"):
		case len(arg) > 1 && (arg[0] == '-' || arg[0] == '+'):
			ok = ok || strings.Contains(arg, "c")
			i += strings.Count(strings.ToLower(arg), "o")
		default:
			return arg, ok
		}
	}
	return "", false
}

// act has the history begin an action. The caller holds the lock of s.steps.
func (s *supervisor) act(a history.Action) error {
	t := s.steps
	a.Label, a.NewTurn, a.Prompt = s.audit.Redact(a.Label), t.newTurn, t.prompt
	if err := s.history.Act(a); err != nil {
		return err
	}
	t.label, t.newTurn, t.splits, t.minor.left = a.Label, false, 0, max(t.minor.left, maxSplits)
	t.rest.on = false
	t.epoch++
	clear(t.harmless)
	return nil
}

// lull says for how long further launches of the same program could get no checkpoint.
func (t *steps) lull(l cage.Launch, destructive bool) cage.Lull {
	t.mu.Lock()
	defer t.mu.Unlock()
	lull, name := cage.Lull{Epoch: t.epoch}, path.Base(l.Named)
	if !t.minor.has() {
		lull.For = time.Duration((1 - t.minor.left) / minorRate * float64(time.Second))
	} else if !destructive && (len(t.harmless) < maxRemembered || t.harmless[name] > 0) {
		if t.harmless[name]++; t.harmless[name] > maxHarmless {
			lull.For = harmlessLull
		}
	}
	return lull
}

// beforeLaunch takes the checkpoint that a launch calls for, if any. The caller
// must be inside serve.
func (s *supervisor) beforeLaunch(l cage.Launch, destructive bool) (err error) {
	t := s.steps
	t.mu.Lock()
	defer t.mu.Unlock()
	text, isShell := shellCommand(l.Args)
	t.launches++
	if t.rest.on && (destructive || isShellProgram(l.Args) && !isHookCommand(text)) {
		err = s.wake()
	}
	switch {
	case err != nil:
	case t.launches == 1 && len(l.Lineage) == 1:
		// The run's own checkpoint is as good.
	case isShell && t.begins(l, text):
		if t.major.has() {
			err = s.act(history.Action{Label: text, Slight: true})
			t.major.spend(true)
		}
	case destructive:
		err = s.saveBefore(l)
	}
	if err != nil {
		return fmt.Errorf("[guardrail] %s was not started, as the checkpoint before it failed: %w", path.Base(l.Path), err)
	}
	return nil
}

// begins reports whether a shell command is one of the agent's own, rather than a
// part of one or a hook.
func (t *steps) begins(l cage.Launch, text string) bool {
	if wrapped := t.wrapped; wrapped || len(t.calls) > 0 || strings.Contains(text, "belay hook ") {
		t.wrapped = false
		return false
	}
	if len(l.Lineage) == 0 || slices.ContainsFunc(l.Lineage, func(pid int) bool { return slices.Contains(t.shells, pid) }) {
		return false
	}
	if len(l.Lineage) > 1 { // else the run's command has replaced itself, and is still the agent
		t.shells = append(t.shells[max(0, len(t.shells)-maxRemembered):], l.Lineage[0])
	}
	return true
}

func (s *supervisor) saveBefore(l cage.Launch) error {
	t := s.steps
	budget, isGit := &t.minor, strings.HasPrefix(path.Base(l.Path), "git")
	if isGit {
		budget = &t.major
	}
	if !budget.has() {
		return nil
	}
	label := ""
	if isGit && len(t.calls) == 0 && t.splits < maxSplits && len(l.Args) > 0 {
		words := append([]string{path.Base(l.Args[0])}, l.Args[1:]...)
		label = fmt.Sprintf("%.1500s (from %.200s)", t.label, s.audit.Redact(strings.Join(words, " ")))
	}
	saved, err := s.history.Save(label)
	if budget.spend(saved); saved && label != "" {
		t.splits++
	}
	return err
}
