package run

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"

	"github.com/belay-sh/belay/internal/agent"
	"github.com/belay-sh/belay/internal/audit"
	"github.com/belay-sh/belay/internal/cage"
	"github.com/belay-sh/belay/internal/guard"
	"github.com/belay-sh/belay/internal/guard/builtin"
	"github.com/belay-sh/belay/internal/guard/rails"
	"github.com/belay-sh/belay/internal/guard/shell"
)

// guarding joins the guard, which only judges, to what follows from a verdict:
// the audit log, approvals and the user's notify command. A run has one, and so
// has a hook that is on its own.
type guarding struct {
	config guard.Config
	place  guard.Place
	// exec judges launches, which bring their own variables.
	exec  *guard.Guard
	audit *audit.Recorder
	// caged is set in a run, and homeless where there is no workspace.
	caged, homeless bool
	// announce tells the user's notify command of something held. It does not wait.
	announce func(audit.Record)
	// ended tells it of the run's end, and waits.
	ended func(label string, status int)

	passes   passes
	sessions sessions
	large    sync.Mutex // held while a large request is served
}

// openGuard makes the run's guard. It needs s.audit, and the cage only later.
func (s *supervisor) openGuard() {
	files := cageFiles{view: func() ([]string, string) {
		return append(s.cage.TempDirs(), s.workDir(), s.history.SharedGit), s.cage.Root()
	}}
	for _, hidden := range s.Policy.Hide {
		files.hidden = append(files.hidden, hidden, realPath(hidden))
	}
	n := &notifier{Workspace: s.Workspace, audit: s.audit, failed: s.notify}
	place := guard.Place{Workspace: s.workDir(), Home: s.Env.Home, Files: files, Served: s.Policy.GitRemotes}
	for _, granted := range s.Policy.Write {
		place.Lasting = append(place.Lasting, realPath(granted))
	}
	s.guard = &guarding{
		config: s.Policy.Guard, place: place, exec: guard.New(s.Policy.Guard, place), audit: s.audit,
		caged: true, announce: n.held, ended: n.ended, sessions: sessions{dir: s.sessionsDir()},
	}
	s.onClose(func() {
		if err := s.guard.sessions.saveAll(); err != nil {
			s.notify(err.Error())
		}
	})
}

// programs returns the base names whose launch judgeLaunch must see.
func (g *guarding) programs() []string { return g.exec.Programs() }

func (g *guarding) role() guard.Role { return g.exec.Role() }

// A caller is who a call is judged for. The variables are always the caller's own:
// the supervisor's hold credentials, which a verdict could show.
type caller struct {
	*guard.Guard
	ctx shell.Context
}

func (g *guarding) caller(config guard.Config, env []string, dir string) caller {
	place := g.place
	place.Env = func(name string) (string, bool) {
		for _, entry := range env {
			if key, value, _ := strings.Cut(entry, "="); key == name {
				return value, true
			}
		}
		return "", false
	}
	return caller{guard.New(config, place), shell.Context{
		Dir: dir, Home: place.Home, Workspace: place.Workspace, Lasting: place.Lasting, Served: place.Served, Env: place.Env, Files: place.Files,
	}}
}

// judgeLaunch decides on a launch. The text of a refusal is for the process's stderr.
func (g *guarding) judgeLaunch(l cage.Launch) (checkpointDue bool, refusal error) {
	if l.Env == nil {
		l.Env = []string{}
	}
	v := g.exec.JudgeExec(l.Path, l.Args, l.Dir, l.Env, g.sessions.latest())
	if v.Action == guard.Allow && v.Rule == "" {
		return v.Destructive, nil
	}
	a := action{text: launchText(l), dir: l.Dir}
	record, text := g.record("exec", v, a), v.Text()
	if v.Action == guard.Ask {
		ctx := g.caller(g.config, l.Env, l.Dir).ctx
		if g.passes.use(l, v, ctx) {
			record.Verdict, record.Reason = audit.Allow, "part of an approved action"
		} else {
			record, text = g.ask(record, v, a)
		}
		if record.Verdict == audit.Allow {
			g.passes.follow(l, v, ctx)
		}
	}
	if g.add(record); record.Verdict == audit.Deny || record.Verdict == audit.Ask {
		return false, errors.New(printable(text))
	}
	return v.Destructive, nil
}

