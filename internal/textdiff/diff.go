// Package textdiff compares, merges and writes patches for files, line by line
// and by git's conventions. A line is any bytes up to and including a newline,
// or up to the end of the file.
//
// Work is bounded on any input. Past the bounds a difference is still correct,
// only coarser than it could be.
package textdiff

import "bytes"

// IsText reports whether git would treat data as text, which is when its first
// 8000 bytes hold no NUL.
func IsText(data []byte) bool {
	return bytes.IndexByte(data[:min(len(data), 8000)], 0) < 0
}

// Count returns how many lines the change from old to new adds and deletes.
func Count(old, new []byte) (added, deleted int) {
	for _, h := range diff(old, new) {
		added += countLines(h.new.of(new))
		deleted += countLines(h.old.of(old))
	}
	return added, deleted
}

// A span is a run of whole lines, as byte offsets.
type span struct{ start, end int }

func (s span) of(data []byte) []byte { return data[s.start:s.end] }
func (s span) empty() bool           { return s.start == s.end }

// A hunk replaces a span of the old file with a span of the new one.
type hunk struct{ old, new span }

// maxLines bounds memory. If either file has more lines than this between the
// first difference and the last, they all make one hunk.
const maxLines = 1 << 21

// diff returns the hunks that turn old into new, in order and with at least
// one unchanged line between any two.
func diff(old, new []byte) []hunk {
	head := commonHead(old, new)
	tail := commonTail(old[head:], new[head:])
	whole := hunk{span{head, len(old) - tail}, span{head, len(new) - tail}}
	m, n := countLines(whole.old.of(old)), countLines(whole.new.of(new))
	switch {
	case m == 0 && n == 0:
		return nil
	case m == 0 || n == 0 || max(m, n) > maxLines:
		return []hunk{whole}
	}

	a, b := splitLines(old, whole.old, m), splitLines(new, whole.new, n)
	var hunks []hunk
	i, j := 0, 0
	for _, p := range append(pairLines(a, b), pair{int32(m), int32(n)}) {
		x, y := int(p.a), int(p.b)
		if x > i || y > j {
			hunks = append(hunks, hunk{span{a.offsets[i], a.offsets[x]}, span{b.offsets[j], b.offsets[y]}})
		}
		i, j = x+1, y+1
	}
	return settle(hunks, old, new)
}
