package setup

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-sh/belay/internal/gitfile"
	"github.com/belay-sh/belay/internal/setup/edit"
)

// The agents.
const (
	Claude   = "claude"
	Codex    = "codex"
	Gemini   = "gemini"
	Opencode = "opencode"
)

// AgentNames lists the agents, by the names of their programs.
func AgentNames() []string { return []string{Claude, Codex, Gemini, Opencode} }

const (
	agentsFile   = "AGENTS.md"
	overrideFile = "AGENTS.override.md"
	claudeFile   = "CLAUDE.md"
	claudeInner  = ".claude/CLAUDE.md"
	claudeLocal  = "CLAUDE.local.md"
	geminiFile   = "GEMINI.md"
)

// CodexRulesLimit is how many bytes of its rules Codex reads by default.
const CodexRulesLimit = 32 << 10

// SharedRules lists the rules files that a project has for all who work on it.
func (p *Project) SharedRules() []string {
	return p.existing(agentsFile, claudeFile, claudeInner, geminiFile)
}

// Agents lists those that are installed, or that the project has files for.
func (p *Project) Agents() []string {
	signs := map[string][]string{
		Claude: {claudeFile, ".claude"}, Codex: {".codex", overrideFile}, Gemini: {geminiFile, ".gemini"}, Opencode: {"opencode.json", "opencode.jsonc", ".opencode"},
	}
	return slices.DeleteFunc(AgentNames(), func(name string) bool { return !p.Installed(name) && len(p.existing(signs[name]...)) == 0 })
}

func (p *Project) has(name string) bool {
	_, err := os.Stat(filepath.Join(p.Root, name))
	return err == nil
}

func (p *Project) existing(names ...string) []string {
	return slices.DeleteFunc(names, func(name string) bool { return !p.has(name) })
}

// Text returns a file of the project as UTF-8, or "". wide is set if it is saved as UTF-16.
func (p *Project) Text(name string) (text string, wide bool) {
	data, _ := gitfile.ReadFile(filepath.Join(p.Root, name), 16*maxFile)
	mark, text := decode(data)
	return text, byteOrder(mark) != nil
}

// claudeAbove reports a CLAUDE.md above the project, which keeps Claude Code from AGENTS.md.
func (p *Project) claudeAbove() bool {
	for dir := filepath.Dir(p.Root); dir != "/"; dir = filepath.Dir(dir) {
		for _, name := range []string{claudeFile, claudeLocal, claudeInner} {
			path := filepath.Join(dir, name)
			if _, err := os.Stat(path); err == nil && path != filepath.Join(p.agentHome(Claude), claudeFile) {
				return true
			}
		}
	}
	return false
}

// RulesFiles returns the files at the top of the project that an agent loads by
// itself. The first is the one to write rules in, and need not exist.
func (p *Project) RulesFiles(agent string) []string {
	switch agent {
	case Claude:
		// A new CLAUDE.md would silence every AGENTS.md, also those of other folders.
		if own := p.existing(claudeFile, claudeInner); len(own) > 0 {
			return append(own, claudeLocal)
		} else if p.has(claudeLocal) || p.claudeAbove() {
			return []string{claudeFile, claudeLocal}
		}
	case Codex:
		if text, _ := p.Text(overrideFile); strings.TrimSpace(text) != "" {
			return []string{overrideFile}
		}
	case Gemini:
		return p.geminiFiles()
	case Opencode:
		if !p.has(agentsFile) && p.has(claudeFile) {
			return []string{claudeFile}
		}
	}
	return []string{agentsFile}
}

func (p *Project) geminiFiles() (names []string) {
	setting := p.Settings(Gemini).Get("context", "fileName")
	list, ok := setting.([]any)
	if !ok {
		list = []any{setting}
	}
	for _, value := range list {
		if name, _ := value.(string); filepath.IsLocal(name) && filepath.Ext(name) == ".md" && !strings.HasPrefix(filepath.Clean(name), ".git/") {
			names = append(names, filepath.Clean(name))
		}
	}
	if len(names) == 0 {
		return []string{geminiFile}
	}
	if present := p.existing(slices.Clone(names)...); len(present) > 0 {
		return present
	}
	return names
}

