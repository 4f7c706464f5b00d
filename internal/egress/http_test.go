package egress

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/belay-sh/belay/internal/egress/hosts"
)

func TestEveryRequestIsChecked(t *testing.T) {
	evil := get("/", "evil.test")
	eachWay(t, func(t *testing.T, via string, open way) {
		r := newRig(t, "app.test")
		r.serve(":80", site(t, "web"))
		conn := must(open(r, "app.test:80"))
		want(t, ask(conn, get("/a", "App.Test.:80")), "200 web App.Test.:80 /a ")
		want(t, ask(conn, "\r\nGET /b HTTP/1.1\nHost: app.test\n\n"), "200 web app.test /b ")
		post := "POST / HTTP/1.1\r\nHost: app.test\r\n"
		want(t, ask(conn, fmt.Sprintf("%sContent-Length: %d\r\n\r\n%s", post, len(evil), evil)), "200 web app.test / "+evil)
		want(t, ask(conn, fmt.Sprintf("%sTransfer-Encoding: chunked\r\n\r\n%x;x=y\r\n%s\r\n0\r\nSum: 1\r\n\r\n", post, len(evil), evil)), "200 web app.test / "+evil)
		large := strings.Repeat("x", 1<<20)
		want(t, ask(conn, post+"Expect: 100-continue\r\nContent-Length: 1048576\r\n\r\n"), "100 ")
		want(t, ask(conn, large), "200 web app.test / "+large)
		want(t, ask(conn, post+"Connection: upgrade\r\nUpgrade: websocket\r\n\r\n"), "200 web app.test / ") // declined
		wantIn(t, ask(conn, evil), "403", "the Host header is evil.test, not app.test")
		r.wantDecided(
			Decision{Allowed: true, Host: "app.test", Port: 80, Via: via, Rule: "app.test"},
			Decision{Host: "app.test", Port: 80, Via: via, Rule: "app.test", Reason: "the Host header is evil.test, not app.test"})
	})
}

var refusedRequests = []string{
	get("/", "evil.test"),
	get("/", "app.test@evil.test"),
	get("/", ""),
	get("http://evil.test/", "app.test"),
	get("http://app.test@evil.test/", "app.test"),
	"\r\n" + get("/", "evil.test"),
	" " + get("/", "evil.test"),
	"get  /  http/1.1\r\nHost: evil.test\r\n\r\n",
	"GET\t/\tHTTP/1.1\r\nHost: evil.test\r\n\r\n",
	"CONNECT evil.test:443 HTTP/1.1\r\nHost: app.test\r\n\r\n",
	get("/", "app.test\r\nhOST: evil.test"),
	get("/", "app.test\r\nHost : evil.test"),
	get("/", "app.test\r\nX: y\r\n Host: evil.test"),
	get("/", "app.test\r\nX: y\rHost: evil.test"),
	get("/", "app.test\r\nContent-Length: 1\r\nContent-Length: 2"),
	get("/", "app.test\r\nContent-Length: +1"),
	get("/", "app.test\r\nContent-Length: 1\r\nTransfer-Encoding: chunked"),
	get("/", "app.test\r\nTransfer-Encoding: chunked, identity"),
	"POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n",
	"GET /" + strings.Repeat("a", maxHandshake),
	get("/", "app.test"+strings.Repeat("\r\nX: y", maxHandshake)),
}

func TestRefusedRequestsReachNoServer(t *testing.T) {
	r := newRig(t, "app.test:8080")
	addr, got := sink(t)
	r.serve(":8080", addr)
	for _, request := range refusedRequests {
		conn := must(r.direct("app.test:8080"))
		write(conn, request)
		closeWrite(conn)
		readAll(conn)
		if sent := strings.TrimSpace(<-got); sent != "" {
			t.Errorf("the server got %.100q", sent)
		}
		r.wantRefused("")
	}
}

func TestPipelinedRefusalComesLast(t *testing.T) {
	r := newRig(t, "app.test")
	r.serve(":80", server(t, func(conn *net.TCPConn) { write(conn, "after "+readAll(conn)) }))
	conn := must(r.direct("app.test:80"))
	write(conn, get("/", "app.test")+get("/", "evil.test"))
	wantIn(t, readAll(conn), "after "+get("/", "app.test")+"HTTP/1.1 403")
}

func TestOneProxyConnectionForSeveralHosts(t *testing.T) {
	r := newRig(t, "a.test", "b.test:8080")
	r.serve(":80", site(t, "A"))
	r.serve(":8080", site(t, "B"))
	conn := r.open(ProxyAddr())
	want(t, ask(conn, get("http://a.test/1?secret", "a.test\r\nProxy-Authorization: secret")), "200 A a.test /1?secret ")
	want(t, ask(conn, get("HTTP://a.test?2", "a.test\r\nUpgrade: h2c")), "200 A a.test /?2 ")
	want(t, ask(conn, "GET http://b.test:8080 HTTP/1.1\r\n\r\n"), "200 B b.test:8080 / ")
	want(t, ask(conn, get("http://c.test/secret", "c.test")), "403 belay refused c.test:80: no rule allows it; "+
		"to allow it, the user can run `belay approve c.test` outside the cage, or start the run with --allow-host c.test\n")
	r.wantDialled(public+":80", public+":8080")
	r.wantDecided(
		Decision{Allowed: true, Host: "a.test", Port: 80, Via: viaHTTP, Rule: "a.test"},
		Decision{Allowed: true, Host: "b.test", Port: 8080, Via: viaHTTP, Rule: "b.test:8080"},
		Decision{Host: "c.test", Port: 80, Via: viaHTTP, Reason: noRule, Grant: "c.test"})
}

