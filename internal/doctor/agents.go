package doctor

import (
	"slices"
	"strings"

	"github.com/belay-sh/belay/internal/setup"
	"github.com/belay-sh/belay/internal/setup/edit"
)

// Past either of these, a model gives each rule too little weight.
const (
	maxRuleLines = 300
	maxRuleBytes = setup.CodexRulesLimit
)

func (e *Exam) installed() []string {
	return slices.DeleteFunc(setup.AgentNames(), func(name string) bool { return !e.Installed(name) })
}

func (e *Exam) rules() {
	agents, files, sound := e.installed(), e.SharedRules(), true
	warn := func(fix, format string, args ...any) {
		sound = false
		e.say(Warn, fix, format, args...)
	}
	for _, agent := range agents {
		var read string
		loaded := e.Loaded(agent)
		for _, name := range loaded {
			text, _ := e.Text(name)
			if read += text + "\n"; !slices.Contains(files, name) {
				files = append(files, name)
			}
		}
		unread := slices.DeleteFunc(e.SharedRules(), func(name string) bool {
			text, _ := e.Text(name)
			return slices.Contains(loaded, name) || coveredBy(text, read) || agent != setup.Claude && agent != setup.Gemini && strings.Contains(read, "Read `"+name+"`")
		})
		own := e.RulesFiles(agent)[0]
		switch {
		case len(unread) > 0 && (agent == setup.Claude || agent == setup.Gemini):
			warn("add the line @"+strings.Repeat("../", strings.Count(own, "/"))+unread[0]+" to "+own, "%s does not read the rules in %s", agent, some(unread))
		case len(unread) > 0:
			warn("move them to "+own+", and leave the line @"+own+" in their place", "%s does not read the rules in %s", agent, some(unread))
		case edit.BlockEnd(read) < 0:
			warn("belay init", "%s reads no rules about belay", agent)
		}
	}
	for _, name := range files {
		text, wide := e.Text(name)
		switch lines := strings.Count(text, "\n"); {
		case wide:
			warn("save it as UTF-8", "%s is in UTF-16, which agents misread", name)
		case len(text) > maxRuleBytes && slices.Contains(agents, setup.Codex) && slices.Contains(e.Loaded(setup.Codex), name):
			warn("keep what every task needs, and link to the rest", "%s has %d KiB, of which codex reads only the first %d", name, len(text)>>10, maxRuleBytes>>10)
		case len(text) > maxRuleBytes || lines > maxRuleLines:
			warn("keep what every task needs, and link to the rest", "%s is bloated, with %d lines and %d KiB in every prompt", name, lines, len(text)>>10)
		}
	}
	if sound && len(agents) == 0 {
		e.say(Skip, "", "no agent that belay knows is on PATH")
	} else if sound {
		e.say(OK, "", "the project's rules reach %s", some(agents))
	}
}

// coveredBy reports whether each line of a rules file is among those that are
// read, leaving aside imports and belay's own block.
func coveredBy(text, read string) bool {
	if end := edit.BlockEnd(text); end >= 0 {
		text = text[:strings.Index(text, edit.Begin)] + text[end:]
	}
	known := map[string]bool{}
	for line := range strings.Lines(read) {
		known[strings.TrimSpace(line)] = true
	}
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '@' && line[0] != '#' && !known[line] {
			return false
		}
	}
	return true
}

func (e *Exam) agents() {
	agents := e.installed()
	if len(agents) == 0 {
		e.say(Skip, "", "no agent that belay knows is on PATH")
	}
	for _, agent := range agents {
		broken := e.BrokenSettings(agent)
		for _, err := range broken {
			e.say(Warn, "correct it, since the agent may go on without it", "%s has broken settings in %v", agent, err)
		}
		weak, flags := e.Weaknesses(agent), ""
		if len(weak) > 0 && (agent == setup.Claude || agent == setup.Codex) {
			flags = " --harden"
		}
		if !e.HasHook(agent) {
			weak, flags = append(weak, "belay's hook is not set"), flags+" --hook"
		}
		fix := "always start it with `belay run`, or change those settings"
		if agent == setup.Codex && e.CodexIgnoresProject() {
			fix = "always start it with `belay run`, or start it here and trust the folder"
		} else if flags != "" {
			fix = "always start it with `belay run`, or run `belay init" + flags + "`, which changes no value that you have set"
		}
		if len(weak) > 0 {
			e.say(Warn, fix, "%s without belay: %s", agent, strings.Join(weak, "; "))
		} else if len(broken) == 0 && (agent == setup.Claude || agent == setup.Codex) {
			e.say(OK, "", "%s has belay's hook and its own sandbox", agent)
		} else if len(broken) == 0 {
			e.say(OK, "", "%s has belay's hook", agent)
		}
	}
}
