package run

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/belay-sh/belay/internal/kernel"
)

// exchange sends a request to a Unix socket, and returns all of the answer. It
// blocks in the kernel, which costs a hook less than Go's scheduler would.
func exchange(socket string, request []byte) ([]byte, error) {
	fd, err := kernel.Socket()
	if err != nil {
		return nil, err
	}
	conn := os.NewFile(uintptr(fd), socket)
	defer func() { _ = conn.Close() }()
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Connect(fd, &unix.SockaddrUnix{Name: socket})
	}
	if err != nil && !errors.Is(err, unix.EISCONN) {
		return nil, err
	}
	// A request that is refused early is cut off, and the answer then says why.
	_, unsent := conn.Write(request)
	answer, err := io.ReadAll(conn)
	if len(answer) > 0 {
		return answer, nil
	}
	return nil, errors.Join(errors.New("it gave no answer"), unsent, err)
}
