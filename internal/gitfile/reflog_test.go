package gitfile

import (
	"bytes"
	"testing"
)

func TestMergeLog(t *testing.T) {
	for _, c := range []struct{ old, present, want string }{
		{"", "", ""},
		{"a\n", "", "a\n"},
		{"", "a\n", "a\n"},
		{"a\nb\n", "a\nb\nc\n", "a\nb\nc\n"},
		{"a\nb\n", "d\nb\nc\n", "a\nb\nd\nc\n"},
		{"a\nb\n", "a\nb\na\n", "a\nb\na\n"},
		{"a\na\n", "a\n", "a\na\n"},
		{"a", "a\nb\n", "a\nb\n"},
		{"a\n", "a", "a\n"},
	} {
		if got := MergeLog([]byte(c.old), []byte(c.present)); string(got) != c.want {
			t.Errorf("MergeLog(%q, %q) = %q, want %q", c.old, c.present, got, c.want)
		}
	}
}

func FuzzMergeLog(f *testing.F) {
	f.Add([]byte("a\nb"), []byte("b\nc\nc\n"))
	f.Fuzz(func(t *testing.T, old, present []byte) {
		merged := MergeLog(old, present)
		if !bytes.HasPrefix(merged, old) {
			t.Fatalf("%q does not start with the old log", merged)
		}
		if again := MergeLog(merged, present); !bytes.Equal(again, merged) {
			t.Fatalf("merging again turns %q into %q", merged, again)
		}
	})
}
