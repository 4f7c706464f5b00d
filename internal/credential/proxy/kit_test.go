package proxy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/belay-sh/belay/internal/credential"
)

const (
	secret      = `fake/secret+"0123456789"`
	placeholder = "belay-placeholder-api"
)

// A rig is a proxy between a client and a server on loopback, which has the name
// example.com. Nothing is looked up.
type rig struct {
	*testing.T
	proxy  *Proxy
	client *http.Client
	dial   func() net.Conn
	trust  *tls.Config

	mu        sync.Mutex
	seen      []*http.Request
	decisions []Decision
}

type options struct {
	http2, open, distrust bool
	host, header          string
	change                func(*credential.Loan)
}

func newRig(t *testing.T, o options, handler http.HandlerFunc) *rig {
	r := &rig{T: t}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, q *http.Request) {
		r.mu.Lock()
		r.seen = append(r.seen, q.Clone(context.Background()))
		r.mu.Unlock()
		if handler != nil {
			handler(w, q)
		}
	}))
	server.EnableHTTP2, server.Config.ErrorLog = o.http2, log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	if o.host == "" {
		o.host = "example.com"
	}
	set, err := credential.Open([]credential.Definition{{
		Name: "api", Variable: "KEY", Hosts: []string{o.host}, Header: o.header, Allow: []string{"GET,POST /ok/**", "WEBSOCKET /ok/live"},
	}}, credential.Machine{Env: []string{"KEY=" + secret}})
	r.must(err)
	if o.change != nil {
		o.change(set.Loans[0])
	}
	r.proxy, err = New(Config{
		Loans: set.Loans,
		ExtraRoots: func() string {
			if o.distrust {
				return ""
			}
			return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
		},
		Dial: func(context.Context, string) (net.Conn, error) {
			return net.Dial("tcp", server.Listener.Addr().String())
		},
		Decided: func(d Decision) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.decisions = append(r.decisions, d)
		},
	})
	r.must(err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	r.must(err)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go r.proxy.Serve(conn, o.host+":443", o.open)
		}
	}()
	r.trust = &tls.Config{RootCAs: x509.NewCertPool(), ServerName: o.host}
	r.trust.RootCAs.AppendCertsFromPEM([]byte(r.proxy.Authority()))
	r.dial = func() net.Conn {
		conn, err := net.Dial("tcp", listener.Addr().String())
		r.must(err)
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
	r.client = &http.Client{
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			TLSClientConfig: r.trust.Clone(), ForceAttemptHTTP2: o.http2, DisableCompression: true,
			DialContext: func(context.Context, string, string) (net.Conn, error) {
				return net.Dial("tcp", listener.Addr().String())
			},
		},
	}
	t.Cleanup(func() {
		_ = listener.Close()
		r.proxy.Close()
		server.CloseClientConnections()
		if text := fmt.Sprint(r.decisions); strings.Contains(text, "0123456789") || strings.Contains(text, "private") {
			t.Errorf("the log has the secret or a query: %s", text)
		}
	})
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// start sends "METHOD TARGET", with headers as "Name: value".
func (r *rig) start(request string, body io.Reader, headers ...string) *http.Response {
	r.Helper()
	method, target, _ := strings.Cut(request, " ")
	q, err := http.NewRequestWithContext(r.Context(), method, "https://"+r.trust.ServerName+target, body)
	r.must(err)
	for _, header := range headers {
		if name, value, _ := strings.Cut(header, ": "); name == "Host" {
			q.Host = value
		} else {
			q.Header[name] = append(q.Header[name], value)
		}
	}
	reply, err := r.client.Do(q)
	r.must(err)
	r.Cleanup(func() { _ = reply.Body.Close() })
	return reply
}

// do returns the whole reply as text, and the request that the server got, if any.
func (r *rig) do(request string, headers ...string) (text string, seen *http.Request) {
	r.Helper()
	reply := r.start(request, nil, headers...)
	body, err := io.ReadAll(reply.Body)
	r.must(err)
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.seen) > 1 {
		r.Fatalf("%s became %d requests", request, len(r.seen))
	} else if len(r.seen) == 1 {
		seen, r.seen = r.seen[0], nil
	}
	return fmt.Sprintf("%d %v\n%s\n%v", reply.StatusCode, reply.Header, body, reply.Trailer), seen
}

func (r *rig) lastDecision() (d Decision) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.decisions) > 0 {
		d = r.decisions[len(r.decisions)-1]
	}
	return d
}

func inVersions(t *testing.T, test func(t *testing.T, o options)) {
	t.Run("HTTP1", func(t *testing.T) { test(t, options{}) })
	t.Run("HTTP2", func(t *testing.T) { test(t, options{http2: true}) })
}
