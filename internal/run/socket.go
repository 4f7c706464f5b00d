package run

import (
	"errors"
	"net"

	"golang.org/x/sys/unix"

	"github.com/belay-sh/belay/internal/kernel"
)

func dial(dir, name string) (*net.UnixConn, error) {
	return inFolder(dir, name, func(addr *net.UnixAddr) (*net.UnixConn, error) { return net.DialUnix("unix", nil, addr) })
}

func listen(dir, name string) (*net.UnixListener, error) {
	return inFolder(dir, name, func(addr *net.UnixAddr) (*net.UnixListener, error) {
		listener, err := net.ListenUnix("unix", addr)
		if err == nil {
			listener.SetUnlinkOnClose(false)
		}
		return listener, err
	})
}

// isAbandoned reports that nobody listens at the address that was dialled.
func isAbandoned(err error) bool {
	return errors.Is(err, unix.ECONNREFUSED) || errors.Is(err, unix.ENOENT)
}

// peerStopped reports whether the listening process is stopped by a signal.
func peerStopped(conn *net.UnixConn) bool {
	pid, err := kernel.PeerOf(conn)
	peer, _ := kernel.Find(pid)
	return err == nil && peer.Stopped
}
