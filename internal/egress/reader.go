package egress

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"time"
)

// A badInput is something that a client sent and the gate cannot judge. Its text
// quotes none of it.
type badInput string

func (e badInput) Error() string { return string(e) }

const (
	errTooLarge = badInput("the handshake is larger than 64 KiB")
	errTooSlow  = badInput("the handshake took too long")
	errTooMany  = badInput("too many handshakes are under way")
)

// A reader holds what a client has sent until it has been judged.
type reader struct {
	conn net.Conn
	buf  []byte

	slots *quota
	limit time.Duration
	timed bool // a slot is taken and the clock runs
}

// wait reads some more, for as long as that takes.
func (r *reader) wait() error {
	if len(r.buf) >= maxHandshake {
		return errTooLarge
	}
	if cap(r.buf)-len(r.buf) < 512 {
		r.buf = slices.Grow(r.buf, 4096)
	}
	n, err := r.conn.Read(r.buf[len(r.buf):min(cap(r.buf), maxHandshake)])
	r.buf = r.buf[:len(r.buf)+n]
	switch {
	case n > 0:
		return nil
	case errors.Is(err, os.ErrDeadlineExceeded):
		return errTooSlow
	}
	return err
}

// more reads more of a handshake. All calls up to done share one time limit.
func (r *reader) more() error {
	if !r.timed {
		if !r.slots.take() {
			return errTooMany
		}
		r.timed = true
		_ = r.conn.SetReadDeadline(time.Now().Add(r.limit))
	}
	return r.wait()
}

// done ends a handshake.
func (r *reader) done() {
	if r.timed {
		r.timed = false
		r.slots.give()
		_ = r.conn.SetReadDeadline(time.Time{})
	}
}

// need reads until n bytes of a handshake are there.
func (r *reader) need(n int) error {
	if n > maxHandshake {
		return errTooLarge
	}
	for len(r.buf) < n {
		if err := r.more(); err != nil {
			return err
		}
	}
	return nil
}

// line returns the line that starts at an offset, without its end, and the
// offset of the next. It gets further bytes from read.
func (r *reader) line(start int, read func() error) (line []byte, next int, err error) {
	for from := start; ; {
		if i := bytes.IndexByte(r.buf[from:], '\n'); i >= 0 {
			return bytes.TrimSuffix(r.buf[start:from+i], []byte("\r")), from + i + 1, nil
		}
		from = len(r.buf)
		if err := read(); err != nil {
			return nil, 0, err
		}
	}
}

// take removes the first n bytes and returns them.
func (r *reader) take(n int) []byte {
	taken := r.buf[:n:n]
	r.buf = r.buf[n:]
	return taken
}

// copyTo passes on the next n bytes, or everything if n is toEnd.
func (r *reader) copyTo(dst net.Conn, n int64) error {
	held := len(r.buf)
	if n != toEnd {
		held = int(min(n, int64(held)))
		n -= int64(held)
	}
	if err := send(dst, r.take(held)); err != nil || n == 0 {
		return err
	}
	r.buf = nil
	err := pump(dst, r.conn, n)
	if n == toEnd && errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
