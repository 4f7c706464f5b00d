package textdiff

import (
	"slices"
	"sort"
)

// A pair says that line a of the old file is kept as line b of the new one.
type pair struct{ a, b int32 }

const (
	// maxEdits is how far one search looks. Its time and memory are quadratic in this.
	maxEdits = 1024
	// maxSteps bounds all searches for one pair of files, at about a second.
	maxSteps = 1 << 27
)

// pairLines returns a common subsequence of a and b. It is the longest one if
// the shared lines are within maxEdits of each other. If not, the lines that
// are unique on both sides are paired first, as in patience diff, and the
// stretches between them are searched separately.
func pairLines(a, b lines) []pair {
	inA, inB := sharedLines(a, b)
	s := searcher{a: inA.ids, b: inB.ids, steps: maxSteps}
	s.pairs = make([]pair, 0, min(len(s.a), len(s.b))+1)
	start, end := pair{}, pair{int32(len(s.a)), int32(len(s.b))}
	if s.search(start, end) != end {
		s.pairs = s.pairs[:0]
		for _, anchor := range longestRising(uniquePairs(s.a, s.b, a.len())) {
			s.cover(start, anchor)
			s.pairs = append(s.pairs, anchor)
			start = pair{anchor.a + 1, anchor.b + 1}
		}
		s.cover(start, end)
	}
	for i, p := range s.pairs {
		s.pairs[i] = pair{inA.numbers[p.a], inB.numbers[p.b]}
	}
	return s.pairs
}

type searcher struct {
	a, b  []int32
	pairs []pair
	steps int
	// reach holds a row for each number of edits d, starting at d(d+1)/2. Its
	// item i is how far into a the best path with i deletions and d-i
	// insertions gets, or -1 if there is no such path.
	reach []int32
}

// cover pairs what it can from start to end, one search after another.
func (s *searcher) cover(start, end pair) {
	for start.a < end.a && start.b < end.b && s.steps > 0 {
		start = s.search(start, end)
	}
}

// search is Myers's greedy algorithm, stopped after maxEdits. It records the
// pairs along the path that got furthest and returns where that path ends.
func (s *searcher) search(start, end pair) pair {
	a, b := s.a[start.a:end.a], s.b[start.b:end.b]
	s.reach = s.reach[:0]
	var bestD, bestI, bestX, bestY int
	for d := 0; d <= maxEdits && s.steps > 0 && bestX+bestY < len(a)+len(b); d++ {
		for i := 0; i <= d; i++ {
			x, _ := s.entry(d, i, len(a), len(b))
			s.steps--
			if x >= 0 {
				y := x + d - 2*i
				for x < len(a) && y < len(b) && a[x] == b[y] {
					x, y = x+1, y+1
					s.steps--
				}
				if x+y > bestX+bestY {
					bestD, bestI, bestX, bestY = d, i, x, y
				}
			}
			s.reach = append(s.reach, int32(x))
		}
	}

	first := len(s.pairs)
	for d, i := bestD, bestI; d >= 0 && len(s.reach) > 0; d-- {
		from, previous := s.entry(d, i, len(a), len(b))
		for x := int(s.reach[d*(d+1)/2+i]) - 1; x >= from; x-- {
			s.pairs = append(s.pairs, pair{start.a + int32(x), start.b + int32(x+d-2*i)})
		}
		i = previous
	}
	slices.Reverse(s.pairs[first:])
	return pair{start.a + int32(bestX), start.b + int32(bestY)}
}

// entry returns where in a the path for item i of row d stands just after its
// last edit, or -1, and which item of the row above it continues.
func (s *searcher) entry(d, i, lenA, lenB int) (x, previous int) {
	if d == 0 {
		return 0, 0
	}
	above := s.reach[d*(d-1)/2:]
	x = -1
	if i > 0 && above[i-1] >= 0 && int(above[i-1]) < lenA {
		x, previous = int(above[i-1])+1, i-1
	}
	if i < d && above[i] >= 0 && int(above[i]) >= x && int(above[i])+d-2*i <= lenB {
		x, previous = int(above[i]), i
	}
	return x, previous
}

// uniquePairs pairs the ids that occur exactly once on each side, in a's order.
func uniquePairs(a, b []int32, idLimit int) []pair {
	const absent, repeated = 0, -1
	places := func(ids []int32) []int32 {
		place := make([]int32, idLimit)
		for i, id := range ids {
			if place[id] == absent {
				place[id] = int32(i + 1)
			} else {
				place[id] = repeated
			}
		}
		return place
	}
	inA, inB := places(a), places(b)
	var pairs []pair
	for _, id := range a {
		if inA[id] > 0 && inB[id] > 0 {
			pairs = append(pairs, pair{inA[id] - 1, inB[id] - 1})
		}
	}
	return pairs
}

// longestRising returns the longest subsequence of pairs in which b rises.
func longestRising(pairs []pair) []pair {
	// ends[n] is the pair with the lowest b that ends a subsequence of n+1.
	var ends []int32
	previous := make([]int32, len(pairs))
	for i, p := range pairs {
		n := sort.Search(len(ends), func(n int) bool { return pairs[ends[n]].b > p.b })
		if n > 0 {
			previous[i] = ends[n-1]
		}
		if n == len(ends) {
			ends = append(ends, 0)
		}
		ends[n] = int32(i)
	}
	rising := make([]pair, len(ends))
	for n := len(ends) - 1; n >= 0; n-- {
		rising[n] = pairs[ends[n]]
		if n > 0 {
			ends[n-1] = previous[ends[n]]
		}
	}
	return rising
}
