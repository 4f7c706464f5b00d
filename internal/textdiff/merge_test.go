package textdiff

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"
)

func gitMerge(t *testing.T, dir string, base, ours, theirs []byte) ([]byte, bool) {
	t.Helper()
	for name, data := range map[string][]byte{"base": base, "ours": ours, "theirs": theirs} {
		writeSide(t, filepath.Join(dir, name), Side{modeFile, data})
	}
	return git(t, dir, nil, "merge-file", "-pq", "ours", "base", "theirs")
}

func TestMerge(t *testing.T) {
	const conflict = "!"
	// Each letter is a line, and a final "$" takes the last newline away.
	expand := func(letters string) []byte { return bytes.TrimSuffix(text(letters), []byte("\n$\n")) }
	cases := []struct{ base, ours, theirs, want, wantTouching string }{
		{"", "", "", "", ""},
		{"abc", "abc", "", "", ""},
		{"abc", "Xbc", "abY", "XbY", "XbY"},
		{"abc", "aXc", "aXc", "aXc", "aXc"},
		{"abcde", "aXcde", "aXcdY", "aXcdY", "aXcdY"},
		{"abc", "aXc", "aYc", conflict, conflict},
		{"abc", "aXc", "ac", conflict, conflict},
		{"abc", "aXbc", "aYbc", conflict, conflict},
		{"", "X", "Y", conflict, conflict},
		{"abcd", "ad", "abXcd", conflict, conflict},
		{"abcd", "aXcd", "abYd", conflict, "aXYd"},
		{"abc", "abcX", "a", conflict, "aX"},
		{"abc", "aXbc", "aYc", conflict, "aXYc"},
		{"abc", "XbZ", "aYc", conflict, "XYZ"},
		{"abc", "aXYc", "abYc", conflict, conflict},
		{"abc", "aXYc", "aXbc", conflict, conflict},
		{"abc$", "Xbc$", "abc", "Xbc", "Xbc"},
		{"ab", "aX$", "abY", conflict, conflict},
		{"a\rb\xff", "X\rb\xff", "a\rb\xfe", "X\rb\xfe", "X\rb\xfe"},
		// Both sides remove or add one of several equal lines, which is one edit.
		{"abrrrc", "Xbrrc", "abrrc", "Xbrrc", "Xbrrc"},
		{"abrrcd", "Xbrrrcd", "abrrrcY", "XbrrrcY", "XbrrrcY"},
	}
	for _, c := range cases {
		for touching, want := range map[bool]string{false: c.want, true: c.wantTouching} {
			for _, sides := range [][2]string{{c.ours, c.theirs}, {c.theirs, c.ours}} {
				got, ok := Merge(expand(c.base), expand(sides[0]), expand(sides[1]), touching)
				if ok != (want != conflict) || ok && !bytes.Equal(got, expand(want)) {
					t.Errorf("base %q, sides %q, touching %v: got %q, %v, want %q", c.base, sides, touching, got, ok, want)
				}
			}
		}
	}
	dir := t.TempDir()
	for _, c := range cases {
		got, ok := gitMerge(t, dir, expand(c.base), expand(c.ours), expand(c.theirs))
		if ok != (c.want != conflict) || ok && !bytes.Equal(got, expand(c.want)) {
			t.Errorf("%q: git gives %q, %v", c, got, ok)
		}
	}
}

// mutate replaces a few short runs of lines with common ones.
func mutate(random *rand.Rand, data []byte) []byte {
	lines := slices.Collect(bytes.Lines(data))
	for range 1 + random.IntN(3) {
		at := random.IntN(len(lines) + 1)
		lines = slices.Replace(lines, at, min(at+random.IntN(3), len(lines)), randomText(random, random.IntN(3)))
	}
	return bytes.Join(lines, nil)
}

// When the lines of the base differ from each other, there is one right answer.
func TestMergeAgreesWithGit(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 5))
	dir := t.TempDir()
	outcomes := make(map[bool]int)
	for range 200 {
		base := text("0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ")
		shared := base
		if random.IntN(3) == 0 {
			shared = bytes.Replace(base, text("IJ"), text("*"), 1)
		}
		ours, theirs := mutate(random, shared), mutate(random, shared)
		want, wantOK := gitMerge(t, dir, base, ours, theirs)
		if got, ok := Merge(base, ours, theirs, false); ok != wantOK || ok && !bytes.Equal(got, want) {
			t.Fatalf("ours %q, theirs %q: got %q, %v; git gives %q, %v", ours, theirs, got, ok, want, wantOK)
		}
		outcomes[wantOK]++
	}
	if outcomes[true] < 20 || outcomes[false] < 20 {
		t.Errorf("too few of one outcome to mean much: %v", outcomes)
	}
}

func TestMergeOfManyScatteredEdits(t *testing.T) {
	version := func(ours, theirs bool) []byte {
		var data []byte
		for i := range 50000 {
			switch {
			case ours && i%40 == 1:
				data = fmt.Appendf(data, "ours %d\n}\n", i)
			case theirs && i%40 == 21:
			case i%2 == 0:
				data = append(data, "}\n"...)
			default:
				data = fmt.Appendf(data, "line %d\n", i)
			}
		}
		return data
	}
	if got, ok := Merge(version(false, false), version(true, false), version(false, true), false); !ok || !bytes.Equal(got, version(true, true)) {
		t.Errorf("ok = %v, with %d lines", ok, countLines(got))
	}
}

// checkMerge holds for any input, however many alignments it allows.
func checkMerge(t *testing.T, base, ours, theirs []byte, touching bool) {
	t.Helper()
	for _, sides := range [][2][]byte{{ours, base}, {base, ours}, {ours, ours}} {
		if got, ok := Merge(base, sides[0], sides[1], touching); !ok || !bytes.Equal(got, ours) {
			t.Fatalf("base %q, sides %q: got %q, %v", base, sides, got, ok)
		}
	}
	merged, ok := Merge(base, ours, theirs, touching)
	if swapped, swappedOK := Merge(base, theirs, ours, touching); ok != swappedOK || !bytes.Equal(merged, swapped) {
		t.Fatalf("base %q, ours %q, theirs %q: the order of the sides matters", base, ours, theirs)
	}
	if !ok {
		return
	}
	counts := make(map[string][4]int)
	for i, data := range [][]byte{base, ours, theirs, merged} {
		for line := range bytes.Lines(data) {
			c := counts[string(line)]
			c[i]++
			counts[string(line)] = c
		}
	}
	for line, c := range counts {
		if c[0] == 0 && c[3] < max(c[1], c[2]) || c[3] > c[1]+c[2] {
			t.Fatalf("base %q, ours %q, theirs %q: %q loses or repeats %q", base, ours, theirs, merged, line)
		}
	}
}

func TestMergeOfRepetitiveText(t *testing.T) {
	random := rand.New(rand.NewPCG(6, 6))
	for i := range 3000 {
		base := randomText(random, random.IntN(30))
		checkMerge(t, base, mutate(random, base), mutate(random, base), i%2 == 0)
	}
}

func FuzzMerge(f *testing.F) {
	f.Add(text("abc"), text("Xbc"), text("abY"), false)
	f.Add(text("aab"), text("aX"), []byte("a\nb\nc"), true)
	f.Fuzz(checkMerge)
}
