package gitfile

import (
	"bytes"
	"maps"
	"path"
	"strings"
	"testing"
)

const someID = "0123456789abcdef0123456789abcdef01234567"

func TestPackedRefsFromGit(t *testing.T) {
	for _, format := range []string{"sha1", "sha256"} {
		r := newRepo(t, format)
		r.git("commit", "-q", "--allow-empty", "-m", "first")
		r.git("branch", "topic/café")
		r.git("tag", "-am", "one", "v1")
		r.git("tag", "-am", "two", "v2")
		r.git("pack-refs", "--all")
		want := make(map[string]string)
		for line := range strings.Lines(r.git("show-ref")) {
			fields := strings.Fields(line)
			want[fields[1]] = fields[0]
		}
		packed := r.read("packed-refs")
		if got, err := PackedRefs(packed); err != nil || len(got) != 4 || !maps.Equal(got, want) {
			t.Errorf("PackedRefs = %v, %v, want %v", got, err, want)
		}

		r.git("tag", "-d", "v1")
		r.git("branch", "-D", "topic/café")
		got := WithoutPackedRefs(packed, map[string]bool{"refs/tags/v1": true, "refs/heads/topic/café": true, "refs/tags/v2": false})
		if want := r.read("packed-refs"); !bytes.Equal(got, want) {
			t.Errorf("WithoutPackedRefs gives\n%s\nand git\n%s", got, want)
		}
	}
}

func badPackedRefs() map[string]string {
	return map[string]string{
		"ID refs/heads/a":           "line 1 of packed-refs is cut short",
		"\n":                        "object id",
		"abc refs/heads/a\n":        "object id",
		"^ID\n":                     "object id",
		"ID refs/a\n^ID\n^ID\n":     "line 3",
		"ID refs/a\n# comment\n":    "line 2",
		"ID\n":                      "not a path under refs/",
		"ID HEAD\n":                 "not a path under refs/",
		"ID /refs/a\n":              "not a path under refs/",
		"ID refs/\n":                "not a path under refs/",
		"ID refs/../hooks/update\n": "not a path under refs/",
		"ID refs/./a\n":             "not a path under refs/",
		"ID refs//a\n":              "not a path under refs/",
		"ID refs/a\x1b[2J\n":        `"refs/a\x1b[2J"`,
		"ID refs/a\n" + strings.Repeat("f", 40) + " refs/a\n": "second value",
	}
}

func TestPackedRefsRefuses(t *testing.T) {
	for file, want := range badPackedRefs() {
		if _, err := PackedRefs([]byte(strings.ReplaceAll(file, "ID", someID))); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: error %v, want %q", file, err, want)
		}
	}
}

func FuzzPackedRefs(f *testing.F) {
	f.Add([]byte(""), "")
	f.Add([]byte("# pack-refs with: peeled \n"+someID+" refs/a\n^"+someID+"\n"+someID+" refs/b\n"), "refs/a")
	for file := range badPackedRefs() {
		f.Add([]byte(strings.ReplaceAll(file, "ID", someID)), "refs/a")
	}
	f.Fuzz(func(t *testing.T, data []byte, drop string) {
		if !bytes.Equal(WithoutPackedRefs(data, nil), data) {
			t.Fatal("dropping nothing changed the file")
		}
		want, err := PackedRefs(data)
		if err != nil {
			return
		}
		for name := range want {
			if path.Clean(name) != name || !strings.HasPrefix(name, "refs/") {
				t.Fatalf("unsafe name %q", name)
			}
		}
		delete(want, drop)
		if got, err := PackedRefs(WithoutPackedRefs(data, map[string]bool{drop: true})); err != nil || !maps.Equal(got, want) {
			t.Fatalf("after dropping %q: %v, %v, want %v", drop, got, err, want)
		}
	})
}
