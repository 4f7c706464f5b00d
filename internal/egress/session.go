package egress

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/belay-sh/belay/internal/egress/hosts"
)

const (
	// glanceTime is how long a refused client gets to show its protocol, so
	// that it can be told why in its own terms.
	glanceTime = 100 * time.Millisecond

	// lingerTime is how long it may go on sending. Closing on unread bytes
	// resets the connection, and the client would report that instead.
	lingerTime = time.Second
)

// A session is one connection from the cage.
type session struct {
	gate   *Gate
	client *reader
	target target // what it asked for last
	link   *link  // nil until a server is connected

	// tell words a refusal for the client, or is nil if its protocol has no way.
	tell func(*refusal) []byte
}

func (s *session) serveDirect(host hosts.Host, port int) error {
	no := s.aim(host, port, viaDirect)
	if no == nil && s.inspected() {
		return s.handOver(nil)
	}
	if no == nil && port == 80 && s.gate.chain.relays(s.target) {
		return s.serveHTTP(nil, 0)
	}
	if no == nil {
		s.link, no = s.gate.link(s.target, false)
	}
	if no != nil {
		s.glance()
		return no
	}
	s.link.start(s.client.conn)
	return s.carry()
}

// aim judges a host and makes it the target.
func (s *session) aim(host hosts.Host, port int, via string) (no *refusal) {
	s.target, no = s.gate.judge(host, port, via)
	return no
}

func (s *session) glance() {
	_ = s.client.conn.SetReadDeadline(time.Now().Add(glanceTime))
	if s.client.wait() != nil {
		return
	}
	switch p, hold := classify(s.client.buf, 0, true); {
	case p == protoTLS:
		s.tell = tellTLS
	case p == protoHTTP || hold && s.client.buf[0] > ' ':
		s.tell = tellHTTP
	}
}

// carry passes the client's stream to the link, checking the names in it.
func (s *session) carry() error {
	s.tell = nil
	if s.gate.mayNameAnything(s.target) {
		s.link.report()
		return s.client.copyTo(s.link.conn, toEnd)
	}
	p, passed, err := s.client.sniff(s.link.pass, s.link.spoken.Load)
	switch {
	case err != nil:
		return err
	case p == protoHTTP:
		return s.serveHTTP(nil, passed)
	}
	return s.carryOpaque(p, passed, p == protoSSH)
}

// carryOpaque passes on a stream that has at most one name, at its start.
// harmless says that it cannot select another site at the same address.
func (s *session) carryOpaque(p protocol, passed int, harmless bool) error {
	s.tell = nil
	nameless := "the client speaks neither TLS nor HTTP/1, so it could be asking for any site at that address"
	if p == protoTLS {
		s.tell = tellTLS
		name, err := s.client.serverName()
		if err != nil {
			return err
		}
		nameless = "the client sent no TLS server name, so it could be asking for any site at that address"
		if harmless = name != ""; harmless {
			host, p := hosts.ParseHost(name)
			if p != nil {
				return badInput("the TLS server name " + p.Cause)
			}
			if no := s.gate.judgeName(s.target, host, "TLS server name"); no != nil {
				return no
			}
		}
	}
	s.client.done()
	if !harmless && s.gate.mustName(s.target, s.link.addr) {
		return s.target.refuse(nameless, "")
	}
	s.link.report()
	s.client.take(passed)
	return s.client.copyTo(s.link.conn, toEnd)
}

// end finishes a session whose client has stopped sending, or has been refused.
func (s *session) end(err error) {
	s.client.done()
	var (
		no  *refusal
		bad badInput
	)
	if errors.As(err, &bad) {
		no = s.target.refuse(string(bad), "")
		no.status = 400
	} else if !errors.As(err, &no) {
		if l := s.link; l != nil {
			finish(l.conn, s.client.conn, err)
			awaitAnswer(l.ended, s.client.conn, l.conn)
			l.report()
			l.close()
		}
		return
	}
	if s.link != nil {
		s.link.reported.Do(func() {})
	}
	s.gate.decided(no.Decision)
	conn := s.client.conn
	if s.link != nil && !s.link.retire(conn) || s.tell == nil {
		reset(conn)
		return
	}
	_ = conn.SetDeadline(time.Now().Add(lingerTime))
	if send(conn, s.tell(no)) == nil {
		closeWrite(conn)
		_, _ = io.Copy(io.Discard, conn)
	}
}

func tellTLS(no *refusal) []byte {
	if no.Allowed {
		return nil // an alert would pass for the server's, or for a refusal
	}
	return []byte(tlsDenied)
}

// tellHTTP puts the whole message in the status line too, since that is all that
// most clients show of a failed CONNECT.
func tellHTTP(no *refusal) []byte {
	where := "the request"
	if host, p := hosts.ParseHost(no.Host); p == nil {
		where = host.WithPort(no.Port)
	}
	text := fmt.Sprintf("belay refused %s: %s", where, no.Reason)
	if no.Allowed {
		text = fmt.Sprintf("belay could not reach %s: %s", where, no.Reason)
	} else if no.Rule != "" {
		text += fmt.Sprintf(" (matched by the rule %s)", no.Rule)
	}
	if no.Grant != "" {
		text += fmt.Sprintf("; to allow it, the user can run `belay approve %s` outside the cage, or start the run with --allow-host %[1]s", no.Grant)
	}
	phrase := map[int]string{400: "Bad Request", 403: "Forbidden", 502: "Bad Gateway"}[no.status]
	return fmt.Appendf(nil, "HTTP/1.1 %d %s (%s)\r\nContent-Type: text/plain\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%[3]s\n",
		no.status, phrase, text, len(text)+1)
}
