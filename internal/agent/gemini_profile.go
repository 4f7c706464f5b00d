package agent

import (
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
)

func geminiProfile() Profile {
	return Profile{
		Name: "gemini", Commands: []string{"gemini"}, Packages: []string{"@google/gemini-cli"},
		Chores: strings.Fields(`-v --version -h --help -l --list-extensions --list-models --list-sessions --delete-session
			extension extensions gemma hook hooks mcp skill skills`),
		Hosts:        []string{"generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com", "oauth2.googleapis.com"},
		Unneeded:     []string{"play.googleapis.com", "www.googleapis.com", "registry.npmjs.org"},
		URLVariables: []string{"GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL", "CODE_ASSIST_ENDPOINT"},
		// Its own sandbox is a container, and no browser can be started from the cage.
		Env:         []string{"GEMINI_SANDBOX=false", "NO_BROWSER=true"},
		Unattended:  []string{"--yolo"},
		Folders:     geminiFolders,
		Transcripts: func(p Place) string { return geminiHome(p) + "/tmp" },
		Inject:      injectGemini,
		// It refuses a host with a loopback address, which is all that the cage's resolver gives.
		// A URL with a public address in it would go to Google to fetch, past the allowlist.
		Unusable: map[string]string{"web_fetch": "Fetch the page with curl in the shell instead, which reaches the hosts that the user has allowed."},
	}
}

func geminiHome(p Place) string { return p.Path("GEMINI_CLI_HOME", "") + "/.gemini" }

func geminiFolders(p Place) []Folder {
	project, others := geminiProject(p)
	return []Folder{{Path: geminiHome(p), Entries: slices.Concat(
		others,
		[]Entry{
			{Name: "oauth_creds.json", Use: Synced, Login: true, Expiry: "expiry_date",
				Harmless: strings.Fields("access_token refresh_token id_token token_type scope expiry_date")},
			{Name: "google_accounts.json", Use: Synced, Harmless: []string{"active", "old"}},
			// Trust in a folder lets its settings run commands, so what is given in the cage holds only there.
			{Name: "trustedFolders.json", Use: Synced, Harmless: []string{}, Remembered: []string{"*"}},
			{Name: "state.json", Use: Synced, Harmless: []string{}, Remembered: []string{"*"}},
			// Other projects' conversations stay out of the cage.
			{Name: "tmp/" + project + "/", Use: Shared},
		},
		// It runs git in the repositories of its own checkpoints.
		entries(Kept, "history/"),
		entries(Copied, "projects.json installation_id trusted_hooks.json policy_integrity.json mcp-oauth-tokens.json gemini-credentials.json"),
		entries(Private, "*.lock *.tmp extensions/belay"),
		entries(ReadOnly, "settings.json GEMINI.md .env keybindings.json agents/ commands/ policies/ skills/ extensions/* tmp/bin"),
	)}}
}

// geminiProject returns the name of the folder for the conversations that start in p.Dir:
// the one that is registered, or else the first after its base name that no other has.
// The entries are the marks that Gemini CLI must see to choose the same.
func geminiProject(p Place) (name string, others []Entry) {
	slug := func(text string) string {
		return strings.Join(strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') }), "-")
	}
	var registry struct{ Projects map[string]string }
	data, _ := p.ReadFile(geminiHome(p) + "/projects.json")
	_ = json.Unmarshal(data, &registry) // it starts afresh after a broken one
	isFree := func(name string) bool {
		owner, err := p.ReadFile(geminiHome(p) + "/tmp/" + name + "/.project_root")
		if err != nil || strings.TrimSpace(string(owner)) == p.Dir {
			return true
		}
		others = append(others, Entry{Name: "tmp/" + name + "/.project_root", Use: Copied})
		return false
	}
	if name = registry.Projects[p.Dir]; name != "" && name == slug(name) && isFree(name) {
		return name, others
	}
	taken, base := slices.Collect(maps.Values(registry.Projects)), slug(path.Base(p.Dir))
	if base == "" {
		base = "project"
	}
	name = base
	for n := 1; slices.Contains(taken, name) || !isFree(name); n++ {
		name = fmt.Sprintf("%s-%d", base, n)
	}
	if name == "bin" {
		return "bin/chats", others // beside the programs that it runs
	}
	return name, others
}
