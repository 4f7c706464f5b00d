// Package refs decides which updates of a remote's refs may pass.
package refs

import (
	"slices"
	"strings"
)

// Branches is the prefix of a branch's full name.
const Branches = "refs/heads/"

// A Change is what an update does to its ref.
type Change int

// The changes. Create and Advance lose nothing.
const (
	Rewrite Change = iota
	Delete
	Create
	Advance
)

// An Update is one ref of a push. An absent side has the id "".
type Update struct {
	Ref, Old, New string
	Change        Change
	// Default is set for the remote's default branch, and for its other names.
	Default bool
}

// An Action is what becomes of an update.
type Action int

// The actions, the strictest first.
const (
	Deny Action = iota
	Ask
	Allow
)

// Rules holds patterns that passed [ValidPattern]. Each is a branch's name or a
// full ref, in which * stands for any text. With + before it, one in Allow covers
// rewriting too, and the others cover only that. With : it covers only deleting.
type Rules struct{ Allow, Ask, Deny []string }

// Judge returns the action, and the pattern that gave it unless the default did.
// The longest pattern wins, and of equals the strictest. But one that asks about every
// update of a ref does not lift a ban on rewriting or deleting.
func (r Rules) Judge(u Update) (action Action, pattern string) {
	action, longest := Ask, -1
	if u.Change >= Create && !u.Default && isPlainBranch(u.Ref) {
		action = Allow
	}
	banned := false
	for a, patterns := range [...][]string{Deny: r.Deny, Ask: r.Ask, Allow: r.Allow} {
		for _, p := range patterns {
			mark, glob := split(p)
			if !covers(Action(a), mark, glob, u) || banned && Action(a) == Ask && mark == "" {
				continue
			}
			banned = banned || Action(a) == Deny && mark != ""
			if length := len(glob) - strings.Count(glob, "*"); length > longest {
				action, pattern, longest = Action(a), p, length
			}
		}
	}
	return action, pattern
}

func covers(action Action, mark, glob string, u Update) bool {
	if action != Allow {
		// Some servers take names that differ in case for one ref.
		return (mark == "" || mark == "+" && u.Change == Rewrite || mark == ":" && u.Change == Delete) &&
			match(strings.ToLower(glob), strings.ToLower(u.Ref))
	}
	if u.Default && strings.Contains(glob, "*") {
		return false
	}
	return (mark == ":") == (u.Change == Delete) && (mark == "+" || u.Change != Rewrite) && match(glob, u.Ref)
}

// isPlainBranch is false for a branch such as origin/HEAD or refs/heads/main, which
// other people's git could take for another ref.
func isPlainBranch(ref string) bool {
	name, ok := strings.CutPrefix(ref, Branches)
	parts := strings.Split(name, "/")
	return ok && !slices.Contains([]string{"refs", "heads", "tags", "remotes"}, parts[0]) && !strings.EqualFold(parts[len(parts)-1], "HEAD")
}

func split(pattern string) (mark, glob string) {
	if glob = strings.TrimLeft(pattern, "+:"); len(glob) < len(pattern) {
		mark, glob = pattern[:1], pattern[1:]
	}
	if !strings.HasPrefix(glob, "refs/") {
		glob = Branches + glob
	}
	return mark, glob
}

func match(glob, name string) bool {
	parts := strings.Split(glob, "*")
	name, ok := strings.CutPrefix(name, parts[0])
	if len(parts) == 1 {
		return ok && name == ""
	}
	for i := 1; ok && i < len(parts)-1; i++ {
		_, name, ok = strings.Cut(name, parts[i])
	}
	return ok && strings.HasSuffix(name, parts[len(parts)-1])
}

// ValidPattern reports whether a pattern could match a ref.
func ValidPattern(pattern string) bool {
	_, glob := split(pattern)
	return Valid(strings.ReplaceAll(glob, "*", "x"))
}

// Valid reports whether name is a full ref of at most 1,024 bytes that git takes.
func Valid(name string) bool {
	forbidden := func(r rune) bool { return r <= ' ' || r == 0x7f || strings.ContainsRune(`~^:?*[\`, r) }
	if !strings.HasPrefix(name, "refs/") || len(name) > 1024 || strings.ContainsFunc(name, forbidden) ||
		strings.Contains(name, "..") || strings.Contains(name, "@{") || strings.HasSuffix(name, ".") {
		return false
	}
	return !slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool {
		return part == "" || part[0] == '.' || strings.HasSuffix(part, ".lock")
	})
}

// Why says what makes an update need the user, by default.
func (u Update) Why() string {
	switch {
	case u.Change == Delete:
		return "it deletes the ref"
	case u.Change == Rewrite:
		return "it rewrites history"
	case u.Default:
		return "it is the default branch"
	case strings.HasPrefix(u.Ref, "refs/tags/"):
		return "it is a tag"
	}
	return "it is not an ordinary branch"
}
