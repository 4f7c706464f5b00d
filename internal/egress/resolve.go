package egress

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/belay-sh/belay/internal/egress/hosts"
)

const (
	answerLife = 30 * time.Second
	maxAnswers = 4096
	maxLookups = 64 // at once
	maxAddrs   = 16 // for one name
	ownLife    = 2 * time.Second
)

// CheckResolver returns what is wrong with a resolver's address, or nil.
func CheckResolver(s string) *hosts.Problem {
	_, p := parseResolver(s)
	return p
}

func parseResolver(s string) (string, *hosts.Problem) {
	const remedy = "write it like 192.0.2.53, 192.0.2.53:5353 or [2001:db8::53]:5353"
	if strings.Contains(s, "://") {
		return "", &hosts.Problem{Cause: "is a URL, not the address of a DNS server", Remedy: remedy}
	}
	host, port, p := hosts.ParseAuthority(s)
	switch {
	case p != nil:
		return "", &hosts.Problem{Cause: p.Cause, Remedy: remedy}
	case hosts.Classify(host.Addr) == hosts.Unusable:
		return "", &hosts.Problem{Cause: "is not the IP address of a DNS server", Remedy: remedy}
	case port == 0:
		port = 53
	}
	return host.WithPort(port), nil
}

// answers looks up the real addresses of allowed names, and keeps them briefly.
type answers struct {
	lookup func(ctx context.Context, name string) ([]netip.Addr, error)
	slots  chan struct{}

	mu    sync.Mutex
	known map[string]answer
}

type answer struct {
	addrs []netip.Addr
	err   error
	at    time.Time
}

func (a *answers) init(pinned string) *hosts.Problem {
	resolver, root := new(net.Resolver), ""
	if pinned != "" {
		server, p := parseResolver(pinned)
		if p != nil {
			return p
		}
		root = "." // this machine's search domains mean nothing to another server
		resolver.PreferGo = true
		resolver.Dial = func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, server)
		}
	}
	a.slots = make(chan struct{}, maxLookups)
	a.lookup = func(ctx context.Context, name string) ([]netip.Addr, error) {
		return resolver.LookupNetIP(ctx, "ip", name+root)
	}
	return nil
}

// get returns a name's addresses, which the caller must not change. A failure
// is remembered only if keepFailure is set.
func (a *answers) get(ctx context.Context, name string, keepFailure bool) ([]netip.Addr, error) {
	if got, ok := a.cached(name); ok && (got.err == nil || keepFailure) {
		return got.addrs, got.err
	}
	select {
	case a.slots <- struct{}{}:
		defer func() { <-a.slots }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if got, ok := a.cached(name); ok && got.err == nil {
		return got.addrs, nil
	}
	found, err := a.lookup(ctx, name)
	var addrs []netip.Addr
	for _, addr := range found {
		if addr = hosts.At(addr).Addr; len(addrs) < maxAddrs && !slices.Contains(addrs, addr) {
			addrs = append(addrs, addr)
		}
	}
	if err == nil && addrs == nil {
		err = &net.DNSError{IsNotFound: true}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.known == nil || len(a.known) >= maxAnswers {
		a.known = map[string]answer{}
	}
	a.known[name] = answer{addrs, err, time.Now()}
	return addrs, err
}

func (a *answers) cached(name string) (answer, bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	got, ok := a.known[name]
	return got, ok && time.Since(got.at) < answerLife
}

// ownAddrs knows this machine's addresses, which change as networks come and go.
type ownAddrs struct {
	list func() ([]net.Addr, error)

	mu    sync.Mutex
	addrs []netip.Addr
	at    time.Time
}

func (o *ownAddrs) has(addr netip.Addr) (bool, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if time.Since(o.at) > ownLife {
		found, err := o.list()
		if err != nil {
			return false, err
		}
		o.addrs, o.at = nil, time.Now()
		for _, a := range found {
			if network, ok := a.(*net.IPNet); ok {
				own, _ := netip.AddrFromSlice(network.IP)
				o.addrs = append(o.addrs, own.Unmap())
			}
		}
	}
	return slices.Contains(o.addrs, addr), nil
}