// printable spells out control characters other than line breaks, since a
// process's stderr is often the user's terminal.
func printable(text string) string {
	var b strings.Builder
	for _, r := range text {
		if r == '\n' || unicode.IsGraphic(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

func launchText(l cage.Launch) string {
	words := []string{path.Base(l.Named)}
	if l.Named == "" {
		words[0] = path.Base(l.Path)
	}
	if len(l.Args) > 0 {
		if as := path.Base(l.Args[0]); as != words[0] {
			words = []string{"exec", "-a", as, words[0]}
		}
		words = append(words, l.Args[1:]...)
	}
	for i, word := range words {
		words[i] = quoteWord(word)
	}
	return strings.Join(words, " ")
}

// A decision is a verdict on a call, with approvals taken into account.
type decision struct {
	record audit.Record
	// text is for the model.
	text string
	// launches are those that an approval of the call covers.
	launches []pass
}

func (d decision) passes() bool {
	return d.record.Verdict == audit.Allow || d.record.Verdict == audit.Warn
}

// judgeCall decides on a tool call, and leaves it to the caller to add the record.
func (g *guarding) judgeCall(e agent.Event, call guard.Call, env []string, conv *guard.Conversation) decision {
	config := g.config
	if e.Call.Lists {
		// All that the built-in rules say of a read is about content.
		config.Rules = map[string]rails.Override{}
		for _, rule := range builtin.Rules() {
			config.Rules[rule.ID] = rails.Override{Action: guard.Allow}
		}
	}
	c := g.caller(config, env, e.Dir)
	v := c.Judge(call, conv)
	if e.Call.Lists && v.Action == guard.Allow {
		v.Rule, v.Message = "", ""
	}
	if !g.caged && v.Action != guard.Deny && widensItself(e.Call.Command, c.ctx) {
		v = guard.Verdict{Rule: "self-approval", Message: "only the user may run `belay approve` or `belay trust`", Safer: "ask the user to run it"}
	}
	a := action{text: describeCall(e.Call, call.Params, g.place.Workspace), dir: e.Dir}
	d := decision{record: g.record("hook", v, a), text: v.Text()}
	if v.Action != guard.Ask {
		return d
	}
	if e.Call.Capability == agent.Shell {
		d.launches = heldLaunches(c, e.Call.Command, conv)
		for _, p := range d.launches {
			if !strings.Contains(a.text, p.text) && !slices.Contains(a.runs, p.text) {
				a.runs = append(a.runs, p.text)
			}
		}
	} else {
		a.text, a.exact = spell(e.Call.Name, call.Params, maxHeld), rails.JSON(call.Params)
	}
	d.record, d.text = g.ask(d.record, v, a)
	return d
}

// widensItself reports whether a command gives an approval or trust. In a cage
// it could not; with none, this is all that stands in its way.
func widensItself(command string, ctx shell.Context) bool {
	commands, _ := shell.Analyse(command, ctx)
	return slices.ContainsFunc(flatten(commands), func(c shell.Command) bool {
		for args := c.Args(); c.Program == "belay" && len(args) > 0; args = args[1:] {
			if word := args[0].Value; len(args) > 1 && (word == "-C" || word == "--workspace") {
				args = args[1:]
			} else if !strings.HasPrefix(word, "-") {
				return word == "trust" || word == "approve" && len(args) > 1
			}
		}
		return false
	})
}

func flatten(commands []shell.Command) (all []shell.Command) {
	for _, c := range commands {
		all = append(append(all, c), flatten(c.Script)...)
	}
	return all
}

func (g *guarding) record(via string, v guard.Verdict, a action) audit.Record {
	r := audit.Record{
		Kind: audit.Guard, Verdict: audit.Verdict(v.Action.String()), Via: via,
		Subject: cut(a.text, 4*maxHeld), Rule: v.Rule, Reason: cut(v.Message, 4*maxHeld), Claim: g.caged,
	}
	if v.Rule == guard.RuleGuard {
		r.Rule = fmt.Sprintf("%s %s", v.Rule, strings.TrimPrefix(v.Source, g.place.Workspace+string(os.PathSeparator)))
	}
	return r
}

func (g *guarding) add(r audit.Record) {
	if g.audit.Add(r); r.Verdict == audit.Ask {
		g.announce(r)
	}
}

// unreadable records that an event was refused for its form.
func (g *guarding) unreadable(err error) {
	g.add(audit.Record{Kind: audit.Guard, Verdict: audit.Deny, Via: "hook", Subject: "an event", Rule: guard.RuleUnreadable, Reason: err.Error(), Claim: g.caged})
}
