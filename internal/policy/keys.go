package policy

import (
	"slices"
	"strings"
	"time"

	"github.com/belay-sh/belay/internal/ignore"
)

// A key is one row of the table of what a policy file can set.
type key struct {
	name  string
	shape shape
	// example is a valid value, for messages.
	example string
	// parse checks one value. It is nil for paths, which depend on the level
	// that names them and on each other.
	parse func(text string) (change, *problem)

	// For paths: where they go, where their flag is and what they do.
	paths  func(*Policy) *[]string
	flag   func(Flags) []string
	access access
}

// shape is the TOML that a key takes.
type shape int

const (
	stringList shape = iota
	oneString
	stringOrInteger
	number
	boolean
	portList  // of strings or integers
	arguments // of a command: a list that is one value
)

func (s shape) isList() bool { return s == stringList || s == portList }

// A change applies one value to p. It reports whether that needs trust, given
// what p held before.
type change func(p *Policy) (needsTrust bool)

func keys() []key {
	return append([]key{
		pathKey("read", canRead, func(p *Policy) *[]string { return &p.Read }, func(f Flags) []string { return f.Read }),
		pathKey("write", canWrite, func(p *Policy) *[]string { return &p.Write }, func(f Flags) []string { return f.Write }),
		pathKey("hide", hidden, func(p *Policy) *[]string { return &p.Hide }, func(f Flags) []string { return f.Hide }),
		pathKey("socket", canConnect, func(p *Policy) *[]string { return &p.Sockets }, func(f Flags) []string { return f.Sockets }),
		{name: "exclude", shape: stringList, example: `["*.iso", "/data/"]`, parse: parseExclude},
		sizeKey("max_file_size", lower, func(p *Policy) *int64 { return &p.MaxFileSize }),
		sizeKey("max_rebuildable_size", lower, func(p *Policy) *int64 { return &p.MaxRebuildableSize }),
		// A higher limit would let a project fill the user's disk.
		sizeKey("max_store_size", different, func(p *Policy) *int64 { return &p.MaxStoreSize }),
		ageKey("keep", func(p *Policy) *time.Duration { return &p.Keep }),
		ageKey("keep_rebuildable", func(p *Policy) *time.Duration { return &p.KeepRebuildable }),
	}, slices.Concat(cageKeys(), guardKeys(), remoteKeys(), verifyKeys())...)
}

func lower(value, before int64) bool     { return value < before }
func different(value, before int64) bool { return value != before }

func pathKey(name string, a access, paths func(*Policy) *[]string, flag func(Flags) []string) key {
	return key{name: name, shape: stringList, example: `["~/one", "../two"]`, paths: paths, flag: flag, access: a}
}

func sizeKey(name string, needsTrust func(value, before int64) bool, field func(*Policy) *int64) key {
	return key{name: name, shape: stringOrInteger, example: `"2GiB"`, parse: func(text string) (change, *problem) {
		size, bad := parseSize(text)
		return func(p *Policy) bool {
			before := *field(p)
			*field(p) = size
			return needsTrust(size, before)
		}, bad
	}}
}

func ageKey(name string, field func(*Policy) *time.Duration) key {
	return key{name: name, shape: oneString, example: `"30d"`, parse: func(text string) (change, *problem) {
		age, bad := parseDuration(text)
		// "6m" meant as months, or "0d" as for ever, would erase the history.
		if bad == nil && age < time.Hour {
			bad = &problem{"is less than an hour (m means minutes)", `give hours, days or weeks, such as "30d"`}
		}
		return func(p *Policy) bool {
			before := *field(p)
			*field(p) = age
			return age < before
		}, bad
	}}
}

func parseExclude(pattern string) (change, *problem) {
	if err := ignore.Check(pattern); err != nil {
		return nil, &problem{err.Cause, err.Remedy}
	}
	if strings.HasPrefix(pattern, "~/") {
		return nil, &problem{"is not a pattern for the workspace", `write it as in a .gitignore file, such as "/data/"`}
	}
	return func(p *Policy) bool {
		p.Exclude = append(p.Exclude, pattern)
		// A negated pattern can only bring files back into history.
		return !strings.HasPrefix(pattern, "!")
	}, nil
}
