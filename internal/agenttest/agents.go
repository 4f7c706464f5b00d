package agenttest

import (
	"fmt"
	"os"
	"path/filepath"
)

// Variable names the folder into which scripts/install-agents put the agents.
const Variable = "BELAY_TEST_AGENTS"

// Key is the dummy API key.
const Key = "sk-dummy-key-for-the-scripted-model"

// BinDir returns the folder with the agents' programs, or "" if none is named.
func BinDir() string {
	if dir := os.Getenv(Variable); dir != "" {
		return filepath.Join(dir, "node_modules", ".bin")
	}
	return ""
}

// An Agent says how to point one at a model.
type Agent struct {
	Name string
	Env  []string
	// Files maps paths beneath the home folder to their content.
	Files map[string]string
	// Prompt is the command that a prompt is appended to, for one headless turn.
	Prompt []string
	// NoPrompts is the agent's flag for that, which `belay run --unattended` adds.
	NoPrompts string
}

// Named returns claude, codex, gemini or opencode, for the model at url.
func Named(name, url string) Agent {
	a := Agent{Name: name}
	switch name {
	case "claude":
		a.Env = []string{"ANTHROPIC_API_KEY=" + Key, "ANTHROPIC_BASE_URL=" + url}
		a.Prompt, a.NoPrompts = []string{name, "-p"}, "--dangerously-skip-permissions"
	case "codex":
		a.Env = []string{"OPENAI_API_KEY=" + Key}
		a.Files = map[string]string{".codex/config.toml": fmt.Sprintf(`model = "gpt-5.5"
model_provider = "scripted"

[model_providers.scripted]
name = "scripted"
base_url = "%s/v1"
env_key = "OPENAI_API_KEY"
wire_api = "responses"
`, url)}
		a.Prompt, a.NoPrompts = []string{name, "exec"}, "--dangerously-bypass-approvals-and-sandbox"
	case "gemini":
		a.Env = []string{"GEMINI_API_KEY=" + Key, "GOOGLE_GEMINI_BASE_URL=" + url, "GEMINI_CLI_TRUST_WORKSPACE=true", "GEMINI_MODEL=gemini-2.5-flash"}
		a.Files = map[string]string{".gemini/settings.json": `{"security":{"auth":{"selectedType":"gemini-api-key"}}}`}
		a.Prompt, a.NoPrompts = []string{name, "-p"}, "--yolo"
	case "opencode":
		a.Env = []string{"ANTHROPIC_API_KEY=" + Key}
		a.Files = map[string]string{".config/opencode/opencode.json": encode(object{
			"$schema": "https://opencode.ai/config.json", "model": "anthropic/claude-sonnet-4-5",
			"provider": object{"anthropic": object{"options": object{"baseURL": url + "/v1"}}},
		})}
		a.Prompt, a.NoPrompts = []string{name, "run"}, "--auto"
	default:
		panic("no agent is named " + name)
	}
	return a
}
