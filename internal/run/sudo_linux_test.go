package run

import (
	"strings"
	"testing"
)

func TestNamedFolder(t *testing.T) {
	for args, want := range map[string]string{
		"":                                 ".",
		"-C":                               ".",
		"-C a undo":                        "a",
		"undo 3 --force -Ca":               "a",
		"log --workspace=a -- -C b":        "a",
		"run --user agent --workspace a x": "a",
		"run --memory=1G --json -C a x":    "a",
		"run make -C sub":                  ".",
		"run --json make -C sub":           ".",
		"-C a run --procs 5 make -C sub":   "a",
	} {
		if got := namedFolder(strings.Fields(args)); got != want {
			t.Errorf("%q: got %q, want %q", args, got, want)
		}
	}
}
