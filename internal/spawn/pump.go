package spawn

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-sh/belay/internal/kernel"
)

// Pump gives the program its input, copies its output until it has ended, and closes
// its streams. When ctx is done it kills the program, and killed is set.
func (p *Process) Pump(ctx context.Context, stdin []byte, stdout, stderr io.Writer) (status int, killed bool, err error) {
	var copying sync.WaitGroup
	if len(stdin) == 0 {
		_ = p.Stdin.Close()
	} else {
		copying.Go(func() {
			_, _ = p.Stdin.Write(stdin) // it need not read it all
			_ = p.Stdin.Close()
		})
	}
	copying.Go(func() { drain(stdout, p.Stdout) })
	copying.Go(func() { drain(stderr, p.Stderr) })
	stop := context.AfterFunc(ctx, p.Kill)
	status, err = p.Wait()
	killed = !stop()
	for _, f := range []*os.File{p.Stdin, p.Stdout, p.Stderr} {
		_ = f.SetDeadline(time.Unix(1, 0))
	}
	copying.Wait()
	return status, killed, err
}

// drain copies a pipe to its end, or after its deadline what it holds by then. A
// background job may keep it open, and must not die of a closed pipe.
func drain(to io.Writer, pipe *os.File) {
	if _, err := io.Copy(to, struct{ io.Reader }{pipe}); !errors.Is(err, os.ErrDeadlineExceeded) {
		_ = pipe.Close()
		return
	}
	_ = pipe.SetDeadline(time.Time{})
	var held int
	if raw, err := pipe.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			n, _ := unix.IoctlGetInt(int(fd), kernel.Queued)
			held = int(int32(n))
		})
	}
	// The cage can open the pipe too, and take away what was counted.
	_ = pipe.SetDeadline(time.Now().Add(5 * time.Second))
	_, _ = io.CopyN(to, pipe, int64(held))
	_ = pipe.SetDeadline(time.Time{})
	go func() {
		_, _ = io.Copy(io.Discard, pipe)
		_ = pipe.Close()
	}()
}
