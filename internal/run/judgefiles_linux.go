package run

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-sh/belay/internal/tree"
)

// workspaceFiles is what the guard may look at on the cage's behalf. A verdict
// shows what was found, so nothing is found outside the workspace, or where it is
// hidden. Links are followed by their text, and never by the kernel.
type workspaceFiles struct {
	path   string
	hidden []string
	// view returns where the cage's view of the workspace can be opened.
	view func() string
}

const (
	maxLinks = 40
	maxNames = 4096
)

// open returns a descriptor for a clean path without links.
func (f workspaceFiles) open(name string, flags int) (int, error) {
	if !tree.Within(name, f.path) || slices.ContainsFunc(f.hidden, func(h string) bool { return tree.Within(name, h) }) {
		return -1, fs.ErrNotExist
	}
	root, err := unix.Open(f.view(), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer func() { _ = unix.Close(root) }()
	return unix.Openat2(root, "."+name[len(f.path):], &unix.OpenHow{
		Flags: uint64(flags | unix.O_CLOEXEC | unix.O_NOFOLLOW), Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS,
	})
}

// Resolve takes whatever lies outside the workspace to exist, and to be no link.
func (f workspaceFiles) Resolve(name string) (string, error) {
	real, rest, links := "/", name, 0
	for rest != "" {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		next := path.Join(real, part)
		if next == real || part == ".." || next == f.path || !tree.Within(next, f.path) {
			real = next
			continue
		}
		fd, err := f.open(next, unix.O_PATH)
		if err != nil {
			return "", err
		}
		var target [unix.PathMax]byte
		n, err := unix.Readlinkat(fd, "", target[:])
		_ = unix.Close(fd)
		if err != nil || n == 0 {
			real = next
			continue
		}
		if links++; links > maxLinks {
			return "", unix.ELOOP
		}
		if rest = string(target[:n]) + "/" + rest; target[0] == '/' {
			real = "/"
		}
	}
	return real, nil
}

func (f workspaceFiles) follow(name string, flags int) (*os.File, error) {
	real, err := f.Resolve(name)
	if err != nil {
		return nil, err
	}
	fd, err := f.open(real, flags)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), real), nil
}

func (f workspaceFiles) List(dir string) ([]string, error) {
	file, err := f.follow(dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	names, err := file.Readdirnames(maxNames)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return names, err
}

func (f workspaceFiles) Read(name string, limit int) ([]byte, error) {
	place, err := f.follow(name, unix.O_PATH)
	if err != nil {
		return nil, err
	}
	defer func() { _ = place.Close() }()
	// Merely opening a device or a pipe can have an effect.
	if info, err := place.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() > int64(limit) {
		return nil, errors.New("not a small regular file")
	}
	file, err := os.OpenFile("/proc/self/fd/"+strconv.Itoa(int(place.Fd())), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return io.ReadAll(io.LimitReader(file, int64(limit)))
}
