package store

import (
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

const setLock, waitForLock, getLock = unix.F_OFD_SETLK, unix.F_OFD_SETLKW, unix.F_OFD_GETLK

func syncData(f *os.File) error {
	if err := unix.Fdatasync(int(f.Fd())); err != nil {
		return &fs.PathError{Op: "sync", Path: f.Name(), Err: err}
	}
	return nil
}

// startWriteback lets the disk work while a large import goes on, which
// shortens the final sync. It promises nothing.
func startWriteback(f *os.File) {
	if raw, err := f.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.SyncFileRange(int(fd), 0, 0, unix.SYNC_FILE_RANGE_WRITE) })
	}
}

func allocate(f *os.File, size int64) error { return unix.Fallocate(int(f.Fd()), 0, 0, size) }
