//go:build linux

// Package credentials tests lent credentials with real clients. It runs where there
// is no network but loopback, so its servers can bear the real hosts' names.
package credentials

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/belay-sh/belay/internal/cage/cagetest"
	"github.com/belay-sh/belay/internal/cli"
	"github.com/belay-sh/belay/internal/usertest"
)

func TestMain(m *testing.M) {
	// go test caches results by the test binary, so belay's code has to be in it.
	runtime.KeepAlive(cli.Main)
	usertest.MainOffline(m)
}

// A world is a scratch home with a project, and one server that stands for every
// host. belay reaches it through a proxy, and only belay trusts it.
type world struct {
	*testing.T
	*http.ServeMux
	home, secret, tier string
	env                []string

	mu   sync.Mutex
	seen []string
}

func inTiers(t *testing.T, programs string, test func(*world)) {
	t.Parallel()
	for _, tier := range []string{"full", "landlock"} {
		t.Run(tier, func(t *testing.T) { test(newWorld(t, tier, programs)) })
	}
}

func newWorld(t *testing.T, tier, programs string) *world {
	t.Parallel()
	cagetest.Require(t)
	if !usertest.Offline() {
		cagetest.Unavailable(t, "these tests run only where there is no network but loopback")
	}
	// The caller's PATH is left out, since its version managers need its home.
	search := usertest.BinDir() + ":/usr/local/go/bin:/usr/local/bin:/usr/bin:/bin"
	if found, err := exec.LookPath("go"); err == nil && programs == "go" {
		search = filepath.Dir(found) + ":" + search
	}
	w := &world{T: t, ServeMux: http.NewServeMux(), home: t.TempDir(), secret: "fake-" + rand.Text(), tier: tier}
	w.env = []string{"HOME=" + w.home, "PATH=" + w.home + "/bin:" + search, "LC_ALL=C", "GIT_CONFIG_NOSYSTEM=1", "DENO_CERT=" + w.home + "/server.pem"}
	w.write("project/README", "a project\n")
	w.write(".gitconfig", "[user]\nname = test\nemail = test@example.invalid\n[init]\ndefaultBranch = main\n")
	for name := range strings.FieldsSeq(programs) {
		if _, status := w.try("sh", "-c", "command -v "+name); status != 0 {
			cagetest.Unavailable(t, "%s is not installed in %s", name, search)
		}
	}
	w.serve()
	t.Cleanup(func() {
		// Go's module cache and the overlays' work folders are not writable.
		_ = exec.Command("chmod", "-R", "u+rwX", w.home).Run()
		_ = filepath.WalkDir(w.home, func(path string, e fs.DirEntry, err error) error {
			if rest := strings.TrimPrefix(path, w.home); err == nil && e.Type().IsRegular() && (strings.HasPrefix(rest, "/.local/") || strings.HasPrefix(rest, "/project/")) {
				if content, _ := os.ReadFile(path); bytes.Contains(content, []byte(w.secret)) {
					t.Errorf("the secret is in %s", path)
				}
			}
			return nil
		})
	})
	return w
}

func (w *world) serve() {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	w.must(err)
	template := &x509.Certificate{
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour), IsCA: true, BasicConstraintsValid: true,
		DNSNames: []string{"*.example.test", "github.com", "api.github.com", "api.anthropic.com"},
	}
	template.Subject.CommonName = "the server"
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	w.must(err)
	w.write("server.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))
	server := httptest.NewUnstartedServer(w)
	server.EnableHTTP2, server.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}, NextProtos: []string{"h2", "http/1.1"}}
	server.StartTLS()
	w.Cleanup(server.Close)
	proxy := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodConnect {
			w.ServeHTTP(out, r)
			return
		}
		to, err := net.Dial("tcp", server.Listener.Addr().String())
		if err != nil {
			return
		}
		defer func() { _ = to.Close() }()
		from, buffered, _ := http.NewResponseController(out).Hijack()
		_, _ = io.WriteString(from, "HTTP/1.1 200 OK\r\n\r\n")
		go func() {
			_, _ = io.Copy(from, to)
			_ = from.Close()
		}()
		_, _ = io.Copy(to, buffered)
	}))
	w.Cleanup(proxy.Close)
	w.env = append(w.env, "HTTPS_PROXY="+proxy.URL, "PLAIN="+proxy.URL)
}

