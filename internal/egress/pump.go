package egress

import (
	"errors"
	"io"
	"net"
	"sync"
	"syscall"
	"time"
)

const (
	toEnd         = -1
	lastWordsTime = 30 * time.Second
	probeTime     = 10 * time.Second
)

// errWrite is a failure to write. What the same peer has sent is still to be read.
const errWrite = plainError("the other side no longer reads")

func send(dst io.Writer, b []byte) error {
	if len(b) > 0 {
		if _, err := dst.Write(b); err != nil {
			return errWrite
		}
	}
	return nil
}

// copyBuffered is pump for connections that cannot be spliced.
func copyBuffered(dst, src net.Conn, n int64) error {
	buf := make([]byte, 32<<10)
	for n != 0 {
		got, err := src.Read(buf[:chunk(n, len(buf))])
		if err := send(dst, buf[:got]); err != nil {
			return err
		}
		if n != toEnd {
			n -= int64(got)
		}
		if err != nil && n != 0 {
			return err
		}
	}
	return nil
}

// chunk returns how many of n bytes to read into a given room.
func chunk(n int64, room int) int {
	if n == toEnd {
		return room
	}
	return int(min(n, int64(room)))
}

// finish passes on to dst the way in which the stream from src ended. A stream
// that broke off must not look complete.
func finish(dst, src net.Conn, err error) {
	switch {
	case err == nil || errors.Is(err, io.EOF):
		closeWrite(dst)
	case errors.Is(err, errWrite):
		// dst is gone, but src should still get its last words. It may never read
		// them, if it is stuck writing to us.
		_ = src.SetWriteDeadline(time.Now().Add(lastWordsTime))
	default:
		reset(dst)
	}
}

func closeWrite(conn net.Conn) {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	} else {
		_ = conn.Close()
	}
}

func reset(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = conn.Close()
}

// join copies both ways until both have ended.
func join(a, b net.Conn) {
	toA, toB := make(chan error), make(chan error)
	oneWay := func(dst, src net.Conn, ended, answered chan error) {
		finish(dst, src, pump(dst, src, toEnd))
		close(ended)
		awaitAnswer(answered, src, dst)
	}
	var back sync.WaitGroup
	back.Go(func() { oneWay(a, b, toA, toB) })
	oneWay(b, a, toB, toA)
	back.Wait()
}

// awaitAnswer waits for the end of the stream from far, once near has stopped
// sending. A peer that has closed looks like one that still listens, until one of
// net's keep-alive probes is reset. far is closed then, or one that stays silent
// would hold a place among the connections for good.
func awaitAnswer(ended <-chan error, near, far net.Conn) {
	for pause := 50 * time.Millisecond; ; pause = min(2*pause, probeTime) {
		select {
		case <-ended:
			return
		case <-time.After(pause):
		}
		if disconnected(near) {
			_ = far.Close()
		}
	}
}

func disconnected(conn net.Conn) (gone bool) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		if raw, err := tcp.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) {
				_, err := syscall.Getpeername(int(fd))
				gone = err != nil
			})
		}
	}
	return gone
}

// connectionLimit leaves the supervisor the descriptors that its checkpoints need.
func connectionLimit() int64 {
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) != nil {
		return maxConnections
	}
	return int64(min(maxConnections, files.Cur/4))
}
