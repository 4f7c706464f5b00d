package limit

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// machine is all that a Group does to the system, so that tests can stand in
// for hosts of other kinds.
type machine interface {
	read(file string) (string, error)
	// write never creates the file.
	write(file, text string) error
	mkdir(dir string) error
	rmdir(dir string) error
	list(dir string) []string
	// lock fails if another holds the folder. The kernel unlocks it when its holder dies.
	lock(dir string) (io.Closer, error)

	// systemd reports whether systemd manages the cgroups, and delegated whether it
	// has handed this one over.
	systemd() bool
	delegated(dir string) bool
	// startScope asks systemd to move this process into a new, delegated unit.
	startScope(unit string) error
}

type host struct{}

func (host) read(file string) (string, error) {
	data, err := os.ReadFile(file)
	return string(data), err
}

func (host) write(file, text string) error {
	fd, err := unix.Open(file, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		_, err = unix.Write(fd, []byte(text))
		_ = unix.Close(fd)
	}
	if err != nil {
		return &fs.PathError{Op: "write", Path: file, Err: err}
	}
	return nil
}

func (host) mkdir(dir string) error { return os.Mkdir(dir, 0o755) }

func (host) rmdir(dir string) error { return unix.Rmdir(dir) }

func (host) list(dir string) []string {
	f, err := os.Open(dir)
	if err != nil {
		return nil
	}
	defer func() { _ = f.Close() }()
	names, _ := f.Readdirnames(0)
	return names
}

func (host) lock(dir string) (io.Closer, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err = unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
		// The last holder may have removed it.
		_, err = os.Stat(dir)
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (host) systemd() bool { return unix.Access("/run/systemd/system", unix.F_OK) == nil }

func (host) delegated(dir string) bool {
	value := make([]byte, 1)
	n, _ := unix.Getxattr(dir, "user.delegate", value)
	return n == 1 && value[0] == '1'
}
