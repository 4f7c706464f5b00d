//go:build linux

package belay_test

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/belay-sh/belay"
)

// A rawClient speaks to belay serve with no library in between.
type rawClient struct {
	*project
	server *exec.Cmd
	in     io.WriteCloser
	out    *bufio.Reader
	heard  transcript
}

type reply struct {
	ID, Result json.RawMessage
	Error      struct {
		Code    int
		Message string
	}
}

func (p *project) raw(flags ...string) *rawClient {
	c := &rawClient{project: p, server: p.command(append([]string{"serve"}, flags...)...)}
	c.server.Stderr = &p.said
	c.in, _ = c.server.StdinPipe()
	stdout, _ := c.server.StdoutPipe()
	c.out = bufio.NewReader(io.TeeReader(stdout, &c.heard))
	must(p, c.server.Start())
	p.Cleanup(func() { _, _ = c.in.Close(), c.server.Wait() })
	return c
}

func request(id, method, params string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"method":%q,"params":%s}`, id, method, params)
}

func (c *rawClient) send(line string) {
	c.Helper()
	_, err := io.WriteString(c.in, line+"\n")
	must(c, err)
}

func (c *rawClient) next() (r reply) {
	c.Helper()
	line, err := c.out.ReadBytes('\n')
	must(c, errors.Join(err, json.Unmarshal(line, &r)))
	return r
}

func (c *rawClient) ask(method, params string) reply {
	c.Helper()
	c.send(request("1", method, params))
	return c.next()
}

func (c *rawClient) ok(method, params string) string {
	c.Helper()
	r := c.ask(method, params)
	if r.Error.Code != 0 {
		c.Fatalf("%s %s: %+v", method, params, r.Error)
	}
	return string(r.Result)
}

func (c *rawClient) refuses(code int, line string) {
	c.Helper()
	c.send(line)
	if r := c.next(); r.Error.Code != code || r.Error.Message == "" {
		c.Errorf("%.200s: got %s %+v, want error %d", line, r.Result, r.Error, code)
	}
}

func TestBadMessagesLoseNothing(t *testing.T) {
	p := newProject(t)
	c := p.raw()
	c.refuses(2, request("1", "run", `{"command":"true"}`))
	c.refuses(9, request("1", "open", `{"version":2,"name":"job"}`))
	c.refuses(-32602, request("1", "open", `{"version":1,"name":"../job"}`))
	c.ok("open", `{"version":1,"name":"job"}`)
	c.ok("checkpoint", `{"name":"good","messages":[`+user("hi")+`]}`)
	c.ok("write", `{"path":"a.txt","text":"new"}`)
	for code, lines := range map[int][]string{
		-32700: {`{"jsonrpc":`, "\x00\xff", strings.Repeat("[", 100_000)},
		-32600: {
			`[]`, `7`, `null`, `{"id":1,"method":"discard"}`, `{"jsonrpc":"2.0","method":"discard"}`, request("{}", "discard", "{}"),
			"[" + request("1", "discard", "{}") + "]", request("1", "discard", "{}"+strings.Repeat(" ", 64<<20)),
		},
		-32601: {request("1", "explode", "{}")},
		-32602: {
			request("1", "discard", `[]`), request("1", "discard", `{"dry_run":true}`), request("1", "rollback", `{"to":1}`),
			request("1", "run", `{"command":"rm a.txt","timeout":-1}`), request("1", "write", `{"path":"a.txt"}`),
			request("1", "write", `{"path":"a.txt","base64":"?"}`), request("1", "write", `{"path":"a.txt","text":"`+"\xff"+`"}`),
			request("1", "write", `{"path":"a.txt","text":"\ud800"}`), request("1", "remember", `{}`),
			request("1", "remember", `{"messages":[1]}`), request("1", "remember", `{"messages":[],"keep":5,"revision":2}`),
			request("1", "configure", `{"rollback_on":["always"]}`), request("1", "configure", `{"keep_last":-1}`),
			request("1", "begin", `{"tool":"t","arguments":[]}`), request("1", "verify", `{}`),
		},
		2: {
			request("1", "open", `{"version":1,"name":"job"}`), request("1", "end", `{"call":1,"error":"x"}`),
			request("1", "resolve", `{"choice":"rollback"}`), request("1", "begin", `{"tool":"t","parent":700}`),
		},
		7: {request("1", "remember", `{"messages":[],"keep":1,"revision":1}`)},
	} {
		for _, line := range lines {
			c.refuses(code, line)
		}
	}
	p.expect("a.txt", "new")
	p.contains(c.ok("messages", `{}`), user("hi"))
	c.ok("write", `{"path":"b.txt","text":"\ud83d\ude00 \\ud800 \ufffd"}`)
	p.expect("b.txt", "😀 \\ud800 \ufffd")

	c.send(request(`"slow"`, "run", `{"command":"sleep 600"}`))
	c.refuses(-32600, request(`"slow"`, "status", "{}"))
	c.refuses(8, `{"jsonrpc":"2.0","method":"cancel","params":{"id":"slow"}}`)

	// A client that dies in the middle of a line, and of a tool, has asked for nothing.
	c.ok("begin", `{"tool":"t"}`)
	p.write("a.txt", "newer")
	_, err := io.WriteString(c.in, `{"jsonrpc":"2.0","id":1,"method":"discard"`)
	must(t, errors.Join(err, c.in.Close(), c.server.Wait()))
	p.expect("a.txt", "newer")
	p.cli("undo")
	p.expect("a.txt", "old")
}

func TestSocket(t *testing.T) {
	p := newProject(t)
	out, _ := p.command("serve", "--listen", "in-the-workspace").CombinedOutput()
	p.contains(string(out), "the cage could reach")
	server, socket := p.listen()
	info, err := os.Stat(socket)
	must(t, err)
	p.same(info.Mode(), fs.ModeSocket|0o600)
	out, _ = p.command("serve", "--listen", socket).CombinedOutput()
	p.contains(string(out), "another server's socket")

	first, err := belay.Open(p.ctx, "job", belay.Options{Socket: socket})
	must(t, err)
	_, err = belay.Open(p.ctx, "other", belay.Options{Socket: socket})
	p.contains(err, "one at a time")
	second, err := belay.Open(p.ctx, "job", belay.Options{Socket: socket, Attach: true})
	must(t, err)
	p.sh(first, "echo shared > /tmp/note")
	p.same(p.sh(second, "cat /tmp/note"), "shared\n")
	must(t, first.Close(nil))
	p.is(second.Close(nil), belay.ErrClosed)

	s, err := belay.Open(p.ctx, "other", belay.Options{Socket: socket})
	must(t, err)
	p.write("a.txt", "new")
	must(t, errors.Join(server.Process.Signal(syscall.SIGTERM), server.Wait()))
	_, err = s.Run(p.ctx, "true")
	p.contains(err, "has ended")
	_, err = os.Stat(socket)
	p.is(err, fs.ErrNotExist)
	p.cli("undo")
	p.expect("a.txt", "old")
}

func TestOpenSaysWhyItFailed(t *testing.T) {
	p := newProject(t)
	_, err := belay.Open(p.ctx, "job", p.options(belay.Options{Flags: []string{"--no-such-flag"}}))
	p.contains(err, "no-such-flag")
	_, err = belay.Open(p.ctx, "job", belay.Options{Program: p.path("none")})
	p.contains(err, "install the belay program")
	p.open(belay.Options{})
	_, err = belay.Open(p.ctx, "job", p.options(belay.Options{}))
	p.contains(err, `the session "job" is open in run r1`)
}
