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

// cageFiles is what the guard may look at on the cage's behalf. A verdict shows
// what was found, so nothing is found outside the folders that the cage can write
// to anyway, or where it is hidden. Links are followed by their text, and never by
// the kernel.
type cageFiles struct {
	hidden []string
	// view returns those folders, and the prefix under which they can be opened.
	view func() (folders []string, prefix string)
}

// locate returns the innermost folder that holds name, and where to open that.
func (f cageFiles) locate(name string) (folder, at string) {
	folders, prefix := f.view()
	for _, dir := range folders {
		if dir != "" && tree.Within(name, dir) && len(dir) > len(folder) {
			folder = dir
		}
	}
	return folder, prefix + folder
}

const (
	maxLinks = 40
	maxNames = 4096
)

// open returns a descriptor for a clean path without links.
func (f cageFiles) open(name string, flags int) (int, error) {
	folder, at := f.locate(name)
	if folder == "" || slices.ContainsFunc(f.hidden, func(h string) bool { return tree.Within(name, h) }) {
		return -1, fs.ErrNotExist
	}
	root, err := unix.Open(at, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer func() { _ = unix.Close(root) }()
	return unix.Openat2(root, "."+name[len(folder):], &unix.OpenHow{
		Flags: uint64(flags | unix.O_CLOEXEC | unix.O_NOFOLLOW), Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS,
	})
}

// Resolve takes whatever lies outside those folders to exist, and to be no link.
func (f cageFiles) Resolve(name string) (string, error) {
	real, rest, links := "/", name, 0
	for rest != "" {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		next := path.Join(real, part)
		if folder, _ := f.locate(next); next == real || part == ".." || next == folder || folder == "" {
			real = next
			continue
		}
		fd, err := f.open(next, unix.O_PATH)
		if errors.Is(err, unix.EACCES) {
			real = next // the cage cannot look there either
			continue
		} else if err != nil {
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

func (f cageFiles) follow(name string, flags int) (*os.File, error) {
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

func (f cageFiles) List(dir string) ([]string, error) {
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

func (f cageFiles) Read(name string, limit int) ([]byte, error) {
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
