package credential

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

type builtIn struct {
	name string
	open func(*Set, Definition, Machine) error
}

func builtIns() []builtIn {
	all := []builtIn{{"github", (*Set).addGitHub}, {"npm", (*Set).addNPM}, {"pypi", (*Set).addPyPI}, {"go", (*Set).addGoProxy}}
	for _, p := range providers() {
		all = append(all, builtIn{p.name, p.open})
	}
	return all
}

func findBuiltIn(name string) (builtIn, bool) {
	for _, b := range builtIns() {
		if b.name == name {
			return b, true
		}
	}
	return builtIn{}, false
}

// BuiltIn returns the names that need no definition.
func BuiltIn() (names []string) {
	for _, b := range builtIns() {
		names = append(names, b.name)
	}
	return names
}

// A provider is a model's API. Its keys are lent for inference alone: not for
// files, batches, fine-tuning or the account.
type provider struct {
	name string
	keys []key
	// base is the API's URL, unless baseVariable holds another. Some clients
	// expect version at the end of that, and others add it.
	base, baseVariable, version string
	allow                       []string
}

// A key is a variable that holds one, and the header that it is sent in.
type key struct{ variable, header string }

func providers() []provider {
	const google = "X-Goog-Api-Key: " + hole
	chat := []string{"POST /responses/**", "WEBSOCKET /responses", "POST /chat/completions", "POST /embeddings", "GET /models/**"}
	return []provider{
		{
			name: "anthropic", base: "https://api.anthropic.com", baseVariable: "ANTHROPIC_BASE_URL", version: "/v1",
			keys: []key{{"ANTHROPIC_API_KEY", "X-Api-Key: " + hole}, {"ANTHROPIC_AUTH_TOKEN", bearer}, {"CLAUDE_CODE_OAUTH_TOKEN", bearer}},
			allow: []string{
				"POST /v1/messages", "POST /v1/messages/count_tokens", "GET /v1/models/**",
				// Claude Code's own settings, among them an organisation's policy.
				"GET /api/hello", "GET /api/claude_code*/**", "GET /api/claude_cli*/**", "GET /api/web/domain_info",
			},
		},
		{
			name: "openai", base: "https://api.openai.com/v1", baseVariable: "OPENAI_BASE_URL",
			keys: []key{{"OPENAI_API_KEY", bearer}, {"CODEX_API_KEY", bearer}}, allow: chat,
		},
		{
			name: "gemini", base: "https://generativelanguage.googleapis.com", baseVariable: "GOOGLE_GEMINI_BASE_URL", version: "/v1beta",
			keys: []key{{"GEMINI_API_KEY", google}, {"GOOGLE_GENERATIVE_AI_API_KEY", google}},
			allow: []string{
				"POST /v1*/models/*:generateContent", "POST /v1*/models/*:streamGenerateContent", "POST /v1*/models/*:countTokens",
				"POST /v1*/models/*:embedContent", "POST /v1*/models/*:batchEmbedContents", "GET /v1*/models/**",
			},
		},
		{name: "openrouter", base: "https://openrouter.ai/api/v1", keys: []key{{"OPENROUTER_API_KEY", bearer}}, allow: chat},
	}
}

func isProvider(name string) bool {
	return slices.ContainsFunc(providers(), func(p provider) bool { return p.name == name })
}

// ProviderOf returns the built-in that lends the key in a variable, or "".
func ProviderOf(variable string) string {
	for _, p := range providers() {
		if slices.ContainsFunc(p.keys, func(k key) bool { return k.variable == variable }) {
			return p.name
		}
	}
	return ""
}

func (p provider) sites(d Definition, k key, m Machine) (sites []string) {
	if d.Hosts != nil {
		return d.Hosts
	}
	for _, base := range append([]string{cmp.Or(m.getenv(p.baseVariable), p.base)}, m.BaseURLs[k.variable]...) {
		sites = append(sites, strings.TrimSuffix(strings.TrimRight(base, "/"), p.version))
	}
	return sites
}

func (p provider) open(s *Set, d Definition, m Machine) error {
	if d.HasSource() {
		secret, err := m.read(d)
		if err != nil {
			return err
		}
		k := p.keys[max(0, slices.IndexFunc(p.keys, func(k key) bool { return k.variable == d.Variable || slices.Contains(d.Placeholder, k.variable) }))]
		s.show(Placeholder(d.Name), k.variable, d.Variable)
		return s.lend(d, Loan{Secret: secret}, p.sites(d, k, m), k.header, p.allow...)
	}
	before := len(s.Loans)
	for i, k := range p.keys {
		if m.getenv(k.variable) == "" {
			continue
		}
		secret, err := m.read(Definition{Variable: k.variable})
		if err != nil {
			return err
		}
		// An agent chooses among its keys, and the placeholder tells which it chose.
		l := Loan{Secret: secret, Placeholder: Placeholder(d.Name)}
		if i > 0 {
			l.Placeholder += fmt.Sprint(".", i+1)
		}
		s.show(l.Placeholder, k.variable)
		if err := s.lend(d, l, p.sites(d, k, m), k.header, p.allow...); err != nil {
			return err
		}
	}
	if len(s.Loans) == before {
		return fmt.Errorf("%s is not set; set it, or name another source under [[credentials]] in your config", p.keys[0].variable)
	}
	return nil
}
