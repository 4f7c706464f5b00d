package gitfile

import (
	"bytes"
	"maps"
	"slices"
	"strings"
)

// A Way is how a ref has changed.
type Way uint8

// The ways.
const (
	Moved Way = iota // to where cannot be told
	Made             // with Commits on top of what was checked out, if it was
	Deleted
	Ahead     // by Commits
	Back      // by Commits
	Rewritten // so that neither commit leads to the other
)

// A Move is the change of one ref. Commits are counted along first parents.
type Move struct {
	Ref     string
	Way     Way
	Commits int
}

// How many commits a walk reads, and for how many refs.
const maxCommits, maxWalked = 1000, 20

// Moves compares two states of a git folder, in which the files at these paths differ. It
// follows branches and a detached HEAD through their commits, and other refs not.
func Moves(before, after Folder, paths []string, objects *Objects) (moves []Move) {
	names := map[string]bool{}
	var packed [2]map[string]string
	for _, name := range paths {
		if strings.HasPrefix(name, "refs/") && !strings.HasSuffix(name, ".lock") || name == "HEAD" {
			names[name] = true
		}
	}
	value := func(side int, name string) (ID, bool) {
		f := []Folder{before, after}[side]
		if data := f.Read(name); data != nil {
			return ParseID(string(bytes.TrimSpace(data)))
		} else if packed[side] == nil {
			packed[side], _ = PackedRefs(f.Read("packed-refs"))
		}
		return ParseID(packed[side][name])
	}
	if slices.Contains(paths, "packed-refs") {
		for side, f := range []Folder{before, after} {
			packed[side], _ = PackedRefs(f.Read("packed-refs"))
			for name := range packed[side] {
				names[name] = true
			}
		}
	}
	walked := 0
	for _, name := range slices.Sorted(maps.Keys(names)) {
		from, had := value(0, name)
		to, has := value(1, name)
		m := Move{Ref: name}
		follow := walked < maxWalked && (name == "HEAD" || strings.HasPrefix(name, "refs/heads/"))
		switch {
		case from == to, name == "HEAD" && had != has:
			continue
		case !has:
			m.Way = Deleted
		case !had && follow:
			head, _ := Resolve(before, before, "HEAD")
			n, _ := objects.distance(to, head)
			m.Way, m.Commits, walked = Made, max(n, 0), walked+1
		case !had:
			m.Way = Made
		case follow:
			m.Way, m.Commits = objects.relate(from, to)
			walked++
		}
		moves = append(moves, m)
	}
	return moves
}

func (o *Objects) relate(from, to ID) (Way, int) {
	ahead, sure := o.distance(to, from)
	if ahead >= 0 {
		return Ahead, ahead
	} else if back, alsoSure := o.distance(from, to); back >= 0 {
		return Back, back
	} else if sure && alsoSure {
		return Rewritten, 0
	}
	return Moved, 0
}

// distance returns after how many first parents from is, or has as a parent, the commit to,
// or -1. An empty to stands for the start of history. sure says that all were read.
func (o *Objects) distance(from, to ID) (n int, sure bool) {
	for start := o.Spent; from != to; n++ {
		if from == "" {
			return -1, true
		}
		data, err := o.ReadAs(Commit, from)
		if err != nil || n == maxCommits || o.Spent-start > MaxObject {
			return -1, false
		}
		header, _, _ := strings.Cut(string(data), "\n\n")
		from = ""
		for line := range strings.Lines(header) {
			if text, ok := strings.CutPrefix(strings.TrimSpace(line), "parent "); ok {
				if id, _ := ParseID(text); from == "" || id == to {
					from = id
				}
			}
		}
	}
	return n, true
}
