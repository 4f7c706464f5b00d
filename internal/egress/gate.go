// Package egress is the only way from the cage to the network: a resolver, a
// proxy and the allowlist that both obey.
//
// It listens on nothing. The supervisor asks [Gate.Route] about each TCP
// connection that a caged program opens, and hands those to be carried to
// [Gate.Serve].
package egress

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/belay-sh/belay/internal/egress/hosts"
)

// Config says what a gate allows and how it reaches the network.
type Config struct {
	Allow    []string // rules, as hosts.Check takes them
	Resolver string   // the DNS server to ask, IP[:PORT]; empty for the system's

	// Proxy is an http:// or socks5:// URL through which allowed connections
	// leave, except those to the hosts in NoProxy.
	Proxy, NoProxy string

	// Inspected holds HOST:PORT entries that are allowed but never carried. Inspect
	// is given each connection to one, with that entry and whether Allow has it too.
	// It returns when it is done with the connection, and may use [Gate.Dial].
	Inspected []string
	Inspect   func(conn net.Conn, address string, open bool)

	// Decided is told of each connection and each refused lookup, before the
	// client learns of a refusal. A connection that was allowed is reported
	// again only if it goes on to ask for another host. Decided is called from
	// many goroutines, Route's among them, so it must be quick.
	Decided func(Decision)
}

// A Decision is one record for the audit log. Its strings are printable ASCII,
// and never hold a password or a URL's path or query.
type Decision struct {
	Allowed bool
	Host    string // empty if the client named no valid one
	Port    int    // 0 for a lookup
	Via     string // dns, direct, connect, http or socks
	Rule    string // the rule that allows Host, if one does
	Reason  string // why it was refused, or why an allowed connection failed
	Grant   string // the rule that would allow it, or "" if none should be offered
}

// A Route is what becomes of a connection.
type Route int

const (
	Refuse Route = iota // fail the connect; the gate has reported it
	Local               // it stays on the cage's own loopback
	Carry               // hand it to Serve
)

// ResolverAddr is where the cage finds its resolver, over UDP and TCP.
func ResolverAddr() netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 53}), 53)
}

// ProxyAddr is where the cage finds its HTTP and SOCKS5 proxy.
func ProxyAddr() netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 80}), 3128)
}

const (
	maxConnections = 4096
	maxHandshakes  = 2048
	maxHandshake   = 64 << 10 // bytes in a ClientHello or the head of a request
	handshakeTime  = 10 * time.Second
	dialTime       = 30 * time.Second
)

// A Gate filters and carries one run's connections. Its methods may be called
// from any goroutine.
type Gate struct {
	decided func(Decision)
	chain   *chain // nil without an upstream proxy
	rules   atomic.Pointer[hosts.List]

	inspection inspection

	names   names
	refused lookupLog
	answers answers
	own     ownAddrs

	connections, handshakes quota
	handshakeTime           time.Duration
	dial                    func(ctx context.Context, network, address string) (net.Conn, error)

	ctx     context.Context // ends with Close
	cancel  context.CancelFunc
	mu      sync.Mutex // orders Allow, and serving.Add before Close
	serving sync.WaitGroup
}

// New returns a gate. It opens nothing and starts nothing.
func New(c Config) (*Gate, error) {
	g := &Gate{decided: c.Decided, handshakeTime: handshakeTime, dial: new(net.Dialer).DialContext}
	g.connections.limit, g.handshakes.limit = connectionLimit(), maxHandshakes
	g.own.list = net.InterfaceAddrs
	if g.decided == nil {
		g.decided = func(Decision) {}
	}
	if err := g.inspection.init(c); err != nil {
		return nil, err
	}
	rules := slices.Clone(g.inspection.rules)
	for _, rule := range c.Allow {
		parsed, err := parseRule(rule)
		if err != nil {
			return nil, err
		}
		rules = append(rules, parsed...)
	}
	g.rules.Store(&rules)
	if p := g.answers.init(c.Resolver); p != nil {
		return nil, fmt.Errorf("the resolver %.80q %s; %s", c.Resolver, p.Cause, p.Remedy)
	}
	if c.Proxy != "" {
		var p *hosts.Problem
		if g.chain, p = parseChain(c.Proxy, c.NoProxy); p != nil {
			// Not quoted, since it may hold a password.
			return nil, fmt.Errorf("the proxy's URL (from --proxy, the policy or HTTPS_PROXY) %s; %s", p.Cause, p.Remedy)
		}
	}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	return g, nil
}

