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

// The sizes that stand for a packet with no text.
const (
	flushSize     = 0
	delimiterSize = 1
)

// readPacket returns a packet's line and its size as sent, or io.EOF if there is none.
func readPacket(r io.Reader) (line string, size int, _ error) {
	var head [4]byte
	if _, err := io.ReadFull(r, head[:]); errors.Is(err, io.EOF) {
		return "", 0, io.EOF
	} else if err != nil {
		return "", 0, errProtocol
	}
	n, err := strconv.ParseUint(string(head[:]), 16, 16)
	if size = int(n); err != nil || size == 2 || size == 3 || size > maxPacket+4 {
		return "", 0, errProtocol
	}
	data := make([]byte, max(size-4, 0))
	if _, err := io.ReadFull(r, data); err != nil {
		return "", 0, errProtocol
	}
	return strings.TrimSuffix(string(data), "\n"), size, nil
}

// readSection returns the lines up to a flush packet, or io.EOF if there is nothing
// at all. It reads no further than that.
func readSection(r io.Reader, maxLines int) (lines []string, err error) {
	for total := 0; ; {
		line, size, err := readPacket(r)
		if errors.Is(err, io.EOF) && total > 0 {
			err = errProtocol
		}
		switch total += max(size, 4); {
		case err != nil:
			return nil, err
		case size == flushSize:
			return lines, nil
		case len(lines) == maxLines || total > 256*maxLines+maxPacket:
			return nil, fmt.Errorf("a request names at most %d refs; send them in parts", maxLines)
		case size != delimiterSize:
			lines = append(lines, line)
		}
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
