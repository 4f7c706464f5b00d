package edit

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func set(format Format, key, value string) Item {
	return Item{Format: format, Key: strings.Split(key, "."), Value: value}
}

func element(format Format, key, value string) Item {
	item := set(format, key, value)
	item.Element = true
	return item
}

type sample struct {
	name, before string
	item         Item
	after        string
}

func samples() []sample {
	block := Item{Format: Markdown, Value: "rule\n"}
	return []sample{
		{"empty object", "{}\n", set(JSON, "a.b", "true"), "{\n  \"a\": {\n    \"b\": true\n  }\n}\n"},
		{"tabs and a comment", "{\n\t\"z\": 1 // last\n}", set(JSON, "a", "true"), "{\n\t\"z\": 1, // last\n\t\"a\": true\n}"},
		{"trailing comma", "{\n    \"z\": 1,\n}\n", element(JSON, "a", `"x"`), "{\n    \"z\": 1,\n    \"a\": [\n        \"x\"\n    ],\n}\n"},
		{"one line", `{"a":["w"],"z":1.0}`, element(JSON, "a", `"x"`), `{"a":["w", "x"],"z":1.0}`},
		{"empty list", "{\n  \"a\": []\n}\n", element(JSON, "a", `"x"`), "{\n  \"a\": [\n    \"x\"\n  ]\n}\n"},
		{"last of two", `{"a": {}, "a": {"c": 1}}`, set(JSON, "a.b", "true"), `{"a": {}, "a": {"c": 1, "b": true}}`},
		{"above a table", "#:schema x\n# about t\n[t]\nk = 1\n", set(TOML, "a", `"x"`), "#:schema x\na = \"x\"\n# about t\n[t]\nk = 1\n"},
		{"above all", "[t]\n", set(TOML, "a", `"x"`), "a = \"x\"\n\n[t]\n"},
		{"in its table", "[t] # c\nk = [\n  1,\n] # d\n\n[u]\n", set(TOML, "t.a", "true"), "[t] # c\nk = [\n  1,\n] # d\na = true\n\n[u]\n"},
		{"dotted", "t.k = 1\n", set(TOML, "t.a", "true"), "t.k = 1\nt.a = true\n"},
		{"new table", "k = 1\n", set(TOML, "t.~/x", `"deny"`), "k = 1\n\n[t]\n\"~/x\" = \"deny\"\n"},
		{"list", "a = [ 'w' ] # c\n", element(TOML, "a", `"x"`), "a = [ \"x\", 'w' ] # c\n"},
		{"tall list", "a = [ # c\n\t\"w\"\n]\n", element(TOML, "a", `"x"`), "a = [ # c\n\t\"x\",\n\t\"w\"\n]\n"},
		{"new list", "k = 1\n", element(TOML, "a", `"x"`), "k = 1\na = [\"x\"]\n"},
		{"git section", "[core]\n\tbare = false\n", set(GitConfig, "gc.aB", `"never"`), "[core]\n\tbare = false\n[gc]\n\taB = never\n"},
		{"git key", "[gc]\n\tauto = 0\n", set(GitConfig, "gc.aB", `"never"`), "[gc]\n\tauto = 0\n\taB = never\n"},
		{"block", "# T\n", block, "# T\n\n" + Begin + "\nrule\n" + End + "\n"},
		{"paragraph", "# a\n", Item{Format: Paragraph, Value: "# b\n# c\n"}, "# a\n\n# b\n# c\n"},
	}
}

func TestAddAndRemove(t *testing.T) {
	for _, s := range samples() {
		for _, ending := range []string{"\n", "\r\n"} {
			before, after, item := strings.ReplaceAll(s.before, "\n", ending), strings.ReplaceAll(s.after, "\n", ending), s.item
			if got, err := Add(before, &item); got != after || err != nil {
				t.Errorf("%s: Add gives %q, %v; want %q", s.name, got, err, after)
			}
			if got, err := Add(after, &s.item); got != after || err != nil {
				t.Errorf("%s: a second Add gives %q, %v", s.name, got, err)
			}
			if got, err := Remove(after, item); got != before || err != nil {
				t.Errorf("%s: Remove gives %q, %v; want %q", s.name, got, err, before)
			}
		}
	}
}

