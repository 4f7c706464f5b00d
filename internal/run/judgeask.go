package run

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/belay-sh/belay/internal/agent"
	"github.com/belay-sh/belay/internal/audit"
	"github.com/belay-sh/belay/internal/cage"
	"github.com/belay-sh/belay/internal/guard"
	"github.com/belay-sh/belay/internal/guard/rails"
	"github.com/belay-sh/belay/internal/guard/shell"
)

// maxHeld is as much of an action as the audit log keeps, and so the user sees.
const maxHeld = 4096

// An action is what the user is asked about. A plain command is the same one at
// the hook and at exec.
type action struct {
	text, dir string
	// runs holds what it launches that text does not spell out, as from a script.
	runs []string
	// exact holds a tool's arguments, where text is only for reading.
	exact string
}

// ask lets an approved action pass, and holds any other that can be shown whole.
// It completes the record, and returns the text for the model.
func (g *guarding) ask(r audit.Record, v guard.Verdict, a action) (audit.Record, string) {
	whole := a.text
	if a.dir != g.place.Workspace {
		whole = "cd " + quoteWord(a.dir) + "; " + whole
	}
	if len(a.runs) > 0 {
		whole += "  # runs: " + strings.Join(a.runs, "; ")
	}
	var why string
	switch shown := g.audit.Redact(cut(whole, 4*maxHeld)); {
	case g.homeless:
		why = "outside a workspace nothing can be approved; ask the user to do it"
	case max(len(whole), len(shown)) > maxHeld || !utf8.ValidString(whole):
		why = fmt.Sprintf("it cannot be shown whole, in %d bytes of text; split it, so that the part in question stands alone", maxHeld)
	case countSyntax(shown) != countSyntax(whole):
		why = "part of it looks like a credential, and would be hidden from the user; pass that in a variable"
	}
	if why != "" {
		r.Verdict, r.Reason = audit.Deny, "not held, as "+why
		return r, v.Text() + "\nThis needs the user's approval, but " + why + "."
	}
	r.Subject = whole
	r.Key = audit.KeyOf(audit.Guard, append([]string{v.Rule, a.dir, a.text, a.exact}, a.runs...)...)
	if g.audit.Log.Use(r.Key) {
		r.Verdict, r.Reason = audit.Allow, "approved"
		return r, ""
	}
	return r, fmt.Sprintf("%s\nHeld for approval as %s. Ask the user to run `belay approve %[2]s` in their own terminal; "+
		"exactly the same action, in the same folder, then passes once. Meanwhile go on with other work, and do not look for another way to do it.",
		v.Text(), audit.ID(r.Key))
}

// countSyntax counts the characters by which hidden text could do something.
func countSyntax(text string) (n int) {
	for _, c := range []byte(text) {
		if strings.IndexByte(" \t\n$`;&|<>()", c) >= 0 {
			n++
		}
	}
	return n
}

// A pass lets one launch by at exec, because the user approved what it is part of.
type pass struct {
	rule, text string
	// These may hold shell.Unknown, for what only running the command reveals.
	dir, program, args string

	// call is the tool call that it lasts for. If there is none it is for what an
	// approved launch goes on to start, and parent is that launch's process.
	call       string
	background bool // it outlasts the call's result
	parent     int
	expires    time.Time
}

type passes struct {
	mu   sync.Mutex
	list []pass
}

const (
	maxPasses = 1024
	anyShell  = "/shell" // no program's name
	// callPatience allows for the agent's own permission prompt, and for a build
	// that comes first.
	callPatience   = time.Hour
	launchPatience = 10 * time.Minute
)

func newPass(c shell.Command, v guard.Verdict) pass {
	var args []string
	for _, w := range c.Args() {
		switch {
		case w.Glob:
			args = append(args, w.Value[:max(strings.IndexAny(w.Value, "*?["), 0)]+shell.Unknown)
		case w.Value != "" || !w.Unset:
			args = append(args, w.Value)
		}
	}
	return pass{rule: v.Rule + " " + v.Source, text: c.Text(), dir: c.Dir, program: c.Program, args: strings.Join(args, "\x00")}
}

// heldLaunches returns a pass for each part of a command that would be held at exec.
func heldLaunches(c caller, command string, conv *guard.Conversation) (held []pass) {
	commands, _ := shell.Analyse(command, c.ctx)
	for _, command := range flatten(commands) {
		if command.Place != shell.Here || command.Program == "" {
			continue
		}
		argv := make([]string, len(command.Words))
		for i, w := range command.Words {
			argv[i] = w.Value
		}
		if v := c.JudgeExec(argv[0], argv, command.Dir, nil, conv); v.Action == guard.Ask {
			p := newPass(command, v)
			p.dir = c.ctx.Resolve(p.dir)
			held = append(held, p)
		}
	}
	// The agent's shell answers for what it feeds a database client, and each agent
	// wraps the command in text of its own.
	if v := c.JudgeExec("sh", []string{"sh", "-c", command}, c.ctx.Dir, nil, conv); v.Action == guard.Ask && v.Rule != guard.RuleGuard {
		held = append(held, pass{rule: v.Rule + " " + v.Source, dir: shell.Unknown, program: anyShell, args: shell.Unknown})
	}
	return held
}

