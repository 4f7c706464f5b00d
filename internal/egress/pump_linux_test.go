package egress

import (
	"net"
	"os"
	"testing"
)

func TestAThousandConnections(t *testing.T) {
	const n = 1000
	r := newRig(t, "app.test:7")
	r.serve(":7", server(t, echo))
	descriptors := func() int { return len(must(os.ReadDir("/proc/self/fd"))) }
	before := descriptors()
	var conns []net.Conn
	for range n {
		conn := r.open(ProxyAddr())
		write(conn, "CONNECT app.test:7 HTTP/1.1\r\n")
		conns = append(conns, conn)
	}
	for _, conn := range conns {
		write(conn, "\r\n")
	}
	for _, conn := range conns {
		wantIn(t, readHead(conn), " 200 ")
		wantEcho(t, conn, "\x00first")
		wantEcho(t, conn, "spliced")
	}
	// Of the four sockets, two are the test's.
	if held := descriptors() - before; held > 4*n+2*maxPipes {
		t.Errorf("%d descriptors for %d connections", held, n)
	}
	want(t, len(r.decided()), n)
}

func TestStreamsFlowWhenAllPipesAreHeld(t *testing.T) {
	for range maxPipes {
		defer takeCarrier().release(true)
	}
	want(t, takeCarrier().buf != nil, true)
	TestHalfClose(t)
}

func TestABrokenStreamLeavesNothingForTheNext(t *testing.T) {
	pair := func() (net.Conn, net.Conn) {
		l := listen(t)
		return dial(t, l.Addr()), must(l.Accept())
	}
	for _, text := range []string{"private", "next"} {
		in, src := pair()
		dst, out := pair()
		write(in, text)
		if text == "private" {
			closeWrite(dst)
			want(t, pump(dst, src, toEnd), error(errWrite))
		} else {
			want(t, pump(dst, src, 4), nil)
			want(t, read(out, 4), text)
		}
	}
}
