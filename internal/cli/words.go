package cli

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/belay-sh/belay/internal/history"
	"github.com/belay-sh/belay/internal/tree"
)

func isPlain(s string) bool {
	for len(s) > 0 && s[0] >= ' ' && s[0] <= '~' {
		s = s[1:]
	}
	return utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsGraphic(r) })
}

// escape appends text with everything that a terminal might act on written out.
// The characters in keep are left as they are.
func escape(b []byte, text, keep string) []byte {
	for len(text) > 0 {
		r, n := utf8.DecodeRuneInString(text)
		if unicode.IsGraphic(r) && (r != utf8.RuneError || n > 1) || strings.Contains(keep, text[:n]) {
			b = append(b, text[:n]...)
		} else {
			quoted := strconv.Quote(text[:n])
			b = append(b, quoted[1:len(quoted)-1]...)
		}
		text = text[n:]
	}
	return b
}

// harmless returns text that can be printed within one line.
func harmless(text string) string {
	if isPlain(text) {
		return text
	}
	return string(escape(nil, text, ""))
}

// A harmlessWriter passes files' content to a terminal.
type harmlessWriter struct {
	w    io.Writer
	tail []byte // the start of a character that the next write completes
}

func (h *harmlessWriter) Write(p []byte) (int, error) {
	data := append(h.tail, p...)
	end := len(data)
	for i := max(end-utf8.UTFMax+1, 0); i < len(data); i++ {
		if utf8.RuneStart(data[i]) && !utf8.FullRune(data[i:]) {
			end = i
			break
		}
	}
	_, err := h.w.Write(escape(nil, string(data[:end]), "\n\t"))
	h.tail = bytes.Clone(data[end:])
	return len(p), err
}

func (h *harmlessWriter) flush() { _, _ = h.w.Write(escape(nil, string(h.tail), "")) }

const sharedGitName = "(shared .git)"

// visible returns a path of a tree as it is named to the user.
func visible(path string) string {
	if rest, ok := strings.CutPrefix(path, tree.SharedGit); ok {
		return sharedGitName + rest
	} else if path == "" {
		return "."
	}
	return path
}

// quote returns a path for a line of text, in quotes if it could mislead.
func quote(path string) string {
	if path = visible(path); isPlain(path) && path == strings.TrimSpace(path) && !strings.ContainsAny(path, `"\`) {
		return path
	}
	return strconv.Quote(path)
}

// shellWord quotes a word for a shell.
func shellWord(word string) string {
	if word != "" && !strings.ContainsFunc(word, func(r rune) bool {
		return r == utf8.RuneError || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_-+=.,:/@%", r)
	}) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

func number(n int) string {
	digits := strconv.Itoa(n)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return number(n) + " " + noun + "s"
}

func size(n int64) string {
	if n < 1024 {
		return plural(int(n), "byte")
	}
	value, unit := float64(n)/1024, 0
	for ; value >= 1024 && unit < 3; unit++ {
		value /= 1024
	}
	return fmt.Sprintf("%.1f %ciB", value, "KMGT"[unit])
}

// describe returns counts in words, such as "2 added, .git changed".
func describe(c history.Counts) string {
	var parts []string
	for _, part := range []struct {
		n    int
		verb string
	}{{c.Added, " added"}, {c.Modified, " modified"}, {c.Deleted, " deleted"}} {
		if part.n > 0 {
			parts = append(parts, number(part.n)+part.verb)
		}
	}
	if len(parts) == 0 && c.Folders > 0 {
		parts = append(parts, plural(c.Folders, "folder")+" changed")
	}
	if c.Git > 0 {
		parts = append(parts, ".git changed")
	}
	if len(parts) == 0 {
		return "no changes"
	}
	return strings.Join(parts, ", ")
}

// jsonPath is a path in JSON, which cannot hold every file name as a string.
type jsonPath struct {
	Path string `json:"path"`
	// Bytes is there only for a path that is not UTF-8.
	Bytes string `json:"path_base64,omitempty"`
}

func toJSONPath(path string) jsonPath {
	p := jsonPath{Path: visible(path)}
	if !utf8.ValidString(path) {
		p.Bytes = base64.StdEncoding.EncodeToString([]byte(p.Path))
	}
	return p
}

type jsonCounts struct {
	Added    int `json:"added"`
	Modified int `json:"modified"`
	Deleted  int `json:"deleted"`
	Folders  int `json:"folders"`
	Git      int `json:"git"`
}

// writeJSON writes one line. The encoder leaves DEL, the C1 controls and the
// marks that reverse text as they are, and a terminal acts on those too.
func writeJSON(w io.Writer, v any) error {
	var buf bytes.Buffer
	encoder := json.NewEncoder(&buf)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		return err
	}
	line := buf.Bytes()
	for {
		i := bytes.IndexFunc(line, func(r rune) bool { return r >= 0x7f && !unicode.IsGraphic(r) })
		if i < 0 {
			_, err := w.Write(line)
			return err
		}
		r, n := utf8.DecodeRune(line[i:])
		escaped := slices.Clip(line[:i])
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
		if _, err := w.Write(escaped); err != nil {
			return err
		}
		line = line[i+n:]
	}
}

// printf writes to stdout, whose errors show when it is flushed.
func (a *app) printf(format string, args ...any) { _, _ = fmt.Fprintf(a.out, format, args...) }