// readings returns a launch under each name that it goes by. With onward it adds
// them as the program would hand them on.
func readings(l cage.Launch, v guard.Verdict, ctx shell.Context, onward bool) (all []pass) {
	commands, _ := shell.Launch(l.Path, l.Args, ctx)
	for _, c := range commands {
		if c.Place != shell.Here {
			continue
		}
		if all = append(all, newPass(c, v)); onward && c.Program == "git" {
			// For an alias git starts itself again, with its own options already applied.
			c.Dir, c.Words = ctx.Resolve(shell.GitDir(c)), slices.Concat(c.Words[:1], shell.Leading(c.Args(), shell.GitValued).Operands)
			all = append(all, newPass(c, v))
		}
	}
	return all
}

// grant adds the passes of an approved call.
func (p *passes) grant(call string, background bool, list []pass) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, one := range list {
		one.call, one.background, one.expires = call, background, time.Now().Add(callPatience)
		p.list = append(p.list[max(0, len(p.list)-maxPasses):], one)
	}
}

// revoke drops what a call has not used, or with none what any has not.
func (p *passes) revoke(call string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.list = slices.DeleteFunc(p.list, func(one pass) bool {
		return one.call != "" && !one.background && (call == "" || one.call == call)
	})
}

// follow lets an approved launch hand its very arguments on to another program,
// as a shim, an interpreter's first line or a git alias does.
func (p *passes) follow(l cage.Launch, v guard.Verdict, ctx shell.Context) {
	if len(l.Lineage) == 0 {
		return
	}
	list := readings(l, v, ctx, true)
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, one := range list {
		one.parent, one.expires = l.Lineage[0], time.Now().Add(launchPatience)
		p.list = append(p.list[max(0, len(p.list)-maxPasses):], one)
	}
}

// use reports whether there was a pass for a launch, which is then spent.
func (p *passes) use(l cage.Launch, v guard.Verdict, ctx shell.Context) bool {
	list := readings(l, v, ctx, false)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.list = slices.DeleteFunc(p.list, func(one pass) bool { return time.Now().After(one.expires) })
	// The newest first, so that a shim does not spend the pass of a later command.
	for i, one := range slices.Backward(p.list) {
		if !slices.ContainsFunc(list, func(now pass) bool { return one.covers(now, l.Lineage) }) {
			continue
		}
		if one.call != "" {
			p.list = slices.Delete(p.list, i, i+1)
		} else {
			p.list = slices.DeleteFunc(p.list, func(other pass) bool { return other.parent == one.parent })
		}
		return true
	}
	return false
}

func (p pass) covers(launch pass, lineage []int) bool {
	if p.call == "" {
		return p.rule == launch.rule && p.dir == launch.dir && p.args == launch.args && slices.Contains(lineage, p.parent)
	}
	same := p.program == launch.program || p.program == anyShell && slices.Contains(shells(), launch.program)
	return p.rule == launch.rule && same && fits(p.dir, launch.dir) && fits(p.args, launch.args)
}

// fits reports whether text is pattern, with anything for each unknown part.
func fits(pattern, text string) bool {
	// The analysis puts a 0 before what it knows to be a number or a plain name.
	parts := strings.Split(strings.ReplaceAll(pattern, "0"+shell.Unknown, shell.Unknown), shell.Unknown)
	text, ok := strings.CutPrefix(text, parts[0])
	if len(parts) == 1 {
		return ok && text == ""
	}
	for i := 1; ok && i < len(parts)-1; i++ {
		_, text, ok = strings.Cut(text, parts[i])
	}
	return ok && strings.HasSuffix(text, parts[len(parts)-1])
}

// describeCall names a call for the log, without a file's content.
func describeCall(c agent.Call, params map[string]any, workspace string) string {
	switch {
	case c.Capability == agent.Shell:
		return strings.TrimSpace(c.Command)
	case len(c.Paths) > 0:
		return c.Name + " " + quoteWord(strings.TrimPrefix(c.Paths[len(c.Paths)-1], workspace+"/"))
	}
	return spell(c.Name, params, maxHeld)
}

// spell writes a call as NAME KEY=VALUE..., in which a credential shows by its key.
// It stops soon after limit bytes.
func spell(name string, params map[string]any, limit int) string {
	text := quoteWord(name)
	var add func(key string, value any)
	add = func(key string, value any) {
		members, _ := value.(map[string]any)
		switch s, isText := value.(string); {
		case len(text) > limit:
		case len(members) > 0:
			for _, member := range slices.Sorted(maps.Keys(members)) {
				add(strings.TrimPrefix(key+"."+cut(member, 2*limit), "."), members[member])
			}
		case isText:
			text += " " + quoteWord(key) + "=" + quoteWord(cut(s, 2*limit))
		default:
			text += " " + quoteWord(key) + "=" + cut(rails.JSON(value), 2*limit)
		}
	}
	if len(params) > 0 {
		add("", params)
	}
	return text
}

func quoteWord(word string) string {
	plain := func(r rune) bool {
		return r|0x20 >= 'a' && r|0x20 <= 'z' || r >= '0' && r <= '9' || strings.ContainsRune("_-+=.,:/@%", r)
	}
	switch {
	case word != "" && !strings.ContainsFunc(word, func(r rune) bool { return !plain(r) }):
		return word
	case !utf8.ValidString(word):
		return "$" + strconv.Quote(word)
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

func cut(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}

// realPath resolves the symlinks in as much of an absolute path as exists.
func realPath(name string) string {
	if real, err := filepath.EvalSymlinks(name); err == nil || name == filepath.Dir(name) {
		return real
	}
	return filepath.Join(realPath(filepath.Dir(name)), filepath.Base(name))
}
