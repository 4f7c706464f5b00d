package egress

import (
	"bufio"
	"net"
	"os/exec"
	"strings"
	"testing"
)

// paths runs a benchmark over each path to a server.
func paths(b *testing.B, handle func(*net.TCPConn), run func(b *testing.B, open func() net.Conn)) {
	addr := server(b, handle)
	to := func(addr string) func() net.Conn {
		return func() net.Conn { return must(net.Dial("tcp", addr)) }
	}
	b.Run("none", func(b *testing.B) { run(b, to(addr.String())) })
	b.Run("socat", func(b *testing.B) {
		cmd := exec.Command(tool(b, "socat"), "-d", "-d", "TCP-LISTEN:0,bind=127.0.0.1,fork,nodelay", "TCP:"+addr.String()+",nodelay")
		log := bufio.NewScanner(must(cmd.StderrPipe()))
		want(b, cmd.Start(), nil)
		defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
		for log.Scan() && !strings.Contains(log.Text(), "listening on") {
		}
		words := strings.Fields(log.Text())
		go func() {
			for log.Scan() {
			}
		}()
		run(b, to(words[len(words)-1]))
	})
	r := newRig(b, "app.test")
	r.serve(":443", addr)
	app, _ := r.resolve("app.test")
	b.Run("direct", func(b *testing.B) { run(b, to(r.front(app.String()+":443"))) })
	b.Run("connect", func(b *testing.B) {
		open := to(r.front(ProxyAddr().String()))
		run(b, func() net.Conn {
			conn := open()
			write(conn, "CONNECT app.test:443 HTTP/1.1\r\n\r\n")
			read(conn, len("HTTP/1.1 200 Connection established\r\n\r\n"))
			return conn
		})
	})
}

func BenchmarkDownload(b *testing.B) {
	paths(b, func(conn *net.TCPConn) {
		for block := make([]byte, 1<<20); send(conn, block) == nil; {
		}
	}, func(b *testing.B, open func() net.Conn) {
		conn, block := open(), make([]byte, 1<<20)
		defer reset(conn)
		b.SetBytes(int64(len(block)))
		for b.Loop() {
			for n := 0; n < len(block); {
				n += must(conn.Read(block[n:]))
			}
		}
	})
}

// BenchmarkConnection is a connect, a ClientHello and an answer.
func BenchmarkConnection(b *testing.B) {
	hello := realHello("app.test")
	paths(b, echo, func(b *testing.B, open func() net.Conn) {
		for b.Loop() {
			conn := open()
			wantEcho(b, conn, hello)
			_ = conn.Close()
		}
	})
}

func BenchmarkNew(b *testing.B) {
	for b.Loop() {
		must(New(Config{Allow: []string{"@npm", "@github", "@docs", "example.com"}})).Close()
	}
}
