package egress

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/belay-sh/belay/internal/egress/hosts"
)

// public stands for a server on the internet. It is never dialled: a rig's
// network leads from it to one of the test's servers.
const public = "93.184.215.14"

// patience only keeps a broken test from hanging.
const patience = 30 * time.Second

// A rig is a gate in a made-up world, with the test as its supervisor.
type rig struct {
	*Gate
	t    testing.TB
	pair net.Listener

	mu        sync.Mutex
	zone      map[string]string // name to addresses; public if absent
	servers   map[string]string // address and port to a server of the test
	looked    []string
	dialled   []string
	decisions []Decision
}

func newRig(t testing.TB, allow ...string) *rig { return configRig(t, Config{Allow: allow}) }

func configRig(t testing.TB, c Config) *rig {
	t.Helper()
	r := &rig{t: t, pair: listen(t), zone: map[string]string{}, servers: map[string]string{}}
	c.Decided = func(d Decision) { r.locked(func() { r.decisions = append(r.decisions, d) }) }
	r.Gate = must(New(c))
	t.Cleanup(r.Close)
	r.own.list = func() ([]net.Addr, error) { return nil, nil }
	if c.Resolver == "" {
		r.answers.lookup = r.lookup
	}
	r.dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		var server string
		r.locked(func() { r.dialled, server = append(r.dialled, address), r.servers[address] })
		if server == "" {
			return nil, plainError("connection refused")
		}
		return new(net.Dialer).DialContext(ctx, network, server)
	}
	return r
}

func (r *rig) locked(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

func (r *rig) lookup(_ context.Context, name string) (addrs []netip.Addr, _ error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.looked = append(r.looked, name)
	found, ok := r.zone[name]
	if !ok {
		found = public
	}
	for addr := range strings.FieldsSeq(found) {
		addrs = append(addrs, netip.MustParseAddr(addr))
	}
	return addrs, nil
}

// serve puts one of the test's servers at an address, or at a port of public.
func (r *rig) serve(address string, server net.Addr) {
	if address[0] == ':' {
		address = public + address
	}
	r.locked(func() { r.servers[address] = server.String() })
}

// open is a connect in the cage that Route has said to carry.
func (r *rig) open(dst netip.AddrPort) *net.TCPConn {
	r.mu.Lock()
	defer r.mu.Unlock()
	client := dial(r.t, r.pair.Addr())
	go r.Serve(must(r.pair.Accept()), dst)
	return client
}

// direct connects as a program that ignores the proxy variables does.
func (r *rig) direct(address string) (net.Conn, error) {
	host, port, _ := hosts.ParseAuthority(address)
	if host.Name != "" {
		addr, ok := r.resolve(host.Name)
		if !ok {
			return nil, fmt.Errorf("no such host %s", host)
		}
		host.Addr = addr
	}
	dst := netip.AddrPortFrom(host.Addr, uint16(port))
	if route := r.Route(dst); route != Carry {
		return nil, fmt.Errorf("route %d", route)
	}
	return r.open(dst), nil
}

func (r *rig) connect(address string) (net.Conn, error) {
	conn := r.open(ProxyAddr())
	write(conn, "CONNECT "+address+" HTTP/1.1\r\n\r\n")
	if head := readHead(conn); !strings.HasPrefix(head, "HTTP/1.1 200") {
		_ = conn.Close()
		return nil, fmt.Errorf("%s", head)
	}
	return conn, nil
}

func (r *rig) socks(address string) (net.Conn, error) {
	i := strings.LastIndexByte(address, ':')
	_, port, _ := hosts.ParseAuthority("x" + address[i:])
	conn := r.open(ProxyAddr())
	write(conn, "\x05\x01\x00"+string(append(appendCounted([]byte{5, 1, 0, 3}, address[:i]), byte(port>>8), byte(port))))
	if reply := read(conn, 12); !strings.HasPrefix(reply, "\x05\x00\x05\x00") {
		_ = conn.Close()
		return nil, fmt.Errorf("%q", reply)
	}
	return conn, nil
}

type way func(r *rig, address string) (net.Conn, error)

// eachWay runs a test for each way of getting a raw connection.
func eachWay(t *testing.T, test func(t *testing.T, via string, open way)) {
	for via, open := range map[string]way{viaDirect: (*rig).direct, viaConnect: (*rig).connect, viaSOCKS: (*rig).socks} {
		t.Run(via, func(t *testing.T) { test(t, via, open) })
	}
}

// decided returns the decisions since the last call.
func (r *rig) decided() (d []Decision) {
	r.locked(func() { d, r.decisions = r.decisions, nil })
	return d
}

func (r *rig) wantDecided(want ...Decision) {
	r.t.Helper()
	if got := r.decided(); !slices.Equal(got, want) {
		r.t.Errorf("decided %+v\nwant    %+v", got, want)
	}
}

// wantRefused checks that the last decision was a refusal for a reason.
func (r *rig) wantRefused(reason string) {
	r.t.Helper()
	if d := r.decided(); len(d) == 0 || d[len(d)-1].Allowed || !strings.Contains(d[len(d)-1].Reason, reason) {
		r.t.Errorf("decided %+v, want a refusal with %q", d, reason)
	}
}

func (r *rig) wantDialled(want ...string) {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Equal(r.dialled, want) {
		r.t.Errorf("dialled %v, want %v", r.dialled, want)
	}
	r.dialled = nil
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func listen(t testing.TB) net.Listener {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func dial(t testing.TB, addr net.Addr) *net.TCPConn {
	conn := must(net.Dial("tcp", addr.String()))
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(patience))
	return conn.(*net.TCPConn)
}

func server(t testing.TB, handle func(*net.TCPConn)) net.Addr {
	l := listen(t)
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			go func() {
				handle(conn.(*net.TCPConn))
				_ = conn.Close()
			}()
		}
	}()
	return l.Addr()
}

