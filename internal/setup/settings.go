package setup

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/belay-sh/belay/internal/agent"
	"github.com/belay-sh/belay/internal/gitfile"
	"github.com/belay-sh/belay/internal/setup/edit"
)

// The project's files of settings.
const (
	claudeSettings = ".claude/settings.json"
	codexSettings  = ".codex/config.toml"
	codexHooks     = ".codex/hooks.json"
	geminiSettings = ".gemini/settings.json"
	opencodePlugin = ".opencode/plugins/belay.js"
)

// settingsFiles returns an agent's, with the one that wins last.
func (p *Project) settingsFiles(agent string) []string {
	in := func(name string) string { return filepath.Join(p.Root, name) }
	switch home := p.agentHome(agent); agent {
	case Claude:
		return []string{home + "/settings.json", in(claudeSettings), in(".claude/settings.local.json")}
	case Codex:
		return []string{home + "/config.toml", home + "/hooks.json", in(codexSettings), in(codexHooks)}
	case Gemini:
		return []string{home + "/settings.json", in(geminiSettings)}
	}
	return nil
}

func formatOf(name string) edit.Format {
	if filepath.Ext(name) == ".toml" {
		return edit.TOML
	}
	return edit.JSON
}

// Settings returns an agent's settings, the project's over the user's, with lists
// joined. Broken files and an administrator's are left out.
func (p *Project) Settings(agent string) edit.Table {
	all := edit.Table{}
	for _, path := range p.settingsFiles(agent) {
		table, _ := readSettings(agent, path)
		join(all, table)
	}
	return all
}

func join(all, later map[string]any) {
	for key, value := range later {
		table, isTable := value.(map[string]any)
		list, isList := value.([]any)
		if old, ok := all[key].(map[string]any); ok && isTable {
			join(old, table)
		} else if old, ok := all[key].([]any); ok && isList && key != "fileName" {
			all[key] = append(old, list...)
		} else {
			all[key] = value
		}
	}
}

// BrokenSettings returns an error for each of an agent's files that it cannot load.
func (p *Project) BrokenSettings(agent string) (errs []error) {
	for _, path := range p.settingsFiles(agent) {
		if _, err := readSettings(agent, path); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", strings.TrimPrefix(path, p.Root+"/"), err))
		}
	}
	return errs
}

// CodexTrusts reports whether the user has let Codex use the project's own settings.
func (p *Project) CodexTrusts() bool {
	return p.settings(p.agentHome(Codex)+"/config.toml", edit.TOML).Get("projects", p.Root, "trust_level") == "trusted"
}

// CodexIgnoresProject reports whether the project has settings that wait for that.
func (p *Project) CodexIgnoresProject() bool {
	return !p.CodexTrusts() && (p.has(codexSettings) || p.has(codexHooks))
}

// hookEvents returns those that belay acts on, and the one that can stop a tool.
func hookEvents(name string) (events []string, gate string) {
	switch name {
	case Codex:
		return agent.CodexEvents(), "PreToolUse"
	case Gemini:
		return agent.GeminiEvents(), "BeforeTool"
	}
	return strings.Fields("SessionStart SubagentStart UserPromptSubmit PreToolUse PostToolUse PostToolUseFailure PostToolBatch Stop SessionEnd"), "PreToolUse"
}

func callsBelay(settings edit.Table, agent, event string) bool {
	hooks, _ := json.Marshal(settings.Get("hooks", event)) // what cannot be encoded is no hook
	return strings.Contains(strings.NewReplacer(`\"`, "", "'", "").Replace(string(hooks)), "belay hook "+agent)
}

// HasHook reports whether an agent's settings have belay judge its tool calls.
func (p *Project) HasHook(agent string) bool {
	if agent == Opencode {
		return p.has(opencodePlugin)
	}
	_, gate := hookEvents(agent)
	return callsBelay(p.Settings(agent), agent, gate)
}

// hookSeconds is longer than the hook's own deadlines, since a hook that times
// out lets the tool run.
const hookSeconds = 400