func TestBadProxyRequests(t *testing.T) {
	r := newRig(t, "a.test")
	for request, reply := range map[string]string{
		get("http://a.test/", "b.test"):                        "403 Forbidden (belay refused a.test:80: the Host header is b.test",
		get("/secret", "a.test"):                               "names no URL",
		get("https://a.test/secret", "a.test"):                 "proxy variables unset",
		get("http://u:secret@a.test/", "a.test"):               "400 Bad Request",
		"CONNECT a.test HTTP/1.1\r\n\r\n":                      "names no port",
		"CONNECT a.test:22 HTTP/1.1\r\n\r\n":                   "belay approve a.test:22",
		"secret\r\n":                                           "malformed",
		"\x04\x01":                                             "",
		"\x05\x01\x01":                                         "\x05\xff",
		"\x05\x01\x00\x05\x03\x00\x01\x00\x00\x00\x00\x00\x00": "\x05\x00\x05\x07", // UDP
		"\x05\x01\x00\x05\x01\x00\x09\x00":                     "\x05\x00\x05\x02",
	} {
		conn := r.open(ProxyAddr())
		write(conn, request)
		wantIn(t, readAll(conn), reply)
		if d := r.decided(); len(d) != 1 || d[0].Allowed || strings.Contains(fmt.Sprint(d), "secret") {
			t.Errorf("%q: decided %+v", request, d)
		}
	}
	r.wantDialled()
}

func TestSOCKSWithLoginAndMadeUpAddress(t *testing.T) {
	r := newRig(t, "app.test:7")
	r.serve(":7", server(t, echo))
	addr, _ := r.resolve("app.test")
	conn := r.open(ProxyAddr())
	write(conn, "\x05\x01\x02"+"\x01\x01u\x01p"+"\x05\x01\x00\x01"+string(addr.AsSlice())+"\x00\x07"+"early")
	want(t, read(conn, 19), "\x05\x02\x01\x00"+string(socksReply(socksDone))+"early")
	want(t, r.decided()[0].Host, "app.test")
}

const (
	webSocket = "app.test\r\nConnection: Upgrade\r\nUpgrade: WebSocket"
	switching = "HTTP/1.1 101 Switching Protocols\r\n\r\n"
)

func webSocketServer(conn *net.TCPConn) {
	if strings.HasPrefix(readHead(conn), "GET /ws ") {
		write(conn, switching)
		echo(conn)
	}
}

func TestWebSocket(t *testing.T) {
	r := newRig(t, "app.test")
	r.serve(":80", server(t, webSocketServer))
	for target, conn := range map[string]net.Conn{"/ws": must(r.direct("app.test:80")), "http://app.test/ws": r.open(ProxyAddr())} {
		write(conn, get(target, webSocket))
		want(t, readHead(conn), switching)
		wantEcho(t, conn, "\x81\x82maskhi")
		wantEcho(t, conn, get("/", "only.data"))
	}
}

// Whatever a client sends, and however it is cut up, an HTTP server sees no
// request for another host, and nothing but the allowed host is dialled.
func FuzzSession(f *testing.F) {
	good := get("/", "app.test")
	for _, request := range append(refusedRequests[:len(refusedRequests)-2:len(refusedRequests)-2], good,
		get("/", webSocket)+"\x81\x82",
		get("/", "app.test\r\nTransfer-Encoding: chunked")+"1\r\na\r\n0\r\nA: b\r\n\r\n"+get("/", "evil.test"),
		get("/", "app.test\r\nContent-Length: 2")+"ab"+get("/", "evil.test"),
	) {
		f.Add([]byte(request), false, true)
		f.Add([]byte(good+request), false, false)
		f.Add([]byte(get("http://app.test/", "app.test")+request), true, false)
		f.Add([]byte("CONNECT app.test:80 HTTP/1.1\r\n\r\n"+request), true, true)
		f.Add([]byte("\x05\x01\x00\x05\x01\x00\x03\x08app.test\x00\x50"+request), true, false)
	}
	f.Fuzz(func(t *testing.T, sent []byte, proxied, slowly bool) {
		g := must(New(Config{Allow: []string{"app.test:80"}, Decided: func(d Decision) { wantPrintable(t, d) }}))
		defer g.Close()
		g.own.list = ownList()
		g.answers.lookup = func(_ context.Context, name string) ([]netip.Addr, error) {
			want(t, name, "app.test")
			return []netip.Addr{netip.MustParseAddr(public)}, nil
		}
		var servers []chan []byte
		g.dial = func(_ context.Context, _, address string) (net.Conn, error) {
			want(t, address, public+":80")
			near, far := net.Pipe()
			got := make(chan []byte, 1)
			servers = append(servers, got)
			go func() { got <- []byte(readAll(far)) }()
			return near, nil
		}
		dst, in := netip.AddrPortFrom(g.names.addr("app.test"), 80), io.Reader(bytes.NewReader(sent))
		if proxied {
			dst = ProxyAddr()
		}
		if slowly {
			in = iotest.OneByteReader(in)
		}
		g.Serve(&script{in: in}, dst)
		want(t, g.handshakes.used.Load(), 0)
		for _, got := range servers {
			for stream := bufio.NewReader(bytes.NewReader(bytes.TrimLeft(<-got, "\r\n"))); ; {
				q, err := http.ReadRequest(stream)
				if err != nil {
					break
				}
				if host, _, _ := hosts.ParseAuthority(q.Host); q.Host != "" && host.Name != "app.test" && !g.names.issued(host.Addr) {
					t.Errorf("the server saw a request for %q", q.Host)
				}
				readAll(q.Body)
			}
		}
	})
}
