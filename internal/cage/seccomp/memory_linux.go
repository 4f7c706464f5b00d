package seccomp

import (
	"bytes"
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// chunk divides every page size, so an aligned one is readable whole or not at all.
const chunk = 4096

// read copies the caller's memory.
func (c *call) read(from ...unix.RemoteIovec) ([]byte, error) {
	buf, err := c.peek(from...)
	if err == nil && len(buf) > 0 && !c.waiting() {
		err = unix.EFAULT
	}
	return buf, err
}

// peek is read, without making sure that the caller's number is still its own.
func (c *call) peek(from ...unix.RemoteIovec) ([]byte, error) {
	size := 0
	for _, part := range from {
		size += part.Len
	}
	if size == 0 {
		return nil, nil
	}
	buf := make([]byte, size)
	return buf, c.peekInto(buf, from...)
}

func (c *call) peekInto(buf []byte, from ...unix.RemoteIovec) error {
	n, err := unix.ProcessVMReadv(int(c.tid), []unix.Iovec{{Base: &buf[0], Len: uint64(len(buf))}}, from, 0)
	if err == nil && n < len(buf) {
		err = unix.EFAULT
	}
	return err
}

func span(address, size uint64) unix.RemoteIovec {
	return unix.RemoteIovec{Base: uintptr(address), Len: int(size)}
}

// rest returns the caller's memory from an address to the end of its chunk.
func (c *call) rest(at uint64) ([]byte, error) {
	start := at &^ (chunk - 1)
	data, ok := c.chunks[start]
	if !ok {
		if len(c.spare) < chunk {
			c.spare = make([]byte, chunk)
		}
		data, c.spare = c.spare[:chunk], c.spare[chunk:]
		if err := c.peekInto(data, span(start, chunk)); err != nil {
			return nil, err
		}
		if c.chunks == nil {
			c.chunks = map[uint64][]byte{}
		}
		c.chunks[start] = data
	}
	return data[at-start:], nil
}

// readString copies a C string of less than limit bytes.
func (c *call) readString(at uint64, limit int) (string, error) {
	var text []byte
	for len(text) < limit {
		data, err := c.rest(at + uint64(len(text)))
		if err != nil {
			return "", err
		}
		part, _, ended := bytes.Cut(data, []byte{0})
		if text = append(text, part...); ended && len(text) < limit {
			return string(text), nil
		}
	}
	return "", unix.E2BIG
}

// readStrings copies at most count strings of a list such as argv, and takes
// what they fill off room.
func (c *call) readStrings(at uint64, count int, room *int) (list []string, err error) {
	for ; at != 0 && len(list) < count; at += 8 {
		data, err := c.rest(at)
		if err == nil && len(data) < 8 {
			data, err = c.peek(span(at, 8))
		}
		if err != nil {
			return nil, err
		}
		pointer := binary.NativeEndian.Uint64(data)
		if pointer == 0 {
			break
		}
		text, err := c.readString(pointer, *room)
		if err != nil {
			return nil, err
		}
		list, *room = append(list, text), *room-len(text)-9
	}
	return list, nil
}
