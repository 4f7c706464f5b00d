//go:build linux

package main

import (
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/net/dns/dnsmessage"
)

// A web is the world outside a transcript's cage, all of it on loopback.
type web struct {
	mu   sync.Mutex
	seen []string
}

func (w *web) note(event string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.seen = append(w.seen, event)
}

func (w *web) ServeHTTP(out http.ResponseWriter, r *http.Request) {
	host, _, _ := strings.Cut(r.Host, ":")
	w.note("request " + host)
	_, _ = fmt.Fprintln(out, "hello from", host, "over", r.Proto)
}

// serveNames says that every name is 127.0.0.1.
func (w *web) serveNames(conn net.PacketConn) {
	for buf := make([]byte, 1500); ; {
		n, from, err := conn.ReadFrom(buf)
		if err != nil {
			return
		}
		var m dnsmessage.Message
		if m.Unpack(buf[:n]) != nil || len(m.Questions) != 1 {
			continue
		}
		q := m.Questions[0]
		w.note("lookup " + q.Name.String())
		m.Response, m.RecursionAvailable, m.Additionals = true, true, nil
		if q.Type == dnsmessage.TypeA {
			m.Answers = []dnsmessage.Resource{{Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}, Body: &dnsmessage.AResource{A: [4]byte{127, 0, 0, 1}}}}
		}
		if answer, err := m.Pack(); err == nil {
			_, _ = conn.WriteTo(answer, from)
		}
	}
}

func portOf(address net.Addr) string {
	return address.String()[strings.LastIndexByte(address.String(), ':')+1:]
}

func startWeb(ts *testscript.TestScript, _ bool, _ []string) {
	w := &web{}
	plain, secure := httptest.NewServer(w), httptest.NewUnstartedServer(w)
	secure.EnableHTTP2, secure.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	secure.StartTLS()
	names, err := net.ListenPacket("udp", "127.0.0.1:0")
	ts.Check(err)
	go w.serveNames(names)
	ts.Defer(func() {
		plain.Close()
		secure.Close()
		_ = names.Close()
	})
	// A port below the range that the kernel hands out, so that nobody else gets it.
	var free net.Listener
	for port := 20000 + int(time.Now().UnixNano()%10000); free == nil; port++ {
		free, _ = net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(port))
	}
	ts.Check(free.Close())
	ca := ts.Getenv("HOME") + "/ca.pem"
	ts.Check(os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw}), 0o644))
	s := stateOf(ts)
	for name, value := range map[string]string{
		"HTTP": portOf(plain.Listener.Addr()), "TLS": portOf(secure.Listener.Addr()), "FREE": portOf(free.Addr()),
		"DNS": names.LocalAddr().String(), "CURL_CA_BUNDLE": ca,
	} {
		ts.Setenv(name, value)
		s.env = append(s.env, name+"="+value)
	}
	s.web = w
}

func webSaw(ts *testscript.TestScript, _ bool, _ []string) {
	w := stateOf(ts).web
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, event := range w.seen {
		_, _ = fmt.Fprintln(ts.Stdout(), event)
	}
	_, _ = io.WriteString(ts.Stdout(), "")
	w.seen = nil
}
