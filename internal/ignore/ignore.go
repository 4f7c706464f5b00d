// Package ignore matches paths against gitignore patterns.
//
// Patterns and paths are bytes, as they are to git: matching is case-sensitive,
// and "?" stands for one byte, not one character.
package ignore

import (
	"fmt"
	"strings"
)

// A List is the patterns of one file, in order. The zero value and nil match
// nothing. A List is safe for concurrent use.
type List struct {
	patterns []pattern
}

type pattern struct {
	negated bool
	dirOnly bool
	// anchored patterns apply to the whole path. The others have one segment,
	// which applies to the last name.
	anchored bool
	segments []segment
}

// Parse reads one .gitignore file. Like git, it drops the patterns that cannot
// match anything.
func Parse(data []byte) *List {
	list := new(List)
	for line := range strings.SplitSeq(strings.TrimPrefix(string(data), "\uFEFF"), "\n") {
		line = strings.TrimSuffix(line, "\r")
		// Git holds each line as a C string.
		line, _, _ = strings.Cut(line, "\x00")
		if p, flaw := parsePattern(line); flaw == nil {
			list.patterns = append(list.patterns, p)
		}
	}
	return list
}

// Compile makes a List of patterns that were given one by one. Whatever Parse
// would drop, including a blank or a comment, is an error.
func Compile(patterns []string) (*List, error) {
	list := &List{patterns: make([]pattern, len(patterns))}
	for i, text := range patterns {
		var flaw *Flaw
		if list.patterns[i], flaw = parsePattern(text); flaw != nil {
			return nil, fmt.Errorf("pattern %q %s; %s", text, flaw.Cause, flaw.Remedy)
		}
	}
	return list, nil
}

// A Flaw is why a pattern is not valid. Its Cause is a sentence that lacks the
// pattern as its subject.
type Flaw struct{ Cause, Remedy string }

// Check returns what Compile would refuse a pattern for, or nil.
func Check(pattern string) *Flaw {
	_, flaw := parsePattern(pattern)
	return flaw
}

// Match reports whether any pattern matches path and, if so, whether the last
// one to do so ignores it. The path is slash-separated and relative to the
// folder of the patterns' file. Match does not look at parents: it is for the
// caller to treat everything in an ignored folder as ignored.
func (l *List) Match(path string, isDir bool) (ignored, matched bool) {
	if l == nil || path == "" {
		return false, false
	}
	name := path[strings.LastIndexByte(path, '/')+1:]
	for i := len(l.patterns) - 1; i >= 0; i-- {
		p := &l.patterns[i]
		switch {
		case p.dirOnly && !isDir:
		case p.anchored && matchPath(p.segments, path), !p.anchored && p.segments[0].match(name):
			return !p.negated, true
		}
	}
	return false, false
}

func parsePattern(text string) (pattern, *Flaw) {
	if strings.ContainsAny(text, "\x00\n") {
		return pattern{}, &Flaw{"holds a line break or NUL", "give one pattern per entry"}
	}
	if strings.HasPrefix(text, "#") {
		return pattern{}, &Flaw{`is a comment`, `write \# for a name that starts with #`}
	}
	var p pattern
	text, p.negated = strings.CutPrefix(trimTrailingSpaces(text), "!")
	text, p.dirOnly = strings.CutSuffix(text, "/")
	p.anchored = strings.Contains(text, "/")
	text = strings.TrimPrefix(text, "/")
	if text == "" {
		return pattern{}, &Flaw{"names nothing", "give a name or remove it"}
	}
	var flaw *Flaw
	p.segments, flaw = parseSegments(text)
	return p, flaw
}

func trimTrailingSpaces(text string) string {
	trimmed := strings.TrimRight(text, " ")
	backslashes := len(trimmed) - len(strings.TrimRight(trimmed, `\`))
	if backslashes%2 == 1 && len(trimmed) < len(text) {
		return text[:len(trimmed)+1]
	}
	return trimmed
}
