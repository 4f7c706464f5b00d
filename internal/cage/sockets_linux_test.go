package cage_test

import (
	"io"
	"net"
	"path"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-sh/belay/internal/cage"
)

// serve binds a socket on the host. reached reports whether anything has come since it last did.
func (w *world) serve(kind int, name string) (reached func() bool) {
	w.Helper()
	fd, err := unix.Socket(unix.AF_UNIX, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	w.check(err)
	w.Cleanup(func() { w.check(unix.Close(fd)) })
	w.check(unix.Bind(fd, &unix.SockaddrUnix{Name: name}))
	if kind == unix.SOCK_DGRAM {
		return func() bool { _, err := unix.Read(fd, make([]byte, 16)); return err == nil }
	}
	w.check(unix.Listen(fd, 8))
	return func() bool {
		conn, _, err := unix.Accept4(fd, unix.SOCK_CLOEXEC)
		if err == nil {
			// Closing it at once would race with the client's write.
			w.Cleanup(func() { w.check(unix.Close(conn)) })
		}
		return err == nil
	}
}

func TestHostSockets(t *testing.T) {
	eachCage(t, func(w *world) {
		w.write("app/f", "")
		w.write(".gnupg/key", secret)
		for _, c := range []struct {
			name, probe string
			kind        int
			errno       unix.Errno
		}{
			{"app/stream", "dial unix", unix.SOCK_STREAM, unix.EACCES},
			{"work/stream", "dial unix", unix.SOCK_STREAM, unix.EACCES},
			{"packet", "dial unixpacket", unix.SOCK_SEQPACKET, unix.EACCES},
			{"app/connected", "dial unixgram", unix.SOCK_DGRAM, unix.EACCES},
			{"app/to", "send sendto", unix.SOCK_DGRAM, unix.EACCES},
			{"app/msg", "send sendmsg", unix.SOCK_DGRAM, unix.EACCES},
			{"work/mmsg", "send sendmmsg", unix.SOCK_DGRAM, unix.EACCES},
			{".gnupg/S.agent", "dial unix", unix.SOCK_STREAM, unix.EACCES},
			{w.root + "/agent", "dial unix", unix.SOCK_STREAM, unix.ENOENT},
		} {
			reached := w.serve(c.kind, w.path(c.name))
			script := "belay probe " + c.probe + " " + w.path(c.name)
			if w.tier == cage.Landlock {
				c.errno = unix.EACCES // it can see every name
			}
			w.denies(spec{}, script, c.errno)
			if reached() {
				w.Errorf("%s was reached", c.name)
			}
			w.allows(spec{Sockets: w.paths(c.name)}, script, "ok")
			if !reached() {
				w.Errorf("%s was not reached, though granted", c.name)
			}
		}
		w.denies(spec{}, "ln -s ~/app/stream $XDG_RUNTIME_DIR/link && belay probe dial unix $XDG_RUNTIME_DIR/link", unix.EACCES)
		w.denies(spec{}, "ln stream hard && belay probe dial unix hard", unix.EACCES)
		w.denies(spec{Sockets: w.paths("app/to")}, "belay probe dial unix ~/app/stream", unix.EACCES)

		_, wait := w.start(spec{}, "belay probe swap ~/app/late")
		reached := w.serve(unix.SOCK_DGRAM, w.path("app/late"))
		if r := wait(); r.out != "ok\n" || reached() {
			w.Errorf("a changing symlink led to a socket made after the start: %+v", r)
		}
	})
}

func TestHostNetwork(t *testing.T) {
	eachABI(t, func(w *world) {
		abstract := "@" + w.root
		reached := w.serve(unix.SOCK_STREAM, abstract)
		w.denies(spec{}, "belay probe dial unix "+abstract, unix.ECONNREFUSED)
		if reached() {
			w.Error("the abstract socket was reached")
		}
		server, err := net.Listen("tcp", "127.0.0.1:0")
		w.check(err)
		w.denies(spec{}, "belay probe dial tcp "+server.Addr().String(), unix.ECONNREFUSED)
		w.check(probeDial([]string{"tcp", server.Addr().String()}))
		w.check(server.Close())
		w.allows(spec{}, "grep -c ' lo:' /proc/net/dev; ls /proc/sys/net/ipv4/conf | grep -c ^e; true", "1\n0")
		w.denies(spec{}, "belay probe netlink", unix.EPERM)
	})
}

func TestOwnSockets(t *testing.T) {
	eachCage(t, func(w *world) {
		unique := path.Base(w.root) + ".socket"
		for _, address := range []string{
			"unix /tmp/" + unique, "unix $XDG_RUNTIME_DIR/s", "unix ~/work/s", "unix relative", "unix @" + unique, "unixpacket packet", "unix /proc/self/fd/7/s 7<.",
			"unixgram /tmp/" + unique, "unixgram gram", "unixgram @" + unique, "tcp 127.0.0.1:0", "udp 127.0.0.1:0",
		} {
			w.allows(spec{}, "belay probe own "+address, "ok")
		}
		w.denies(spec{}, "belay probe dial unix gram", unix.ECONNREFUSED)
		w.allows(spec{}, "belay probe messages", "ok")
		w.allows(spec{}, "belay probe blocked-send", "ok")
		w.allows(spec{}, "true | belay probe async", "ok")
		w.denies(spec{}, "belay probe call "+strconv.Itoa(unix.SYS_CONNECT)+" 1 8 16", unix.EFAULT)
	})
}

func TestListener(t *testing.T) {
	eachABI(t, func(w *world) {
		c, done := w.background(spec{}, `belay probe dial unix "$BELAY_SOCKET" && until [ -e seen ]; do sleep 0.01; done`)
		conn, err := c.Listener().Accept()
		w.check(err)
		got, err := io.ReadAll(conn)
		w.check(conn.Close())
		w.write("work/seen", "")
		if r := <-done; string(got) != "hello" || err != nil || r.status != 0 {
			w.Errorf("got %q, %v, %+v", got, err, r)
		}
		// The guard keeps a broken cage from doing this to the host.
		guard := `grep -q cage-init /proc/1/cmdline && [ -S ` + cage.SocketPath + ` ] && `
		for _, script := range []string{"rm " + cage.SocketPath, "mv /run/belay /run/moved", "chmod u+r /run/belay/bin/belay"} {
			w.denies(spec{}, guard+script, unix.EROFS)
		}
	})
}
