// Package egress is the only way from the cage to the network.
package egress

import (
	"errors"
	"net"
	"net/netip"

	"github.com/belay-sh/belay/internal/egress/hosts"
)

// Config says what a gate allows and how it reaches the network.
type Config struct {
	Allow    []string // rules, as hosts.Check takes them
	Resolver string   // the DNS server to ask, IP[:PORT]; empty for the system's

	// Proxy is an http:// or socks5:// URL through which allowed connections
	// leave, except those to the hosts in NoProxy.
	Proxy, NoProxy string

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

// A Gate filters one run's connections. As yet it carries none.
type Gate struct{}

func New(Config) (*Gate, error)                             { return &Gate{}, nil }
func CheckResolver(string) *hosts.Problem                   { return nil }
func CheckProxy(string) *hosts.Problem                      { return nil }
func Publish(l net.Listener, dial func() (net.Conn, error)) { _ = l.Close() }
func (g *Gate) Serve(conn net.Conn, dst netip.AddrPort)     { _ = conn.Close() }
func (g *Gate) ServeDNS(c net.PacketConn)                   { _ = c.Close() }
func (g *Gate) Allow(rule string) error                     { return errors.ErrUnsupported }
func (g *Gate) Close()                                      {}

func (g *Gate) Route(dst netip.AddrPort) Route {
	if dst.Addr().IsLoopback() {
		return Local
	}
	return Refuse
}
