package remote

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
)

// maxPacket is the most that one packet of git's protocol holds.
const maxPacket = 65520 - 4

const flush = "0000"

var errProtocol = errors.New("this is not git's protocol")

// readSection returns the lines up to a flush packet, or io.EOF if there is nothing
// at all. It reads no further than that.
func readSection(r io.Reader, maxLines int) (lines []string, err error) {
	for total := 0; ; {
		var head [4]byte
		if _, err := io.ReadFull(r, head[:]); errors.Is(err, io.EOF) && total == 0 {
			return nil, io.EOF
		} else if err != nil {
			return nil, errProtocol
		}
		size, err := strconv.ParseUint(string(head[:]), 16, 16)
		switch total += max(int(size), 4); {
		case err != nil || size == 2 || size == 3 || size > maxPacket+4:
			return nil, errProtocol
		case size == 0:
			return lines, nil
		case len(lines) == maxLines || total > 256*maxLines+maxPacket:
			return nil, fmt.Errorf("a request names at most %d refs; send them in parts", maxLines)
		case size == 1: // a delimiter
			continue
		}
		data := make([]byte, size-4)
		if _, err := io.ReadFull(r, data); err != nil {
			return nil, errProtocol
		}
		lines = append(lines, strings.TrimSuffix(string(data), "\n"))
	}
}

func appendPacket(b []byte, text string) []byte {
	text = text[:min(len(text), maxPacket)]
	return append(fmt.Appendf(b, "%04x", len(text)+4), text...)
}

// appendBand appends data as packets of a side band: 1 for data, 2 for messages.
func appendBand(b []byte, band byte, data string) []byte {
	for data != "" {
		n := min(len(data), maxPacket-1)
		b, data = appendPacket(b, string(band)+data[:n]), data[n:]
	}
	return b
}

// Refuse tells a git client that is waiting for a packet why it gets none.
func Refuse(w io.Writer, text string) {
	_, _ = w.Write(appendPacket(nil, "ERR belay: "+text)) // it may have gone
}
