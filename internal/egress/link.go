package egress

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
)

// retireTime is how long a server gets to finish its answers and hang up.
const retireTime = 2 * time.Second

// A link is a connection to a server. From start on, what the server sends goes
// straight to the client, so that a server which speaks first is never kept waiting.
type link struct {
	target
	conn  net.Conn
	addr  netip.Addr // the server's, if known
	relay bool       // conn leads to the upstream proxy, and takes only rewritten requests
	close func()

	reported sync.Once
	decided  func(Decision)

	used    bool        // the client's bytes have gone out
	spoken  atomic.Bool // the server's have come in
	claimed atomic.Bool // by whoever will tell the client that the link has ended
	ended   chan error
}

func (g *Gate) link(t target, relay bool) (*link, *refusal) {
	conn, addr, no := g.reach(t, relay)
	if no != nil {
		return nil, no
	}
	return &link{target: t, conn: conn, addr: addr, relay: relay, close: g.adopt(conn), decided: g.decided}, nil
}

// report records the link as allowed. That is put off until a byte crosses it,
// so that one which is refused for the name inside has that record alone.
func (l *link) report() {
	l.reported.Do(func() {
		d := l.decision()
		d.Allowed = true
		l.decided(d)
	})
}

func (l *link) start(client net.Conn) {
	l.ended = make(chan error, 1)
	go func() {
		first := make([]byte, 512)
		n, err := l.conn.Read(first)
		if n > 0 {
			l.spoken.Store(true)
			l.report()
			if err = send(client, first[:n]); err == nil {
				err = pump(client, l.conn, toEnd)
			}
		}
		if l.claimed.CompareAndSwap(false, true) {
			finish(client, l.conn, err)
		}
		l.ended <- err
	}()
}

// pass sends bytes that have been judged.
func (l *link) pass(b []byte) error {
	if len(b) > 0 {
		l.used = true
		l.report()
	}
	return send(l.conn, b)
}

// retire ends the link but not the client's connection. It reports whether the
// client has had all of the server's answers, and so can be sent another.
func (l *link) retire(client net.Conn) bool {
	defer l.close()
	ours := l.claimed.CompareAndSwap(false, true)
	deadline := time.Now()
	if l.used {
		closeWrite(l.conn)
		deadline = deadline.Add(retireTime)
	}
	_ = l.conn.SetReadDeadline(deadline)
	_ = client.SetWriteDeadline(time.Now().Add(retireTime))
	err := <-l.ended
	_ = client.SetWriteDeadline(time.Time{})
	return ours && (errors.Is(err, io.EOF) || !l.spoken.Load())
}
