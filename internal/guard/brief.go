package guard

import (
	"strings"

	"github.com/belay-sh/belay/internal/guard/rails"
)

const (
	maxBriefBytes = 1024
	elided        = "…"
)

// brief returns the arguments that may be saved: a call's paths, or the first
// line of its command with only plain words kept. Content never is.
func brief(c Call) map[string]any {
	params := map[string]any{}
	if command, ok := c.Params["command"].(string); ok && c.Capability == rails.Shell {
		params["command"] = outline(command)
	}
	if paths, _ := pathsOf(c.Params["paths"]); len(paths) > 0 && c.Server == rails.Filesystem {
		kept, room := 0, maxBriefBytes
		for ; kept < len(paths) && len(paths[kept])+3 <= room; kept++ {
			room -= len(paths[kept]) + 3
		}
		params["paths"] = paths[:kept]
	}
	return params
}

// outline keeps a command up to the first word that could be or introduce a
// credential. Listing what is plain is safer than listing what is secret.
func outline(command string) string {
	line, rest, _ := strings.Cut(strings.TrimSpace(command), "\n")
	var kept []string
	for word := range strings.FieldsSeq(line[:min(len(line), maxBriefBytes)]) {
		if len(kept) == 16 || !isPlain(word) {
			return strings.Join(append(kept, elided), " ")
		}
		kept = append(kept, word)
	}
	if rest != "" || len(line) > maxBriefBytes {
		kept = append(kept, elided)
	}
	return strings.Join(kept, " ")
}

func isPlain(word string) bool {
	for _, hint := range []string{"pass", "secret", "token", "key", "auth", "login", "cred"} {
		if strings.Contains(strings.ToLower(word), hint) {
			return false
		}
	}
	// These short options take a password in mysql, curl and redis-cli.
	if len(word) > 1 && word[0] == '-' && strings.Contains("pua", word[1:2]) {
		return false
	}
	for part := range strings.FieldsFuncSeq(word, func(r rune) bool { return strings.ContainsRune("/._-&|;", r) }) {
		// A name is letters, with at most a short number at its end, as in python3.
		letters := strings.TrimRight(part, "0123456789")
		if len(part) > 16 || len(part)-len(letters) > 2 || strings.ContainsFunc(letters, func(r rune) bool { return r|0x20 < 'a' || r|0x20 > 'z' }) {
			return false
		}
	}
	return true
}
