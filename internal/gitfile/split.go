package gitfile

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"slices"
)

// allEntries returns what x stages. For a split index that is the shared
// index, less the entries that x deletes, with those that it replaces and adds.
func (x *index) allEntries(read func(name string) []byte) ([]entry, bool) {
	if x.link == nil {
		return x.entries, true
	}
	id, bitmaps := x.link[:x.idSize], x.link[x.idSize:]
	if bytes.Equal(id, make([]byte, x.idSize)) {
		return x.entries, true
	}
	if read == nil {
		return nil, false
	}
	shared := parseIndexAs(read("sharedindex."+hex.EncodeToString(id)), x.idSize)
	if shared == nil || shared.link != nil {
		return nil, false
	}
	deleted, replaced := make([]bool, len(shared.entries)), make([]bool, len(shared.entries))
	if len(bitmaps) > 0 {
		rest, okDeleted := readBitmap(bitmaps, deleted)
		rest, okReplaced := readBitmap(rest, replaced)
		if !okDeleted || !okReplaced || len(rest) > 0 {
			return nil, false
		}
	}

	own := x.entries
	all := make([]entry, 0, len(shared.entries)+len(own))
	for i, e := range shared.entries {
		if replaced[i] {
			if len(own) == 0 {
				return nil, false
			}
			path := e.path
			e, own = own[0], own[1:]
			e.path = path
		}
		if !deleted[i] {
			all = append(all, e)
		}
	}
	// An added entry overrides a shared one of the same path and stage. The
	// sort keeps it in front, where compacting keeps it.
	all = slices.Insert(all, 0, own...)
	slices.SortStableFunc(all, compareEntries)
	return slices.CompactFunc(all, func(a, b entry) bool { return compareEntries(a, b) == 0 }), true
}

func compareEntries(a, b entry) int {
	return cmp.Or(bytes.Compare(a.path, b.path), cmp.Compare(a.flags&flagStage, b.flags&flagStage))
}

// readBitmap decodes the EWAH bitmap at the start of data into bits. It fails
// if the bitmap sets one beyond their end.
//
// The encoding is a count of bits, a count of 64-bit words, the words, and an
// offset for appending. A marker word holds, from its low end, a bit, the
// number of words that are filled with that bit (32 bits), and the number of
// literal words between it and the next marker.
func readBitmap(data []byte, bits []bool) (rest []byte, ok bool) {
	if len(data) < 12 {
		return nil, false
	}
	size := 8 * uint64(binary.BigEndian.Uint32(data[4:]))
	if size > uint64(len(data)-12) {
		return nil, false
	}
	var position, literals uint64
	set := func(word uint64) bool {
		for i := position; word != 0; i, word = i+1, word>>1 {
			if i >= uint64(len(bits)) {
				return false
			}
			bits[i] = word&1 != 0
		}
		position += 64
		return true
	}
	for encoded := range slices.Chunk(data[8:8+size], 8) {
		word := binary.BigEndian.Uint64(encoded)
		if literals > 0 {
			literals--
			if !set(word) {
				return nil, false
			}
			continue
		}
		literals = word >> 33
		filled := word >> 1 & (1<<32 - 1)
		if word&1 == 0 {
			position = min(position+64*filled, uint64(len(bits)))
			continue
		}
		for range filled {
			if !set(1<<64 - 1) {
				return nil, false
			}
		}
	}
	return data[12+size:], literals == 0
}