// Loaded returns the project's files that reach an agent's model: its
// [Project.RulesFiles] that exist, and what they import.
func (p *Project) Loaded(agent string) []string {
	names := p.existing(p.RulesFiles(agent)...)
	for i := 0; (agent == Claude || agent == Gemini) && i < min(len(names), 32); i++ {
		text, _ := p.Text(names[i])
		for _, name := range imports(text) {
			if name = filepath.Join(filepath.Dir(names[i]), name); len(names) < 64 && filepath.IsLocal(name) && p.has(name) && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}

// imports returns the relative paths that Markdown names as @PATH, outside code.
func imports(text string) (names []string) {
	for i, prose := range strings.Split(strings.ReplaceAll(text, "```", "`"), "`") {
		for word := range strings.FieldsSeq(prose) {
			if name, ok := strings.CutPrefix(word, "@"); ok && i%2 == 0 && strings.HasSuffix(name, ".md") && !filepath.IsAbs(name) && len(names) < 256 {
				names = append(names, name)
			}
		}
	}
	return names
}

func (p *Plan) addRules(agents []string, found []ecosystem) {
	block := "\n## Working safely\n\n" +
		"- Run `belay checkpoint NAME` before a bulk delete, a migration or a sweeping rewrite.\n" +
		"- If belay refuses or holds a command, file or host, do not look for a way round it. Tell the user what you need and why, with the id if there is one.\n" +
		"- Unless the user asks, do not discard uncommitted work (`git reset --hard`, `git clean`, `git checkout .`), force-push or publish.\n" +
		"- Do not read credentials, or edit `.agents/`, git hooks or your own settings.\n"
	if commands := p.testCommands(found); len(commands) > 0 {
		block += "- Run " + strings.Join(commands, " and ") + " before you call a change done.\n"
	}
	if p.has(agentsFile) && !slices.Contains(agents, Codex) && !p.has(overrideFile) {
		agents = append(slices.Clip(agents), Codex) // someone's agent reads it
	}
	// Those that cannot import come first, so that the others can get the block from them.
	for _, agent := range []string{Codex, Opencode, Claude, Gemini} {
		if !slices.Contains(agents, agent) || slices.ContainsFunc(p.Loaded(agent), p.hasBlock) {
			continue
		}
		name, text := p.RulesFiles(agent)[0], block
		if name == agentsFile && !p.has(agentsFile) && p.has(claudeFile) {
			// opencode was reading that one, and will not beside an AGENTS.md.
			text += "- Read `CLAUDE.md` before you start: it has the rest of this project's rules.\n"
		}
		f, err := p.open(p.Root, name)
		if err == nil {
			err = p.add(f, "rules for the agents", edit.Item{Format: edit.Markdown, Value: text + "\n"})
		}
		if err != nil {
			p.note("%s gets no rules, since %v", name, err)
		} else if byteOrder(f.mark) != nil {
			p.note("%s is in UTF-16, which agents misread; save it as UTF-8", name)
		} else if agent == Codex && edit.BlockEnd(f.text) > CodexRulesLimit {
			p.note("Codex reads only the first %d KiB of %s, which leaves out belay's rules; shorten it, or move them up", CodexRulesLimit>>10, name)
		}
	}
}

func (p *Plan) hasBlock(name string) bool {
	text, _ := p.Text(name)
	if f, err := p.open(p.Root, name); err == nil {
		text = f.text
	}
	return edit.BlockEnd(text) >= 0
}

// agentHome returns the folder of the user's own settings for an agent.
func (p *Project) agentHome(agent string) string {
	variable := map[string]string{Claude: "CLAUDE_CONFIG_DIR", Codex: "CODEX_HOME"}[agent]
	return cmp.Or(os.Getenv(variable), filepath.Join(p.Env.Home, "."+agent))
}
