package agent

func claudeProfile() Profile {
	const api, base = "api.anthropic.com", "ANTHROPIC_BASE_URL"
	return Profile{
		Name: "claude", Commands: []string{"claude", "claude.exe"}, Packages: []string{"@anthropic-ai/claude-code"},
		Hosts:        []string{api, "platform.claude.com", "claude.ai"},
		URLVariables: []string{base},
		Keys: []Key{
			{Variable: "ANTHROPIC_API_KEY", Hosts: []string{api}, URLVariable: base, Header: "x-api-key"},
			{Variable: "ANTHROPIC_AUTH_TOKEN", Hosts: []string{api}, URLVariable: base, Header: "Authorization", Prefix: "Bearer "},
			{Variable: "CLAUDE_CODE_OAUTH_TOKEN", Hosts: []string{api}, URLVariable: base, Header: "Authorization", Prefix: "Bearer "},
		},
		Unattended:  []string{"--dangerously-skip-permissions"},
		Transcripts: func(p Place) string { return claudeHome(p) + "/projects" },
	}
}

func claudeHome(p Place) string { return p.Path("CLAUDE_CONFIG_DIR", ".claude") }
