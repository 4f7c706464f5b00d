package egress

import (
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/belay-sh/belay/internal/egress/hosts"
)

func tool(t testing.TB, name string) string {
	path, err := exec.LookPath(name)
	if err != nil && os.Getenv("CI") != "true" && os.Getenv("BELAY_TEST_NO_SKIP") != "1" {
		t.Skip(err)
	}
	return must(path, err)
}

// front returns a real address whose connections the gate takes for ones to dst.
func (r *rig) front(dst string) string {
	l := listen(r.t)
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go r.Serve(conn, netip.MustParseAddrPort(dst))
		}
	}()
	return l.Addr().String()
}

func TestCurl(t *testing.T) {
	curl, home := tool(t, "curl"), t.TempDir()
	secure := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("secure")) }))
	defer secure.Close()
	ca := filepath.Join(home, "ca.pem")
	want(t, os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw}), 0o600), nil)

	r := newRig(t, "example.com", "b.test") // the first is the name in httptest's certificate
	r.serve(":443", secure.Listener.Addr())
	r.serve(":80", site(t, "web"))
	proxy := r.front(ProxyAddr().String())
	for args, output := range map[string]string{
		"-x PROXY https://example.com/":                                    "secure",
		"-x socks5h://PROXY https://example.com/":                          "secure",
		"-x PROXY --http2 -d body http://example.com/1 http://b.test/2":    "web example.com /1 bodyweb b.test /2 body",
		"-x PROXY http://b.test/ http://c.test/":                           "web b.test / belay refused c.test:80",
		"-x PROXY https://c.test/":                                         "403",
		"-x PROXY -p -H Host:c.test http://b.test/":                        "the Host header is c.test",
		"-x PROXY --connect-to c.test:443:example.com:443 https://c.test/": "access denied",
	} {
		cmd := exec.Command(curl, append([]string{"-q", "-sS", "--cacert", ca}, strings.Fields(strings.Replace(args, "PROXY", proxy, 1))...)...)
		cmd.Env = []string{"HOME=" + home}
		out, _ := cmd.CombinedOutput()
		wantIn(t, string(out), output)
	}
}

func TestGroupsAreDocumented(t *testing.T) {
	page := string(must(os.ReadFile("../../docs/network.md")))
	for _, g := range hosts.Groups() {
		wantIn(t, page, "`"+g.Name+"`")
	}
}
