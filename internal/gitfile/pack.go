package gitfile

import (
	"encoding/binary"
	"io"
	"math"
	"os"
	"slices"
	"sort"
)

// A pack is a pack file and its index, of version 1 or 2, as gitformat-pack(5)
// gives them. They are read in place and not mapped, since a mapped file that
// is cut short kills its reader.
type pack struct {
	path        string // without the extension
	opened      bool
	index, data *os.File
	version1    bool
	fanout      [256]uint32
}

// A place is where an object starts.
type place struct {
	pack   *pack
	offset int64
}

// open leaves data nil if the pack cannot be used.
func (p *pack) open() {
	p.opened = true
	var err error
	if p.index, _, err = openFile(p.path + ".idx"); err != nil {
		return
	}
	head := make([]byte, 8+4*len(p.fanout))
	if _, err := p.index.ReadAt(head, 0); err != nil {
		return
	}
	if p.version1 = string(head[:8]) != "\xfftOc\x00\x00\x00\x02"; !p.version1 {
		head = head[8:]
	}
	for i := range p.fanout {
		p.fanout[i] = binary.BigEndian.Uint32(head[4*i:])
	}
	if slices.IsSorted(p.fanout[:]) {
		p.data, _, _ = openFile(p.path + ".pack")
	}
}

func (p *pack) close() {
	_ = p.index.Close()
	_ = p.data.Close()
}

func (p *pack) find(id ID) (offset int64, ok bool) {
	if !p.opened {
		p.open()
	}
	if p.data == nil {
		return 0, false
	}
	var buffer [longID]byte
	// What cannot be read gives a wrong place at worst, and the hash tells.
	read := func(at, size int64) []byte {
		_, _ = p.index.ReadAt(buffer[:size], at)
		return buffer[:size]
	}
	size, count := int64(len(id)), int64(p.fanout[255])
	ids, stride := int64(8+1024), size
	if p.version1 {
		ids, stride = 1024+4, size+4
	}
	var first int64
	if id[0] > 0 {
		first = int64(p.fanout[id[0]-1])
	}
	n, found := sort.Find(int(int64(p.fanout[id[0]])-first), func(i int) int {
		switch other := read(ids+(first+int64(i))*stride, size); {
		case string(id) < string(other):
			return -1
		case string(id) > string(other):
			return 1
		}
		return 0
	})
	if !found {
		return 0, false
	}
	i := first + int64(n)
	if p.version1 {
		return int64(binary.BigEndian.Uint32(read(ids+i*stride-4, 4))), true
	}
	offsets := ids + count*(size+4)
	offset = int64(binary.BigEndian.Uint32(read(offsets+4*i, 4)))
	if offset >= 1<<31 {
		offset = int64(binary.BigEndian.Uint64(read(offsets+4*count+8*(offset-1<<31), 8)) & math.MaxInt64)
	}
	return offset, true
}

// unpack follows a chain of deltas down to a whole object, and applies them.
func (o *Objects) unpack(at place, idSize int) (object, error) {
	type link struct {
		at    place
		delta []byte
	}
	var chain []link
	obj, ok := o.cache[at]
	for !ok {
		if len(chain) > maxDepth {
			return object{}, errDamaged
		}
		var base int64
		var err error
		if obj, base, err = o.readPacked(at, idSize); err != nil {
			return object{}, err
		}
		if obj.kind != "" {
			o.remember(at, obj)
			break
		}
		chain = append(chain, link{at, obj.data})
		at.offset = base
		obj, ok = o.cache[at]
	}
	for _, l := range slices.Backward(chain) {
		var err error
		if obj.data, err = applyDelta(obj.data, l.delta, o.spend); err != nil {
			return object{}, err
		}
		o.remember(l.at, obj)
	}
	return obj, nil
}

func (o *Objects) remember(at place, obj object) {
	const overhead = 100
	if o.cached += len(obj.data) + overhead; o.cached > maxCache {
		clear(o.cache)
		o.cached = len(obj.data)
	}
	o.cache[at] = obj
}

// readPacked returns an object, or a delta with no kind and its base's offset.
func (o *Objects) readPacked(at place, idSize int) (obj object, base int64, err error) {
	// The header is at most two numbers, or a number and an id. The zeros
	// after a short read end a number, and the stream then fails.
	var buffer [2*binary.MaxVarintLen64 + longID]byte
	_, _ = at.pack.data.ReadAt(buffer[:], at.offset)
	size, rest := uint64(buffer[0]&15), buffer[1:]
	if buffer[0]&0x80 != 0 {
		high, n := binary.Uvarint(rest)
		if n <= 0 || high > MaxObject {
			return obj, 0, errTooLarge
		}
		size, rest = size|high<<4, rest[n:]
	}
	switch kind := buffer[0] >> 4 & 7; kind {
	case 1, 2, 3, 4:
		obj.kind = []Kind{Commit, Tree, Blob, Tag}[kind-1]
	case 6:
		back := int64(-1)
		for more := true; more; rest = rest[1:] {
			if back >= 1<<48 {
				return obj, 0, errDamaged
			}
			back, more = (back+1)<<7|int64(rest[0]&0x7f), rest[0]&0x80 != 0
		}
		if base = at.offset - back; back == 0 || base < 0 {
			return obj, 0, errDamaged
		}
	case 7:
		// Only a pack in transit may refer to an object outside itself.
		var ok bool
		if base, ok = at.pack.find(ID(rest[:idSize])); !ok {
			return obj, 0, errDamaged
		}
		rest = rest[idSize:]
	default:
		return obj, 0, errDamaged
	}
	start := at.offset + int64(len(buffer)-len(rest))
	if err := o.startInflating(io.NewSectionReader(at.pack.data, start, 2*MaxObject)); err != nil {
		return obj, 0, err
	}
	obj.data, err = o.inflate(size)
	return obj, base, err
}

// applyDelta asks spend before it makes room for the result.
func applyDelta(base, delta []byte, spend func(size uint64) error) ([]byte, error) {
	baseSize, n := binary.Uvarint(delta)
	if n <= 0 || baseSize != uint64(len(base)) {
		return nil, errDamaged
	}
	size, m := binary.Uvarint(delta[n:])
	if m <= 0 {
		return nil, errDamaged
	}
	if err := spend(size); err != nil {
		return nil, err
	}
	result := make([]byte, 0, size)
	for delta = delta[n+m:]; len(delta) > 0; {
		op := delta[0]
		delta = delta[1:]
		var part []byte
		if op&0x80 == 0 {
			if op == 0 || int(op) > len(delta) {
				return nil, errDamaged
			}
			part, delta = delta[:op], delta[op:]
		} else {
			// Each bit announces one byte: four of offset, three of length.
			var fields uint64
			for bit := range 7 {
				if op>>bit&1 == 0 {
					continue
				}
				if len(delta) == 0 {
					return nil, errDamaged
				}
				fields, delta = fields|uint64(delta[0])<<(8*bit), delta[1:]
			}
			offset, length := fields&math.MaxUint32, fields>>32
			if length == 0 {
				length = 1 << 16
			}
			if offset+length > baseSize {
				return nil, errDamaged
			}
			part = base[offset : offset+length]
		}
		if uint64(len(result)+len(part)) > size {
			return nil, errDamaged
		}
		result = append(result, part...)
	}
	if uint64(len(result)) != size {
		return nil, errDamaged
	}
	return result, nil
}