func TestOwnValuesStay(t *testing.T) {
	for text, item := range map[string]Item{
		`{"a": {"b": false}}`: set(JSON, "a.b", "true"),
		`{"a": null}`:         set(JSON, "a.b", "true"),
		`{"a": "x"}`:          element(JSON, "a", `"x"`),
		"[t]\na = false\n":    set(TOML, "t.a", "true"),
		"[GC]\nab = 1.day\n":  set(GitConfig, "gc.aB", `"never"`),
	} {
		if got, err := Add(text, &item); got != text || !errors.Is(err, ErrTaken) {
			t.Errorf("Add to %q gives %q, %v", text, got, err)
		}
		if got, _ := Remove(text, item); got != text {
			t.Errorf("Remove from %q gives %q", text, got)
		}
	}
}

func TestRemoveKeepsLaterEdits(t *testing.T) {
	made := func(item Item, n int) Item {
		item.Made = n
		return item
	}
	for _, s := range []sample{
		{"reordered", "{\n  \"a\": {\"b\": true},\n  \"z\": 1\n}", made(set(JSON, "a.b", "true"), 2), "{\n  \"z\": 1\n}"},
		{"neighbour", `{"a": ["x", "y"]}`, made(element(JSON, "a", `"x"`), 1), `{"a": ["y"]}`},
		{"comment", "{\"z\": 1, // mine\n \"a\": true}", set(JSON, "a", "true"), "{\"z\": 1 // mine\n }"},
		{"table in use", "[t]\na = true\nb = 1\n", made(set(TOML, "t.a", "true"), 2), "[t]\nb = 1\n"},
		{"list in use", "a = [\"x\", \"y\"]\n", made(element(TOML, "a", `"x"`), 1), "a = [\"y\"]\n"},
		{"section in use", "[gc]\n\taB = never\n\tauto = 0\n", made(set(GitConfig, "gc.aB", `"never"`), 2), "[gc]\n\tauto = 0\n"},
		{"line in the block", "T\n\n" + Begin + "\nrule\nmine\n" + End + "\nafter\n", Item{Format: Markdown, Value: "rule\n"}, "T\n\nmine\nafter\n"},
		{"key after a table", "[[g]]\nk = 1\n\nmine = 2\n", Item{Format: Paragraph, Value: "[[g]]\nk = 1\n"}, "[[g]]\nk = 1\n\nmine = 2\n"},
	} {
		if got, _ := Remove(s.before, s.item); got != s.after {
			t.Errorf("%s: got %q, want %q", s.name, got, s.after)
		}
	}
}

// Whatever is added is there and loses no byte, and its removal gives the old settings.
func FuzzAddRemove(f *testing.F) {
	all := samples()
	for i, s := range all {
		f.Add(s.before, uint8(i))
		f.Add(s.after, uint8(i))
	}
	f.Fuzz(func(t *testing.T, text string, n uint8) {
		item := all[int(n)%len(all)].item
		_, _ = Remove(text, item)
		added, err := Add(text, &item)
		if err != nil || added == text {
			return
		}
		rest := added
		for _, b := range slices.DeleteFunc([]byte(text), func(b byte) bool { return isBlank(string(b)) }) {
			i := strings.IndexByte(rest, b)
			if i < 0 {
				t.Fatalf("%q has lost a part of %q", added, text)
			}
			rest = rest[i+1:]
		}
		removed, err := Remove(added, item)
		before, _ := Parse(item.Format, text)
		with, _ := Parse(item.Format, added)
		after, _ := Parse(item.Format, removed)
		if with != nil && (!with.Has(item) || err != nil || !reflect.DeepEqual(before, after) && !strings.Contains(text, "nan")) {
			t.Fatalf("%q, then %q, then %q, %v", text, added, removed, err)
		}
	})
}