func (p *Plan) addHook(agent string) error {
	if agent == Opencode {
		return p.addPlugin()
	}
	var items []edit.Item
	present := p.Settings(agent)
	events, gate := hookEvents(agent)
	for _, event := range events {
		if callsBelay(present, agent, event) {
			continue
		}
		command, more, timeout := "belay hook "+agent, "", hookSeconds
		// Only status 2 with a message blocks. At the end of a turn it would make an
		// agent go on for ever, so only the hook before a tool fails closed.
		if event == gate {
			command += " || { echo 'belay blocked this call, or is not installed' >&2; exit 2; }"
			if agent == Claude {
				more = `,"onFailure":"block"`
			}
		}
		if agent == Gemini {
			timeout *= 1000
		} else if agent == Codex && (event == "SessionEnd" || event == "Interrupt") {
			timeout = 3 // the most that it allows there
		}
		value := fmt.Sprintf(`{"hooks":[{"type":"command","command":%q,"timeout":%d%s}]}`, command, timeout, more)
		items = append(items, edit.Item{Format: edit.JSON, Key: []string{"hooks", event}, Value: value, Element: true})
	}
	if len(items) == 0 {
		return nil
	}
	if agent == Codex {
		p.note("Codex skips a project's hooks in silence until you trust them: start it here, trust the folder, and accept them in /hooks")
	}
	return p.addSettings(agent, map[string]string{Claude: claudeSettings, Codex: codexHooks, Gemini: geminiSettings}[agent], "the standalone hook", items...)
}

// addPlugin leaves a plugin that is there, which may be the user's own version.
func (p *Plan) addPlugin() error {
	if p.has(opencodePlugin) {
		return nil
	}
	source := agent.OpencodePlugin([]string{"belay", "hook", Opencode})
	return p.addTo(opencodePlugin, "the standalone hook", edit.Item{Format: edit.Paragraph, Value: source})
}

// The credentials that hardened settings deny. A final slash marks a folder.
const (
	deniedPaths = `~/.ssh/ ~/.gnupg/ ~/.aws/ ~/.azure/ ~/.config/gcloud/ ~/.kube/ ~/.docker/ ~/.config/gh/ ~/.password-store/
		~/.netrc ~/.git-credentials ~/.npmrc ~/.pypirc ~/.cargo/credentials.toml ~/.claude/.credentials.json ~/.codex/auth.json`
	deniedVariables = `ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN CLAUDE_CODE_OAUTH_TOKEN OPENAI_API_KEY GEMINI_API_KEY
		AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN GITHUB_TOKEN GH_TOKEN NPM_TOKEN SSH_AUTH_SOCK`
)

func claudeHardening() (items []edit.Item) {
	add := func(key, value string, element bool) {
		items = append(items, edit.Item{Format: edit.JSON, Key: strings.Split(key, "."), Value: value, Element: element})
	}
	add("sandbox.enabled", "true", false)
	add("sandbox.failIfUnavailable", "true", false)
	add("sandbox.allowUnsandboxedCommands", "false", false)
	add("sandbox.network.allowedDomains", "[]", false)
	add("sandbox.network.strictAllowlist", "true", false)
	add("permissions.deny", `"WebFetch"`, true)
	add("permissions.deny", `"WebSearch"`, true)
	for path := range strings.FieldsSeq(deniedPaths) {
		// The sandbox binds only the shell, and the permission only the Read tool.
		add("sandbox.filesystem.denyRead", strconv.Quote(strings.TrimSuffix(path, "/")), true)
		if strings.HasSuffix(path, "/") {
			path += "**"
		}
		add("permissions.deny", strconv.Quote("Read("+path+")"), true)
	}
	for name := range strings.FieldsSeq(deniedVariables) {
		add("sandbox.credentials.envVars", fmt.Sprintf(`{"name":%q,"mode":"deny"}`, name), true)
	}
	return items
}

func codexHardening() (items []edit.Item) {
	add := func(value string, key ...string) {
		items = append(items, edit.Item{Format: edit.TOML, Key: key, Value: value})
	}
	add(`"belay"`, "default_permissions")
	add(`"never"`, "approval_policy") // which is what rules out a retry outside the sandbox
	add(`"disabled"`, "web_search")
	add(`":workspace"`, "permissions", "belay", "extends")
	for path := range strings.FieldsSeq(deniedPaths) {
		add(`"deny"`, "permissions", "belay", "filesystem", strings.TrimSuffix(path, "/"))
	}
	add("false", "permissions", "belay", "network", "enabled")
	add("false", "shell_environment_policy", "ignore_default_excludes")
	return items
}

