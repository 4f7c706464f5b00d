package textdiff

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"slices"
)

// literal writes data as one direction of a binary patch: deflated, in git's
// base 85, with a letter for the number of bytes at the start of each line.
func (p patchWriter) literal(data []byte) {
	const (
		lengths = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
		digits  = "0123456789" + lengths + "!#$%&()*+-;<=>?@^_`{|}~"
	)
	// Nothing here can fail: the level is valid and the target is memory.
	var deflated bytes.Buffer
	z, _ := zlib.NewWriterLevel(&deflated, zlib.BestSpeed)
	_, _ = z.Write(data)
	_ = z.Close()

	p.printf("literal %d\n", len(data))
	var line []byte
	for chunk := range slices.Chunk(deflated.Bytes(), len(lengths)) {
		line = line[:0]
		for group := range slices.Chunk(chunk, 4) {
			var padded [4]byte
			copy(padded[:], group)
			value := binary.BigEndian.Uint32(padded[:])
			for unit := uint32(85 * 85 * 85 * 85); unit > 0; unit /= 85 {
				line = append(line, digits[value/unit%85])
			}
		}
		line = append(line, '\n')
		p.line(lengths[len(chunk)-1], line)
	}
	p.printf("\n")
}