// ServeHTTP notes each request, and whether it had the secret.
func (w *world) ServeHTTP(out http.ResponseWriter, r *http.Request) {
	_, password, _ := r.BasicAuth()
	keyed := "without"
	if strings.Contains(fmt.Sprint(r.Header, password), w.secret) {
		keyed = "with"
	}
	w.note(fmt.Sprintf("%s %s%s %s", r.Method, r.Host, r.URL.EscapedPath(), keyed))
	w.ServeMux.ServeHTTP(out, r)
}

func (w *world) note(event string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.seen = append(w.seen, event)
}

// saw returns what the server has had since the last call, sorted, a line for each kind.
func (w *world) saw() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer func() { w.seen = nil }()
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(w.seen))), "\n")
}

func (w *world) sawOnly(want ...string) {
	w.Helper()
	if got := w.saw(); got != strings.Join(want, "\n") {
		w.Errorf("the server saw\n%s\nwant %q", got, want)
	}
}

func (w *world) answer(pattern, body string) {
	w.HandleFunc(pattern, func(out http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		_, _ = io.WriteString(out, body)
	})
}

// serveGit makes a repository with one commit in ~/git, and serves that folder at a host.
func (w *world) serveGit(host, name string) {
	w.run("sh", "-ec", "git init -q ~/git/"+name+"; cd ~/git/"+name+"; git commit -q --allow-empty -m first")
	w.Handle(host+"/", &cgi.Handler{
		Path: "/usr/bin/env", Args: []string{"git", "http-backend"}, Dir: w.home, Stderr: io.Discard,
		Env: slices.Concat(w.env[:4], []string{"GIT_PROJECT_ROOT=" + w.home + "/git", "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=test"}),
	})
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

// write makes a file in the home folder, in which SECRET stands for that. It is
// written by another process, or a parallel test's child could keep it too busy to run.
func (w *world) write(name, content string) {
	w.Helper()
	cmd := exec.Command("sh", "-ec", `mkdir -p "${0%/*}"; cat >"$0"; chmod 700 "$0"`, filepath.Join(w.home, name))
	cmd.Stdin = strings.NewReader(strings.ReplaceAll(content, "SECRET", w.secret))
	w.must(cmd.Run())
}

// try runs a command in the project, and returns both of its streams. They must lack the secret.
func (w *world) try(args ...string) (output string, status int) {
	w.Helper()
	ctx, cancel := context.WithTimeout(w.Context(), 3*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "/usr/bin/env", args...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = w.home+"/project", w.env, time.Second
	out, _ := cmd.CombinedOutput()
	if bytes.Contains(out, []byte(w.secret)) {
		w.Errorf("%q prints the secret:\n%s", args, out)
	}
	return string(out), cmd.ProcessState.ExitCode()
}

func (w *world) run(args ...string) string {
	w.Helper()
	out, status := w.try(args...)
	if status != 0 {
		w.Fatalf("%q: exit status %d\n%s\nthe server saw\n%s", args, status, out, w.saw())
	}
	return out
}

func (w *world) belay(flags string, command ...string) []string {
	return slices.Concat([]string{"belay", "run", "--cage", w.tier}, strings.Fields(flags), []string{"--"}, command)
}

// caged runs a script that must succeed.
func (w *world) caged(flags, script string) string {
	w.Helper()
	return w.run(w.belay(flags, "sh", "-ec", script)...)
}

// has wants each text in the output, and none that starts with "!".
func (w *world) has(output string, texts ...string) {
	w.Helper()
	for _, text := range texts {
		if rest, absent := strings.CutPrefix(text, "!"); strings.Contains(output, rest) == absent {
			w.Errorf("want %q in:\n%s", text, output)
		}
	}
}
