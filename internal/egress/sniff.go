package egress

import (
	"bytes"
	"errors"
)

// A protocol is what a client turns out to speak.
type protocol int

const (
	undecided protocol = iota
	protoTLS
	protoHTTP
	protoHTTP2 // without TLS
	protoSSH
	protoBinary // no HTTP server could take it for a request
	protoText   // anything else
)

// postgresTLS asks a PostgreSQL server to start TLS.
const postgresTLS = "\x00\x00\x00\x08\x04\xd2\x16\x2f"

const maxMethod = 32

// sniff finds out what the client speaks. Bytes that could still begin an HTTP
// request may as well be a whole message of another protocol, whose client now
// waits for the answer. So sniff hands them to pass, and holds back only the end
// of the line, without which no server acts. It returns how many of the bytes
// left in the reader it has passed.
//
// A TLS server never speaks first, so once one has spoken, TLS is not looked for.
func (r *reader) sniff(pass func([]byte) error, spoken func() bool) (p protocol, passed int, err error) {
	for scanned, postgres := 0, false; ; {
		if passed == 0 {
			// Servers skip empty lines before a request.
			if blank := len(r.buf) - len(bytes.TrimLeft(r.buf, "\r\n")); blank > 0 {
				if err := pass(r.take(blank)); err != nil {
					return undecided, 0, err
				}
			}
		}
		if !postgres && bytes.HasPrefix(r.buf, []byte(postgresTLS)) {
			if err := pass(r.take(len(postgresTLS))[passed:]); err != nil {
				return undecided, 0, err
			}
			scanned, passed, postgres = 0, 0, true
			continue
		}
		p, hold := classify(r.buf, scanned, postgres || !spoken())
		if p != undecided {
			return p, passed, nil
		}
		scanned = len(r.buf)
		if hold {
			err = r.more()
		} else if err = pass(r.buf[passed:]); err == nil {
			passed = len(r.buf)
			if err = r.wait(); errors.Is(err, errTooLarge) {
				return protoText, passed, nil
			}
		}
		if err != nil {
			return undecided, passed, err
		}
	}
}

// classify says what b is the start of, given that its first scanned bytes hold
// no newline. If that is undecided, hold says whether b is a handshake of which
// more is bound to follow.
func classify(b []byte, scanned int, mayBeTLS bool) (p protocol, hold bool) {
	if len(b) < len(postgresTLS) && string(b) == postgresTLS[:len(b)] {
		return undecided, false
	}
	if mayBeTLS && (b[0] == tlsHandshake || b[0] == tlsAlert) {
		if len(b) == 1 {
			return undecided, true
		}
		if b[1] == 3 {
			return protoTLS, false
		}
	}
	word := 0
	for word < len(b) && word <= maxMethod && isTokenByte(b[word]) {
		word++
	}
	switch {
	case word > maxMethod:
		return protoText, false
	case word < len(b) && (b[word] >= 0x7f || b[word] < '\t' || b[word] > '\r' && b[word] < ' '):
		return protoBinary, false
	}
	end := bytes.IndexByte(b[scanned:], '\n')
	if end < 0 {
		rest := b[word:]
		return undecided, word > 0 && (bytes.HasPrefix(rest, []byte(" /")) || bytes.HasPrefix(rest, []byte(" http://")))
	}
	// Some servers are lax about spaces and case, so whatever ends like a request
	// line is taken for one, and then has to be well formed.
	line := bytes.TrimSuffix(b[:scanned+end], []byte("\r"))
	words := bytes.Fields(line)
	switch {
	case string(line) == "PRI * HTTP/2.0":
		return protoHTTP2, false
	case len(words) >= 3 && bytes.HasPrefix(bytes.ToUpper(words[len(words)-1]), []byte("HTTP/")):
		return protoHTTP, false
	case bytes.HasPrefix(line, []byte("SSH-2.0-")) && !bytes.Contains(bytes.ToUpper(line), []byte("HTTP/")):
		return protoSSH, false
	}
	return protoText, false
}
