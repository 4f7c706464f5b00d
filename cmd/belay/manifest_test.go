//go:build linux

package main

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rogpeppe/go-internal/testscript"
)

// A manifest is all that can be said of a folder's entries.
type manifest struct {
	dir     string
	entries []manifestEntry
}

type manifestEntry struct {
	path, content string
	mode          fs.FileMode
	time          int64
}

func readManifest(dir string) (manifest, error) {
	m := manifest{dir: dir}
	err := filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		e := manifestEntry{path: "." + path[len(dir):], mode: info.Mode(), time: info.ModTime().UnixNano()}
		switch e.mode.Type() {
		case 0:
			var data []byte
			data, err = os.ReadFile(path)
			e.content = fmt.Sprintf("%x", sha256.Sum256(data))
		case fs.ModeSymlink:
			e.content, err = os.Readlink(path)
		}
		m.entries = append(m.entries, e)
		return err
	})
	return m, err
}

func (m manifest) lines(times, git bool) (lines []string) {
	for _, e := range m.entries {
		if !times {
			e.time = 0
		}
		if git || !strings.Contains(e.path+"/", "/.git/") {
			lines = append(lines, fmt.Sprintf("%q %v %d %q", e.path, e.mode, e.time, e.content))
		}
	}
	return lines
}

func mark(ts *testscript.TestScript, _ bool, args []string) {
	m, err := readManifest(ts.MkAbs(append(args, ".")[1]))
	ts.Check(err)
	stateOf(ts).marks[args[0]] = m
}

func same(ts *testscript.TestScript, neg bool, args []string) {
	then, ok := stateOf(ts).marks[args[0]]
	if !ok {
		ts.Fatalf("nothing is marked %s", args[0])
	}
	now, err := readManifest(then.dir)
	ts.Check(err)
	times, git := !slices.Contains(args, "-times"), !slices.Contains(args, "-git")
	was, is := then.lines(times, git), now.lines(times, git)
	if neg == slices.Equal(was, is) {
		only := func(these, others []string) string {
			return strings.Join(slices.DeleteFunc(slices.Clone(these), func(line string) bool { return slices.Contains(others, line) }), "\n")
		}
		ts.Fatalf("only then:\n%s\nonly now:\n%s", only(was, is), only(is, was))
	}
}
