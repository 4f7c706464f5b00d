//go:build linux

package main

import (
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"time"
)

const lentDownload = 256 << 20

func serveAPI(w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case "/stream":
		// The rest never comes, so a reply that was buffered would not arrive at all.
		_, _ = io.WriteString(w, "data: first\n\n")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	case "/download":
		block := []byte(strings.Repeat("Some text of a package, as a registry would send it to a client\n", 1<<12))
		for sent := 0; sent < lentDownload; sent += len(block) {
			_, _ = w.Write(block)
		}
	default:
		_, _ = io.WriteString(w, strings.Repeat("x", 1<<10))
	}
}

// apiClient is a role of this program, as client is.
func apiClient(task, url string) {
	transport := &http.Transport{Protocols: new(http.Protocols), DisableKeepAlives: task == "new"}
	transport.Protocols.SetHTTP1(task == "kept1")
	transport.Protocols.SetHTTP2(task != "kept1")
	get := func() time.Duration {
		start := time.Now()
		reply := must(transport.RoundTrip(must(http.NewRequest(http.MethodGet, url+"/"+task, nil))))
		defer func() { check(reply.Body.Close()) }()
		if reply.StatusCode != http.StatusOK {
			panic(reply.Status)
		} else if task == "stream" {
			must(io.ReadFull(reply.Body, []byte{0}))
		} else {
			must(io.Copy(io.Discard, reply.Body))
		}
		return time.Since(start)
	}
	fmt.Println(int64(repeat(map[string]int{"kept1": 1000, "kept2": 1000, "stream": 300, "new": 100, "download": 3}[task], get)))
}

func (b *bench) credential() {
	dir, self, ca := b.path("lent"), must(os.Executable()), b.path("server.pem")
	server := httptest.NewUnstartedServer(http.HandlerFunc(serveAPI))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	check(os.Mkdir(dir, 0o755))
	check(os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o644))
	check(os.MkdirAll(b.path("lender/belay"), 0o700))
	check(os.WriteFile(b.path("lender/belay/config.toml"),
		fmt.Appendf(nil, "[[credentials]]\nname = 'api'\nvariable = 'KEY'\nhosts = [%q]\nallow = ['GET /**']\n", server.URL), 0o600))
	env := []string{"XDG_CONFIG_HOME=" + b.path("lender"), "KEY=fake-key-for-the-benchmark"}

	compare := func(task string) (ours, theirs time.Duration) {
		measure := func(prefix ...string) func() time.Duration {
			return func() time.Duration {
				return b.reported(dir, "env", slices.Concat(env, []string{"SSL_CERT_FILE=" + ca}, prefix, []string{self, "api", task, server.URL})...)
			}
		}
		return alternate(5, measure(b.belay, "run", "--read", self, "--credential", "api", "--"), measure())
	}
	for _, c := range [][3]string{
		{"kept1", "An inspected request on a kept connection, HTTP/1.1", "under 1 ms added"},
		{"kept2", "An inspected request on a kept connection, HTTP/2", "under 1 ms added"},
		{"stream", "The first byte of an inspected stream", "under 1 ms added"},
		{"new", "An inspected request on a new connection"},
	} {
		ours, theirs := compare(c[0])
		row(c[1], duration(ours), "uncaged "+duration(theirs), duration(ours-theirs)+" added", c[2], ours-theirs < time.Millisecond)
	}
	ours, theirs := compare("download")
	speed := func(d time.Duration) string { return fmt.Sprintf("%.0f MiB/s", lentDownload/d.Seconds()/(1<<20)) }
	row("An inspected download", speed(ours), "uncaged "+speed(theirs), fmt.Sprintf("%.0f%%", 100*float64(theirs)/float64(ours)), "", true)

	start := func(flags ...string) func() time.Duration {
		return func() time.Duration {
			return timed(func() { b.exec(dir, "env", slices.Concat(env, []string{b.belay, "run"}, flags, []string{"true"})...) })
		}
	}
	ours, theirs = alternate(31, start("--credential", "api"), start())
	row("A run with a credential", duration(ours), "without "+duration(theirs), duration(ours-theirs)+" added", "", true)
}
