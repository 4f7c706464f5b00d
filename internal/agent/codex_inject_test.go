package agent

import "testing"

func TestInjectCodex(t *testing.T) {
	const user = "/h/.codex/config.toml"
	type files = map[string]string
	const providers = "[model_providers.a]\nbase_url = 'https://a.example'\nenv_key = 'A_KEY'\n[model_providers.b]\nbase_url = 'https://b.example'\nenv_key = 'B_KEY'\n"
	admin := func(text string) files { return files{codexRequirements: text} }
	shell := claudeLaunch(false, nil)
	shell.Named = false
	testInject(t, injectCodex, map[string]injectCase{
		"required":          {claudeLaunch(true, nil, "--no-daemon", "hi"), "--no-daemon -c|requirements.toml|hooks = true|onFailure = 'block'|key:OPENAI_API_KEY> ", "--no-daemon hi|trusted_hash"},
		"by flags":          {claudeLaunch(false, nil), "features.hooks=true|session-flags|trusted_hash", "/etc/|onFailure"},
		"a chore":           {claudeLaunch(true, nil, "login"), "CODEX_HOME=/h/.codex", "hooks|--no-daemon"},
		"a shell":           {shell, "warning: Codex gets its hooks", "error"},
		"the admin's stay":  {claudeLaunch(true, admin("allow_managed_hooks_only = true\n[[hooks.Stop]]\n[[hooks.Stop.hooks]]\ncommand = 'theirs'")), "theirs|allow_managed_hooks_only|/own/belay", "error"},
		"only managed":      {claudeLaunch(false, admin("allow_managed_hooks_only = true")), "error|--cage full", "/own/belay"},
		"all are off":       {claudeLaunch(true, admin("features.hooks = false")), "administrator's requirements turn", "/own/belay"},
		"broken":            {claudeLaunch(true, admin("[")), "error|requirements.toml", "/own/belay"},
		"sandbox required":  {claudeLaunch(true, admin("allowed_sandbox_modes = ['read-only']")), "error|requires Codex's own sandbox", "/own/belay"},
		"a flag drops them": {claudeLaunch(false, nil, "--disable", "hooks"), "error|--cage full", "/own/belay"},
		"so does this":      {claudeLaunch(false, nil, "-c", "hooks.Stop=[]"), "error|--cage full", "/own/belay"},
		"but not these":     {claudeLaunch(true, nil, "--disable", "hooks"), "hooks = true", "error"},
		"its sandbox":       {claudeLaunch(true, nil, "-s", "workspace-write", "--", "-s"), "danger-full-access|-- -s", "workspace-write"},
		"read-only":         {claudeLaunch(true, nil, "--sandbox=read-only"), "error|a role", "/own/belay"},
		"read-only always":  {claudeLaunch(true, files{user: "sandbox_mode = 'read-only'"}), "warning: Codex's read-only", "error"},
		"cached search":     {claudeLaunch(true, admin("allowed_web_search_modes = ['live', 'cached']")), "allowed_web_search_modes = ['cached']", "web_search="},
		"or none":           {claudeLaunch(false, files{"/w/.codex/config.toml": "web_search = 'live'"}), `web_search="disabled"`, "warning"},
		"live by a flag":    {claudeLaunch(true, nil, "--search"), "--search", "web_search"},
		"live by a setting": {claudeLaunch(false, files{user: "web_search = 'live'"}), "/own/belay", "web_search"},
		"one provider":      {claudeLaunch(true, files{user: "model_provider = 'a'\n" + providers}), "key:A_KEY>https://a.example", "b.example|B_KEY|OPENAI_API_KEY"},
		"by a flag":         {claudeLaunch(true, files{user: "model_provider = 'a'\n" + providers}, "-c", "model_provider=b"), "key:B_KEY>https://b.example", "A_KEY"},
		"by a profile":      {claudeLaunch(true, files{user: providers, "/h/.codex/p.config.toml": "model_provider = 'b'"}, "-p", "p"), "key:B_KEY", "A_KEY"},
		"not the project's": {claudeLaunch(true, files{"/w/.codex/config.toml": "model_provider = 'a'\n" + providers}), "OPENAI_API_KEY", "a.example|A_KEY"},
		"a local model":     {withEnv(claudeLaunch(true, nil, "--oss"), "CODEX_OSS_PORT=8"), "http://localhost:8", "OPENAI_API_KEY"},
	})
}
