package store

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// packLimit is the size at which a pack is closed. It bounds the extra room
// that compaction needs.
const packLimit = 32 << 20

// A location is where an object's frame lies.
type location struct {
	pack, offset, size uint32
}

// A pack is one append-only file of object frames.
type pack struct {
	id   uint32
	file *os.File
	size int64 // how much of the file has been indexed or written
	// closed is set when the file does not end in a whole frame. New objects
	// then go to a new pack, and the unexplained bytes stay as they are.
	closed bool
	// unsynced is set when the file may hold bytes that are not yet durable.
	unsynced bool
}

func packPath(dir string, id uint32) string {
	return filepath.Join(dir, packsDir, fmt.Sprintf("%08d.pack", id))
}

// openPacks opens every pack, oldest first. Holding them all open lets a
// reader outlive a compaction that unlinks some.
func openPacks(dir string) ([]*pack, error) {
	entries, err := os.ReadDir(filepath.Join(dir, packsDir))
	if err != nil {
		return nil, err
	}
	var packs []*pack
	for _, e := range entries {
		id, err := strconv.ParseUint(strings.TrimSuffix(e.Name(), ".pack"), 10, 32)
		if err != nil || filepath.Base(packPath(dir, uint32(id))) != e.Name() {
			continue
		}
		f, err := os.OpenFile(packPath(dir, uint32(id)), os.O_RDWR, 0)
		if errors.Is(err, os.ErrNotExist) {
			continue
		} else if err != nil {
			closePacks(packs)
			return nil, err
		}
		packs = append(packs, &pack{id: uint32(id), file: f})
	}
	slices.SortFunc(packs, func(a, b *pack) int { return cmp.Compare(a.id, b.id) })
	return packs, nil
}

func closePacks(packs []*pack) {
	for _, p := range packs {
		_ = p.file.Close()
	}
}

func (p *pack) fileSize() (int64, error) {
	info, err := p.file.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// scan reports the objects that lie beyond p.size, and returns how many bytes
// there are damaged. With verify it checks each against its hash, not only its
// checksum.
func (p *pack) scan(verify bool, found func(Hash, location)) (damaged int, err error) {
	size, err := p.fileSize()
	if err != nil || size <= p.size {
		return 0, err
	}
	// No pack is written past its limit by more than one object.
	buf := make([]byte, min(size, packLimit+2*MaxObject)-min(p.size, packLimit+2*MaxObject))
	n, err := p.file.ReadAt(buf, p.size)
	if err != nil && !errors.Is(err, io.EOF) {
		return 0, err
	}
	var content []byte
	end, skipped := scanFrames(buf[:n], func(offset int, payload []byte, afterDamage bool) {
		ok := len(payload) >= objectHeader
		// Past damage, what looks like a frame may be some file's content.
		if verify || afterDamage {
			var err error
			_, content, err = decodeObject(payload, content)
			ok = err == nil
		}
		if !ok {
			damaged += frameHeader + len(payload)
			return
		}
		found(Hash(payload), location{p.id, uint32(p.size) + uint32(offset), uint32(frameHeader + len(payload))})
	})
	p.size += int64(end)
	p.closed = p.closed || p.size != size
	p.unsynced = true
	return damaged + skipped, nil
}

// readFrame returns the frame at loc, using the room of buf.
func (p *pack) readFrame(loc location, buf []byte) ([]byte, error) {
	if loc.size > 2*MaxObject {
		return nil, errBadObject
	}
	buf = slices.Grow(buf[:0], int(loc.size))[:loc.size]
	if _, err := p.file.ReadAt(buf, int64(loc.offset)); errors.Is(err, io.EOF) {
		return nil, errors.New("the pack is cut short")
	} else if err != nil {
		return nil, err
	}
	if payload, state := parseFrame(buf); state != frameWhole || len(payload) != len(buf)-frameHeader {
		return nil, errBadObject
	}
	return buf, nil
}
