package store

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
)

// Packs and the journal are sequences of frames:
//
//	magic[4] length[4] crc(payload)[4] crc(the 12 bytes before)[4] payload
//
// The header's own checksum tells a frame that was cut short from one whose
// length is damaged.
const (
	frameMagic  = "\xb1lay"
	frameHeader = 16
)

func checksum(b []byte) uint32 { return crc32.ChecksumIEEE(b) }

// appendFrame appends one frame whose payload is the parts, joined.
func appendFrame(b []byte, parts ...[]byte) []byte {
	start := len(b)
	b = append(b, make([]byte, frameHeader)...)
	for _, p := range parts {
		b = append(b, p...)
	}
	header, payload := b[start:start+frameHeader], b[start+frameHeader:]
	copy(header, frameMagic)
	binary.LittleEndian.PutUint32(header[4:], uint32(len(payload)))
	binary.LittleEndian.PutUint32(header[8:], checksum(payload))
	binary.LittleEndian.PutUint32(header[12:], checksum(header[:12]))
	return b
}

type frameState int

const (
	frameDamaged frameState = iota
	frameTorn               // the input ends inside the frame
	frameWhole
)

// parseFrame reads the frame at the start of b.
func parseFrame(b []byte) ([]byte, frameState) {
	if len(b) < frameHeader {
		return nil, frameTorn
	}
	if string(b[:4]) != frameMagic || binary.LittleEndian.Uint32(b[12:]) != checksum(b[:12]) {
		return nil, frameDamaged
	}
	size := int64(binary.LittleEndian.Uint32(b[4:]))
	if size > int64(len(b)-frameHeader) {
		return nil, frameTorn
	}
	payload := b[frameHeader : frameHeader+size]
	if binary.LittleEndian.Uint32(b[8:]) != checksum(payload) {
		return nil, frameDamaged
	}
	return payload, frameWhole
}

// scanFrames calls visit for each whole frame in b, stepping over damage. It
// returns the number of damaged bytes, and where an unfinished write begins:
// len(b) if there is none.
func scanFrames(b []byte, visit func(offset int, payload []byte, afterDamage bool)) (end, damaged int) {
	for end < len(b) {
		payload, state := parseFrame(b[end:])
		switch {
		case state == frameWhole:
			visit(end, payload, damaged > 0)
			end += frameHeader + len(payload)
			continue
		case state == frameTorn && damaged == 0:
			return end, damaged
		case len(bytes.TrimLeft(b[end:], "\x00")) == 0:
			// After a power cut a file can have its new size without its data.
			return end, damaged
		}
		skip := len(b) - end
		if i := bytes.Index(b[end+1:], []byte(frameMagic)); i >= 0 {
			skip = i + 1
		}
		end += skip
		damaged += skip
	}
	return end, damaged
}
