package cli

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/belay-sh/belay/internal/tree"
)

func awkwardTexts() []string {
	return []string{
		"plain", "naïve 日本", "two words", " edge ", "it's", `"quoted"`, `back\n`, "$HOME `x` *", "~", "a;b", "#",
		"new\nline\ttab\r", "\x1b[2J\x07\x7f", "\u009b\u202e\U000e0041", "\ufffd", "latin\xe9", "cut\xe6\x97",
	}
}

func TestQuote(t *testing.T) {
	for path, want := range map[string]string{
		"":                       ".",
		"src/naïve name.go":      "src/naïve name.go",
		"trailing ":              `"trailing "`,
		`a\nb`:                   `"a\\nb"`,
		"a\nb":                   `"a\nb"`,
		"\xff\u202e":             `"\xff\u202e"`,
		tree.SharedGit + "/HEAD": "(shared .git)/HEAD",
	} {
		if got := quote(path); got != want {
			t.Errorf("quote(%q) = %s, want %s", path, got, want)
		}
	}
}

func TestShellWord(t *testing.T) {
	for _, word := range append(awkwardTexts(), "") {
		out, err := exec.Command("sh", "-c", "printf '[%s]' "+shellWord(word)).Output()
		if err != nil || string(out) != "["+word+"]" {
			t.Errorf("the shell read %q as %q, %v", shellWord(word), out, err)
		}
	}
}

func TestQuantities(t *testing.T) {
	for _, c := range [][2]string{
		{number(999), "999"}, {number(1234567), "1,234,567"}, {plural(0, "step"), "0 steps"},
		{size(1), "1 byte"}, {size(1023), "1,023 bytes"}, {size(1536), "1.5 KiB"}, {size(1 << 50), "1024.0 TiB"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}

// Whatever the text, its printed forms are inert, and names can be read back.
func FuzzEscaping(f *testing.F) {
	for _, seed := range awkwardTexts() {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if got := harmless(text); !isPlain(got) {
			t.Errorf("harmless(%q) = %q", text, got)
		}
		checkWriter(t, text)
		if name := visible(text); name == text {
			checkName(t, name)
		}
	})
}

func checkWriter(t *testing.T, text string) {
	var out bytes.Buffer
	w := &harmlessWriter{w: &out}
	for i := range len(text) {
		if _, err := w.Write([]byte{text[i]}); err != nil {
			t.Fatal(err)
		}
	}
	w.flush()
	if want := escape(nil, text, "\n\t"); !bytes.Equal(out.Bytes(), want) {
		t.Errorf("%q, written byte by byte, is %q; want %q", text, &out, want)
	}
	if !isPlain(strings.NewReplacer("\n", "", "\t", "").Replace(out.String())) {
		t.Errorf("%q reaches the terminal as %q", text, &out)
	}
}

func checkName(t *testing.T, name string) {
	quoted := quote(name)
	if back, _ := strconv.Unquote(quoted); !isPlain(quoted) || quoted != name && back != name {
		t.Errorf("quote(%q) = %q", name, quoted)
	}

	var line bytes.Buffer
	var back jsonPath
	if err := writeJSON(&line, toJSONPath(name)); err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(line.Bytes(), &back); err != nil {
		t.Fatal(err)
	}
	if raw, _ := base64.StdEncoding.DecodeString(back.Bytes); len(raw) > 0 {
		back.Path = string(raw)
	}
	if back.Path != name || !isPlain(strings.TrimSuffix(line.String(), "\n")) {
		t.Errorf("%q is %q in JSON", name, &line)
	}
}
