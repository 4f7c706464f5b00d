package textdiff

import (
	"bytes"
	"hash/maphash"
	"math/bits"
)

func endsMidLine(data []byte) bool {
	return len(data) > 0 && data[len(data)-1] != '\n'
}

func countLines(data []byte) int {
	n := bytes.Count(data, []byte("\n"))
	if endsMidLine(data) {
		n++
	}
	return n
}

// lineLen returns the length of data's first line.
func lineLen(data []byte) int {
	if i := bytes.IndexByte(data, '\n'); i >= 0 {
		return i + 1
	}
	return len(data)
}

func startsLine(data []byte, offset int) bool {
	return offset == 0 || data[offset-1] == '\n'
}

// commonHead returns the length of the whole lines that a and b start with.
func commonHead(a, b []byte) int {
	n := 0
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return bytes.LastIndexByte(a[:n], '\n') + 1
}

// commonTail returns the length of the whole lines that a and b end with.
func commonTail(a, b []byte) int {
	n := 0
	for n < len(a) && n < len(b) && a[len(a)-1-n] == b[len(b)-1-n] {
		n++
	}
	if startsLine(a, len(a)-n) && startsLine(b, len(b)-n) {
		return n
	}
	return n - lineLen(a[len(a)-n:])
}

// lines holds where each line of a span starts, and where the last one ends.
type lines struct {
	data    []byte
	offsets []int
}

func splitLines(data []byte, s span, count int) lines {
	offsets := append(make([]int, 0, count+1), s.start)
	for at := s.start; at < s.end; {
		at += lineLen(data[at:s.end])
		offsets = append(offsets, at)
	}
	return lines{data, offsets}
}

func (l lines) len() int        { return len(l.offsets) - 1 }
func (l lines) at(i int) []byte { return l.data[l.offsets[i]:l.offsets[i+1]] }

// A sequence is the lines of one file that the other file also has somewhere.
type sequence struct {
	// ids are equal where the lines are.
	ids []int32
	// numbers are the places of those lines among all lines.
	numbers []int32
}

func (s *sequence) add(id int32, number int) {
	s.ids, s.numbers = append(s.ids, id), append(s.numbers, int32(number))
}

// sharedLines leaves out the lines that only one side has. They can never be
// paired, and most edits consist of little else. Ids are less than a.len().
func sharedLines(a, b lines) (inA, inB sequence) {
	// A line's id is its first place in a. An open-addressed table of those,
	// plus one, takes a fraction of the memory of a map keyed by the text.
	seed := maphash.MakeSeed()
	table := make([]int32, 2<<bits.Len(uint(a.len())))
	slot := func(line []byte) *int32 {
		for h := maphash.Bytes(seed, line); ; h++ {
			if s := &table[h&uint64(len(table)-1)]; *s == 0 || bytes.Equal(a.at(int(*s-1)), line) {
				return s
			}
		}
	}
	ids := make([]int32, a.len())
	for i := range ids {
		s := slot(a.at(i))
		if *s == 0 {
			*s = int32(i + 1)
		}
		ids[i] = *s - 1
	}
	shared := make([]bool, a.len())
	for j := range b.len() {
		if id := *slot(b.at(j)) - 1; id >= 0 {
			shared[id] = true
			inB.add(id, j)
		}
	}
	for i, id := range ids {
		if shared[id] {
			inA.add(id, i)
		}
	}
	return inA, inB
}