// echo hides the connection's type, since io.Copy would hold a pipe.
func echo(conn *net.TCPConn) {
	_, _ = io.CopyBuffer(struct{ io.Writer }{conn}, struct{ io.Reader }{conn}, make([]byte, 8<<10))
}

// sink returns a silent server, and all that each connection to it has sent.
func sink(t testing.TB) (net.Addr, <-chan string) {
	got := make(chan string, 100)
	return server(t, func(conn *net.TCPConn) { got <- readAll(conn) }), got
}

// site answers each request with its name and what it was asked.
func site(t testing.TB, name string) net.Addr {
	s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, q *http.Request) {
		body, _ := io.ReadAll(q.Body)
		_, _ = fmt.Fprintf(w, "%s %s %s %s%s", name, q.Host, q.RequestURI, body, q.Header.Get("Proxy-Authorization"))
	}))
	t.Cleanup(s.Close)
	return s.Listener.Addr()
}

func write(conn net.Conn, s string) { _, _ = io.WriteString(conn, s) }

func read(conn io.Reader, n int) string {
	b := make([]byte, n)
	n, _ = io.ReadFull(conn, b)
	return string(b[:n])
}

func readAll(conn io.Reader) string {
	b, _ := io.ReadAll(conn)
	return string(b)
}

func readHead(conn io.Reader) (head string) {
	for !strings.HasSuffix(head, "\r\n\r\n") {
		next := read(conn, 1)
		if next == "" {
			break
		}
		head += next
	}
	return head
}

// ask sends a request and returns the status and the body of the response.
func ask(conn net.Conn, request string) string {
	write(conn, request)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(response.StatusCode, " ", readAll(response.Body))
}

func get(target, host string) string {
	return "GET " + target + " HTTP/1.1\r\nHost: " + host + "\r\n\r\n"
}

func wantEcho(t testing.TB, conn net.Conn, s string) {
	t.Helper()
	write(conn, s)
	want(t, read(conn, len(s)), s)
}

func want[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got  %#.300v\nwant %#.300v", got, want)
	}
}

func wantIn(t testing.TB, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("no %q in %.400q", part, got)
		}
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for start := time.Now(); !holds(); time.Sleep(time.Millisecond) {
		if time.Since(start) > patience {
			t.Fatalf("never: %s", what)
		}
	}
}
