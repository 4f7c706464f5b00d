package store

import (
	"errors"
	"os"
)

// F_OFD_SETLK, F_OFD_SETLKW and F_OFD_GETLK, which x/sys lacks here.
const setLock, waitForLock, getLock = 90, 91, 92

// syncData leaves it to Go, which asks for F_FULLFSYNC. A plain fsync would stop at
// the drive's cache.
func syncData(f *os.File) error { return f.Sync() }

func startWriteback(*os.File) {}

// allocate has the caller write the bytes, which is sure to take room on APFS.
func allocate(*os.File, int64) error { return errors.ErrUnsupported }