func parseRule(rule string) (hosts.List, error) {
	parsed, p := hosts.Parse(rule)
	if p != nil {
		return nil, fmt.Errorf("%.80q %s; %s", rule, p.Cause, p.Remedy)
	}
	return parsed, nil
}

// Allow adds a rule, for every lookup and connection from now on.
func (g *Gate) Allow(rule string) error {
	parsed, err := parseRule(rule)
	if err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	rules := slices.Concat(g.list(), parsed)
	g.rules.Store(&rules)
	return nil
}

func (g *Gate) list() hosts.List { return *g.rules.Load() }

// Close closes whatever was given to Serve and ServeDNS, and waits for them and
// for Route. After it nothing is carried, and Decided is not called.
func (g *Gate) Close() {
	g.mu.Lock()
	g.cancel()
	g.mu.Unlock()
	g.serving.Wait()
	g.refused.flush(g.decided)
}

// enter reports whether the gate is open. If so, Close waits for serving.Done.
func (g *Gate) enter() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() != nil {
		return false
	}
	g.serving.Add(1)
	return true
}

// adopt ties c to the gate's life, and returns the function that closes it sooner.
func (g *Gate) adopt(c io.Closer) (closeNow func()) { return closeWith(g.ctx, c) }

func closeWith(ctx context.Context, c io.Closer) (closeNow func()) {
	stop := context.AfterFunc(ctx, func() { _ = c.Close() })
	return func() {
		stop()
		_ = c.Close()
	}
}

// Route says what becomes of a connection to dst, and reports a refusal. It
// never waits for the network.
func (g *Gate) Route(dst netip.AddrPort) Route {
	if !g.enter() {
		return Refuse
	}
	defer g.serving.Done()
	dst = netip.AddrPortFrom(hosts.At(dst.Addr()).Addr, dst.Port())
	if dst == ResolverAddr() || dst == ProxyAddr() {
		return Carry
	}
	t, no := g.judge(hosts.At(dst.Addr()), int(dst.Port()), viaDirect)
	switch {
	case no == nil:
		return Carry
	case t.host.Addr.IsLoopback() && !g.names.issued(dst.Addr()):
		return Local
	}
	g.decided(no.Decision)
	return Refuse
}

// Serve carries a connection that was meant for dst, judging it afresh. It
// returns when the connection has ended, and closes conn.
func (g *Gate) Serve(conn net.Conn, dst netip.AddrPort) {
	defer g.adopt(conn)()
	if !g.enter() {
		return
	}
	defer g.serving.Done()
	dst = netip.AddrPortFrom(hosts.At(dst.Addr()).Addr, dst.Port())
	if !g.connections.take() {
		g.decided(Decision{Via: viaDirect, Reason: fmt.Sprintf("%d connections are open already", g.connections.limit)})
		reset(conn)
		return
	}
	defer g.connections.give()
	s := &session{gate: g, target: target{via: viaDirect}}
	s.client = &reader{conn: conn, slots: &g.handshakes, limit: g.handshakeTime}
	switch dst {
	case ResolverAddr():
		g.serveDNSStream(conn)
	case ProxyAddr():
		s.end(s.serveProxy())
	default:
		s.end(s.serveDirect(hosts.At(dst.Addr()), int(dst.Port())))
	}
}

// A quota counts things in use, up to a limit.
type quota struct {
	limit int64
	used  atomic.Int64
}

func (q *quota) take() bool {
	if q.used.Add(1) > q.limit {
		q.give()
		return false
	}
	return true
}

func (q *quota) give() { q.used.Add(-1) }
