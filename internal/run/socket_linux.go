package run

import (
	"bytes"
	"errors"
	"net"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// inFolder calls use with a short address for name in dir, whose own path may
// be longer than a socket address can be.
func inFolder[T any](dir, name string, use func(*net.UnixAddr) (T, error)) (result T, err error) {
	fd, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return result, err
	}
	defer func() { _ = unix.Close(fd) }()
	return use(&net.UnixAddr{Net: "unix", Name: "/proc/self/fd/" + strconv.Itoa(fd) + "/" + name})
}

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
	raw, err := conn.SyscallConn()
	if err != nil {
		return false
	}
	var peer *unix.Ucred
	if raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) }) != nil || err != nil {
		return false
	}
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(int(peer.Pid)) + "/stat")
	// The state follows the program's name, which may itself hold a bracket.
	return bytes.HasPrefix(stat[bytes.LastIndexByte(stat, ')')+1:], []byte(" T"))
}
