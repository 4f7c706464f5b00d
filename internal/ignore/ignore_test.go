package ignore

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// In these cases a path that ends in a slash is a folder, and whatever lies in
// an ignored folder is ignored.
type matchCase struct {
	file          string
	ignored, kept []string
}

func matchCases() []matchCase {
	type paths = []string
	return []matchCase{
		{"", nil, paths{"a"}},
		{"a", paths{"a", "x/a", "y/a/", "z/a/b"}, paths{"ab", "ba", "A"}},
		{"*.o", paths{"a.o", ".o", "x/b.o"}, paths{"a.oo", "o"}},
		{"a*a", paths{"aa", "aba"}, paths{"a", "ab/a"}},
		{"a*b*c", paths{"abc", "aXbXbXc"}, paths{"acb", "ac"}},
		{"out/", paths{"out/", "x/out/", "y/out/f"}, paths{"z/out"}},
		{"/a", paths{"a"}, paths{"x/a"}},
		{"a/b", paths{"a/b"}, paths{"x/a/b", "b"}},
		{"a/*.c", paths{"a/x.c"}, paths{"a/b/x.c"}},
		{"/*/b", paths{"a/b"}, paths{"b", "x/y/b"}},
		{"**/a/b", paths{"a/b", "x/y/a/b", "a/a/b"}, paths{"a/x/b"}},
		{"a/**", paths{"a/b", "a/c/d"}, paths{"a/", "x/a/b"}},
		{"a/**/", paths{"a/b/"}, paths{"a/", "a/f"}},
		{"a/**/b", paths{"a/b", "a/x/y/b"}, paths{"a/xb", "b"}},
		{"a/***/**/b", paths{"a/b", "a/x/y/b"}, paths{"a/c"}},
		{"**", paths{"a", "b/c"}, nil},
		{"a**b", paths{"ab", "axb"}, paths{"ax/b"}},
		{"a/**b", paths{"a/b", "a/xb"}, paths{"a/x/b"}},
		{`**\/b`, paths{"x/b", "x/y/b"}, paths{"b"}},
		{`a\/b`, paths{"a/b"}, paths{"x/a/b"}},
		{"a?c", paths{"abc", "a\xffc"}, paths{"ac", "a/c", "aéc"}},
		{"*.log\n!keep.log", paths{"a.log"}, paths{"keep.log", "x/keep.log"}},
		{"!keep.log\n*.log", paths{"keep.log"}, nil},
		{"d\n!d/keep", paths{"d/keep"}, nil},
		{"*\n!*/\n!*.c", paths{"x/a.h"}, paths{"x/", "x/a.c"}},
		{"#a\n #b", paths{" #b"}, paths{"#a", "a"}},
		{"\\#a\n\\!b", paths{"#a", "!b"}, paths{"b"}},
		{`\*\?\[`, paths{"*?["}, paths{"ab["}},
		{"a  \nb\\  \nc\\\\ \nd\t", paths{"a", "b ", `c\`, "d\t"}, paths{"a ", "b", "b  ", "d"}},
		{"\uFEFFa\r\nb \r\n\r\nc\r", paths{"a", "b", "c"}, paths{"a\r"}},
		{"a\x00b", paths{"a"}, paths{"b"}},
		{"caf\xe9*\né", paths{"caf\xe9.txt", "é"}, paths{"café"}},
		{"{a,b}", paths{"{a,b}"}, paths{"a"}},
		{"[a-c]x", paths{"ax", "cx"}, paths{"dx", "-x"}},
		{"[!a]x\n[^b]y", paths{"bx", "ay"}, paths{"ax", "by"}},
		{"[]a]\nx[a-]", paths{"]", "a", "x-"}, paths{"b", "xb"}},
		{`[a-c-e]`, paths{"b", "-", "e"}, paths{"d"}},
		{`[z-a]`, paths{"z"}, paths{"a", "m"}},
		{`[\]\\]`, paths{"]", `\`}, paths{"a"}},
		{"a[/x]b", paths{"axb"}, paths{"a/b", "d/axb"}},
		{"[[:digit:][:upper:]]", paths{"1", "A"}, paths{"a"}},
		{"x[[:space:]]", paths{"x ", "x\t", "x\n"}, paths{"x\v", "xs"}},
		{"[[:a]", paths{"[", "a"}, paths{"b"}},
		{"[a\n[[:nope:]]\nb\\\n./c\nd//e\n!\n/\nok", paths{"ok"}, paths{"[a", "n", "b", `b\`, "c", "d/e", "!"}},
	}
}

// ignores does the caller's part, which is to look at parents first.
func ignores(l *List, path string) bool {
	for i := range len(path) {
		if path[i] == '/' {
			if ignored, _ := l.Match(path[:i], true); ignored {
				return true
			}
		}
	}
	if strings.HasSuffix(path, "/") {
		return false
	}
	ignored, _ := l.Match(path, false)
	return ignored
}

func TestMatch(t *testing.T) {
	for _, c := range matchCases() {
		list := Parse([]byte(c.file))
		for _, path := range slices.Concat(c.ignored, c.kept) {
			if got, want := ignores(list, path), slices.Contains(c.ignored, path); got != want {
				t.Errorf("file %q, path %q: ignored = %v, want %v", c.file, path, got, want)
			}
		}
	}
}

func TestMatchTellsNegatedFromUnmatched(t *testing.T) {
	list := Parse([]byte("*.o\n!b.o"))
	for _, c := range []struct {
		list             *List
		path             string
		ignored, matched bool
	}{
		{list, "a.o", true, true},
		{list, "b.o", false, true},
		{list, "c", false, false},
		{list, "a.o/c", false, false},
		{Parse([]byte("*")), "", false, false},
		{nil, "a", false, false},
		{new(List), "a", false, false},
	} {
		if ignored, matched := c.list.Match(c.path, false); ignored != c.ignored || matched != c.matched {
			t.Errorf("Match(%q) = %v, %v, want %v, %v", c.path, ignored, matched, c.ignored, c.matched)
		}
	}
}

func TestCompileRefuses(t *testing.T) {
	for pattern, want := range map[string]string{
		"":           "names nothing",
		"/":          "names nothing",
		"! ":         "names nothing",
		"#a":         "is a comment",
		"a\nb":       "line break",
		"[a":         "never closed",
		"[[:nope:]]": "unknown class",
		`build\`:     "ends in a backslash",
		"./build":    "no path has",
		"../x":       "no path has",
		"a//b":       "no path has",
	} {
		_, err := Compile([]string{"fine", pattern})
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), fmt.Sprintf("%q", pattern)) {
			t.Errorf("Compile(%q) = %v, want the pattern and %q", pattern, err, want)
		}
	}
}

// A backtracking matcher would never finish these.
func TestManyStars(t *testing.T) {
	for pattern, path := range map[string]string{
		strings.Repeat("*a", 60) + "*b*":       strings.Repeat("a", 255),
		strings.Repeat("**/a*/", 60) + "**/b*": strings.Repeat("a/", 500) + "a",
	} {
		list := Parse([]byte(pattern))
		if _, matched := list.Match(path, false); matched {
			t.Errorf("%q matched a path without b", pattern)
		}
		if _, matched := list.Match(strings.TrimSuffix(path, "a")+"b", false); !matched {
			t.Errorf("%q missed a path that ends in b", pattern)
		}
	}
}

func TestMatchDoesNotAllocate(t *testing.T) {
	list := Parse([]byte("node_modules\n*.o\n/build/\n**/a/*.[ch]\n"))
	if n := testing.AllocsPerRun(10, func() { list.Match("src/a/main.go", false) }); n != 0 {
		t.Errorf("Match allocates %v times", n)
	}
}

func FuzzParse(f *testing.F) {
	for _, c := range matchCases() {
		f.Add(c.file, slices.Concat(c.ignored, c.kept)[0])
	}
	f.Fuzz(func(t *testing.T, file, path string) {
		ignored, matched := Parse([]byte(file)).Match(path, true)
		if ignored && !matched {
			t.Fatal("ignored without a match")
		}
		if list, err := Compile([]string{file}); err == nil && !strings.ContainsAny(file, "\uFEFF\r") {
			if i, m := list.Match(path, true); i != ignored || m != matched {
				t.Fatalf("Compile gives %v, %v and Parse %v, %v", i, m, ignored, matched)
			}
		}
	})
}

func BenchmarkMatch(b *testing.B) {
	var file []byte
	for i := range 50 {
		file = fmt.Appendf(file, "name%d\n*.ext%d\n", i, i)
	}
	list := Parse(file)
	for b.Loop() {
		list.Match("drivers/net/ethernet/main.c", false)
	}
}
