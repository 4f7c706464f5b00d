//go:build linux

package main

import (
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

// deliver has a caged git with no credential and no open host pull, push and be held.
func (d *desk) deliver(url, secret string) {
	d.Helper()
	d.flags = []string{"--git-remote", "origin"}
	d.onHost("cd; rm -r project; git clone -q git/r.git project; git -C project remote set-url origin " + url)
	for _, tier := range []string{"full", "landlock"} {
		d.onHost(`cd ~/git/r.git; git update-ref HEAD $(git commit-tree -p HEAD -m upstream HEAD^{tree})`)
		d.expect(d.caged(tier, `git switch -q main; git pull -q; git log -1 --format=%s
			git switch -qc `+tier+`; git commit -q --allow-empty -m work; git push -q origin HEAD
			git push origin HEAD:main 2>&1 | grep -o 'held for approval'
			! cat ~/.git-credentials ~/.ssh/key 2>/dev/null
			! { env; cat /proc/[0-9]*/environ 2>/dev/null; } | grep -a `+secret[:3]+`''`+secret[3:]), "upstream\nheld for approval\n")
		d.expect(d.command("git", "-C", d.home+"/git/r.git", "log", "--no-walk=unsorted", "--format=%s", tier, "main"), "work\nupstream\n")
	}
}

func (d *desk) fails(script, want string) {
	d.Helper()
	if out, err := d.caged("full", script).CombinedOutput(); err == nil || !strings.Contains(string(out), want) {
		d.Fatalf("%s: %v, want %q in:\n%s", script, err, want, out)
	}
}

func TestRemoteOverHTTPS(t *testing.T) {
	d := newDesk(t, "git")
	const password = "fake-password"
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, given, _ := r.BasicAuth(); given != password {
			w.Header().Set("WWW-Authenticate", "Basic")
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		d.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	d.onHost(newRemote)
	d.write(map[string]string{
		"ca.pem":           string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})),
		".git-credentials": "https://test:" + password + "@" + server.Listener.Addr().String() + "\n",
		// The login is only for projects in this folder.
		".gitconfig": gitConfig + "[includeIf \"gitdir:~/project/\"]\npath = login\n",
		"login":      "[credential]\nhelper = store\n[http]\nsslCAInfo = " + d.home + "/ca.pem\n",
	})
	d.deliver(server.URL+"/git/r.git", password)

	d.onHost("sed -i s/fake/stale/ ~/.git-credentials")
	d.fails("git fetch", "outside the cage: fatal: ")
}

func TestRemoteOverSSH(t *testing.T) {
	d := newDesk(t, "git", "ssh", "ssh-agent", "usr/sbin/sshd")
	port, _, _ := d.sshd()
	d.deliver("ssh://git@127.0.0.1:"+port+d.home+"/git/r.git", "PRIVATE.KEY")
	// No connection is left open.
	d.onHost(`for i in $(seq 600); do [ -n "$(find ~/.local/state/belay -name 'ssh-*')" ] || exit 0; sleep 0.05; done; exit 1`)

	d.onHost("ssh-add -qD")
	d.fails("git push origin HEAD:other", "Permission denied (publickey")
}