func (p *Plan) harden(agent string) error {
	const reason = "hardened settings"
	switch agent {
	case Claude:
		if !p.Installed("bwrap") || !p.Installed("socat") {
			p.note("Claude Code's sandbox needs bubblewrap and socat; install them, or it cannot run commands outside `belay run`")
		}
		return p.addSettings(Claude, claudeSettings, reason, claudeHardening()...)
	case Codex:
		if !p.CodexTrusts() {
			p.note("Codex ignores %s until you start it here and trust the folder", codexSettings)
		}
		return p.addSettings(Codex, codexSettings, reason, codexHardening()...)
	}
	p.note("belay has no hardened settings for %s; start it with `belay run`", agent)
	return nil
}

// Weaknesses says in a phrase each how an agent's own settings leave it
// unconfined when it is started without belay.
func (p *Project) Weaknesses(agent string) (found []string) {
	s := p.Settings(agent)
	when := func(weak bool, text string) {
		if weak {
			found = append(found, text)
		}
	}
	switch agent {
	case Claude:
		on := s.Get("sandbox", "enabled") == true
		deny, _ := s.Get("permissions", "deny").([]any)
		domains, _ := s.Get("sandbox", "network", "allowedDomains").([]any)
		when(!on, "its sandbox is off")
		when(on && s.Get("sandbox", "allowUnsandboxedCommands") != false, "a command can be retried outside its sandbox")
		when(on && slices.Contains(domains, "*"), "its sandbox allows every host")
		when(!slices.ContainsFunc(deny, func(rule any) bool { return strings.HasPrefix(fmt.Sprint(rule), "Read(~/.ssh") }), "it can read ~/.ssh")
		when(s.Get("permissions", "defaultMode") == "bypassPermissions", "it never asks (defaultMode)")
		when(s.Get("disableAllHooks") == true, "hooks are off (disableAllHooks)")
	case Codex:
		if !p.CodexTrusts() {
			when(p.CodexIgnoresProject(), "it ignores .codex/ until you trust the folder in Codex")
			s = p.settings(p.agentHome(Codex)+"/config.toml", edit.TOML)
		}
		profile, _ := s.Get("default_permissions").(string)
		files, _ := s.Get("permissions", profile, "filesystem").(map[string]any)
		when(s.Get("sandbox_mode") == "danger-full-access" && profile == "" || profile == ":danger-full-access", "its sandbox is off")
		when(s.Get("approval_policy") != "never", "it can ask to run a command outside its sandbox")
		when(s.Get("sandbox_workspace_write", "network_access") == true && profile == "" || s.Get("permissions", profile, "network", "enabled") == true, "its sandbox has the network")
		when(!slices.ContainsFunc(slices.Collect(maps.Keys(files)), func(path string) bool { return strings.Contains(path, "/.ssh") && files[path] == "deny" }), "it can read ~/.ssh")
		when(s.Get("shell_environment_policy", "ignore_default_excludes") != false, "its commands see your keys")
		when(s.Get("features", "hooks") == false, "hooks are off (features.hooks)")
	case Gemini:
		when(s.Get("hooksConfig", "enabled") == false, "hooks are off (hooksConfig.enabled)")
	}
	return found
}

// settings returns nothing for a file that is missing or broken.
func (p *Project) settings(path string, format edit.Format) edit.Table {
	_, text, _ := readText(path)
	table, _ := edit.Parse(format, text)
	return table
}

// readText returns nothing for a file that is not there.
func readText(path string) (mark, text string, err error) {
	if _, err := os.Stat(path); err != nil {
		return "", "", nil
	}
	data, err := gitfile.ReadFile(path, maxFile)
	if err != nil {
		return "", "", cause(err)
	}
	mark, text = decode(data)
	return mark, text, nil
}
