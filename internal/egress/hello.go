package egress

const (
	tlsAlert     = 21
	tlsHandshake = 22

	// A fatal access_denied alert.
	tlsDenied = "\x15\x03\x03\x00\x02\x02\x31"

	errHello = badInput("the TLS ClientHello is malformed")
)

// serverName reads a ClientHello, however it is cut into records, and returns
// the name in it, or "". It takes nothing out of the reader.
func (r *reader) serverName() (string, error) {
	var message []byte
	for at := 0; ; {
		if err := r.need(at + 5); err != nil {
			return "", err
		}
		size := int(r.buf[at+3])<<8 | int(r.buf[at+4])
		if r.buf[at] != tlsHandshake || r.buf[at+1] != 3 || size == 0 || size > 1<<14 {
			return "", errHello
		}
		if err := r.need(at + 5 + size); err != nil {
			return "", err
		}
		message = append(message, r.buf[at+5:at+5+size]...)
		at += 5 + size
		if len(message) < 4 {
			continue
		}
		switch whole := 4 + (int(message[1])<<16 | int(message[2])<<8 | int(message[3])); {
		case message[0] != 1 || len(message) > whole:
			return "", errHello
		case whole > maxHandshake:
			return "", errTooLarge
		case len(message) == whole:
			return parseHello(message[4:])
		}
	}
}

// parseHello returns the server name in the body of a ClientHello. It refuses
// one in which a server might find a different name.
//
// With Encrypted Client Hello this is the outer name. The real thing is made to
// look like the decoy that browsers always send, so both pass.
func parseHello(body []byte) (string, error) {
	c := cursor{rest: body}
	c.bytes(2 + 32) // version, random
	c.vector(1)     // session
	c.vector(2)     // cipher suites
	c.vector(1)     // compression
	if !c.short && len(c.rest) == 0 {
		return "", nil
	}
	extensions := cursor{rest: c.vector(2)}
	var name string
	for len(extensions.rest) > 0 {
		kind, data := extensions.number(2), cursor{rest: extensions.vector(2)}
		if kind != 0 {
			continue
		}
		list := cursor{rest: data.vector(2)}
		nameType, found := list.number(1), list.vector(2)
		if name != "" || nameType != 0 || len(found) == 0 || !list.ended() || !data.ended() {
			return "", errHello
		}
		name = string(found)
	}
	if !c.ended() || !extensions.ended() {
		return "", errHello
	}
	return name, nil
}

// A cursor reads TLS's fields. Past the end it gives zeros, and remembers that.
type cursor struct {
	rest  []byte
	short bool
}

func (c *cursor) bytes(n int) []byte {
	if n > len(c.rest) {
		c.rest, c.short = nil, true
		return nil
	}
	b := c.rest[:n]
	c.rest = c.rest[n:]
	return b
}

func (c *cursor) number(size int) (n int) {
	for _, b := range c.bytes(size) {
		n = n<<8 | int(b)
	}
	return n
}

func (c *cursor) vector(size int) []byte { return c.bytes(c.number(size)) }

func (c *cursor) ended() bool { return !c.short && len(c.rest) == 0 }
