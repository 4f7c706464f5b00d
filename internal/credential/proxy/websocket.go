package proxy

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"net/http"

	"github.com/belay-sh/belay/internal/credential"
)

// The first two bytes of a frame, as in RFC 6455.
const (
	frameFinal    = 0x80
	frameReserved = 0x70 // for extensions, which compress
	frameOpcode   = 0x0f
	frameControl  = 0x08
	frameMasked   = 0x80
	frameSize16   = 126
	frameSize64   = 127
)

const errFrame = failure("it sent a WebSocket frame that cannot be searched for the secret")

// relayWebSocket passes the client's bytes on as they are, and the server's frame by frame.
func (x *exchange) relayWebSocket(reply *http.Response) error {
	server, ok := reply.Body.(io.ReadWriteCloser)
	if !ok || x.Method != credential.WebSocket || reply.Header["Sec-Websocket-Extensions"] != nil {
		return failure("it changed to a protocol that cannot be searched for the secret")
	}
	conn, buffered, err := x.control.Hijack()
	if err != nil {
		return failure("a WebSocket needs HTTP/1.1")
	}
	defer func() { _ = conn.Close() }()
	header := http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}}
	x.copyHeader(header, reply.Header, "")
	// The buffer keeps its first error.
	_, _ = buffered.WriteString("HTTP/1.1 101 Switching Protocols\r\n")
	_ = header.Write(buffered)
	_, _ = buffered.WriteString("\r\n")
	if buffered.Flush() != nil {
		return nil
	}
	go func() {
		_, _ = io.Copy(server, buffered.Reader)
		_ = server.Close()
	}()
	if err := x.secrets.copyFrames(buffered.Writer, bufio.NewReader(server)); errors.Is(err, errFrame) {
		x.record.Reason = err.Error()
		x.decided(x.record)
	}
	return nil
}

// copyFrames masks the patterns in a server's messages, also across their fragments.
// A long frame leaves as several, so that none is held whole.
func (p *patterns) copyFrames(to *bufio.Writer, from io.Reader) error {
	piece := make([]byte, 2*pieceSize)
	message := scrubber{patterns: p}
	for {
		first, size, err := readFrameHead(from)
		if err != nil {
			return err
		}
		opcode := first & frameOpcode
		for more := true; more; opcode = 0 {
			out := piece[:min(size, uint64(len(piece)))]
			if _, err := io.ReadFull(from, out); err != nil {
				return err
			}
			size -= uint64(len(out))
			if more = size > 0; !more {
				opcode |= first & frameFinal
			}
			if opcode&frameControl != 0 {
				p.mask(out)
			} else {
				out = message.pass(out, opcode&frameFinal != 0)
			}
			if err := writeFrame(to, opcode, out); err != nil {
				return err
			}
		}
	}
}

func readFrameHead(from io.Reader) (first byte, size uint64, err error) {
	var head [10]byte
	if _, err := io.ReadFull(from, head[:2]); err != nil {
		return 0, 0, err
	}
	first, size = head[0], uint64(head[1])
	switch {
	case first&frameReserved != 0 || size&frameMasked != 0 || first&frameControl != 0 && (size >= frameSize16 || first&frameFinal == 0):
		return 0, 0, errFrame
	case size == frameSize16:
		_, err = io.ReadFull(from, head[8:])
	case size == frameSize64:
		_, err = io.ReadFull(from, head[2:])
	default:
		return first, size, nil
	}
	return first, binary.BigEndian.Uint64(head[2:]), err
}

func writeFrame(to *bufio.Writer, first byte, payload []byte) error {
	head := []byte{first}
	switch size := len(payload); {
	case size < frameSize16:
		head = append(head, byte(size))
	case size < 1<<16:
		head = binary.BigEndian.AppendUint16(append(head, frameSize16), uint16(size))
	default:
		head = binary.BigEndian.AppendUint64(append(head, frameSize64), uint64(size))
	}
	_, _ = to.Write(head) // Flush reports a failure
	_, _ = to.Write(payload)
	return to.Flush()
}
