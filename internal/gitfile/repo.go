package gitfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// Limits on the files that are read whole.
const (
	maxIndex   = 512 << 20
	maxPointer = 64 << 10
)

// A Repo is a repository on disk. It is not safe for concurrent use.
//
// Its pointers and alternates are followed wherever they lead, as git follows
// them. So its folders must never decide what may be written.
type Repo struct {
	// GitDir holds HEAD and the index, and CommonDir the objects, refs and
	// config. They differ in a linked worktree.
	GitDir, CommonDir string
	*Objects
}

// Open opens the repository whose work tree has its top at dir, where .git is
// a folder or a pointer to one. The error is [fs.ErrNotExist] if there is none.
func Open(dir string) (*Repo, error) {
	gitDir := filepath.Join(dir, ".git")
	info, err := os.Stat(gitDir)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		data, err := ReadFile(gitDir, maxPointer)
		if err != nil {
			return nil, err
		}
		target, ok := Pointer(data)
		if !ok {
			return nil, fmt.Errorf("%q does not name a git folder", gitDir)
		}
		gitDir = resolve(dir, target)
	}
	common := gitDir
	switch data, err := ReadFile(filepath.Join(gitDir, "commondir"), maxPointer); {
	case err == nil:
		common = resolve(gitDir, strings.TrimRight(string(data), "\r\n"))
	case !errors.Is(err, fs.ErrNotExist):
		return nil, err
	}
	return &Repo{gitDir, common, OpenObjects(filepath.Join(common, "objects"))}, nil
}

// Pointer returns the folder that a .git file names.
func Pointer(data []byte) (string, bool) {
	target, ok := strings.CutPrefix(strings.TrimRight(string(data), "\r\n"), "gitdir: ")
	return target, ok && target != "" && !strings.Contains(target, "\x00")
}

// resolve applies ".." after symlinks, as the kernel does.
func resolve(dir, path string) string {
	if !filepath.IsAbs(path) {
		path = dir + "/" + path
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return filepath.Clean(path)
}

// Index reads the index. A repository without one has an empty index.
func (r *Repo) Index() (Index, error) {
	data, err := ReadFile(filepath.Join(r.GitDir, "index"), maxIndex)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return ParseIndex(data, func(name string) []byte {
		shared, _ := ReadFile(filepath.Join(r.GitDir, name), maxIndex)
		return shared
	})
}

// Staged is [Index.Find], but looks inside a sparse folder. The error is
// [fs.ErrNotExist] if path is not tracked.
func (r *Repo) Staged(x Index, path string) (Entry, error) {
	e, ok := x.Find(path)
	if !ok {
		return Entry{}, fs.ErrNotExist
	}
	if e.Path == path {
		return e, nil
	}
	e, err := r.Lookup(e.ID, path[len(e.Path):])
	e.Path = path
	return e, err
}

// ReadFile reads a regular file of at most limit bytes. It never waits for a
// FIFO or reads a device.
func ReadFile(path string, limit int64) ([]byte, error) {
	f, size, err := openFile(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if size > limit {
		return nil, fmt.Errorf("%q is larger than %d bytes", path, limit)
	}
	data := make([]byte, size)
	if _, err := io.ReadFull(f, data); err != nil {
		return nil, fmt.Errorf("read %q: %w", path, err)
	}
	return data, nil
}

func openFile(path string) (*os.File, int64, error) {
	// Merely opening a device can have an effect, so look first.
	info, err := os.Stat(path)
	if err != nil {
		return nil, 0, err
	}
	if info.Mode().IsRegular() {
		f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
		if err != nil {
			return nil, 0, err
		}
		if info, err = f.Stat(); err == nil && info.Mode().IsRegular() {
			return f, info.Size(), nil
		}
		f.Close()
	}
	return nil, 0, fmt.Errorf("%q is not a regular file", path)
}

// listFolder returns at most limit entries, and none if dir cannot be read.
func listFolder(dir string, limit int) []fs.DirEntry {
	f, err := os.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil
	}
	defer f.Close()
	entries, _ := f.ReadDir(limit)
	return entries
}
