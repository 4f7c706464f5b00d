//go:build linux

package history_test

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"

	"github.com/belay-sh/belay/internal/disktest"
)

// A mutator does random things to a workspace. Few names are in play, so that
// operations collide; those that the file system refuses are simply lost.
type mutator struct {
	*rand.Rand
	root string
}

func newMutator(seed int, root string) *mutator {
	return &mutator{rand.New(rand.NewPCG(uint64(seed), 1)), root}
}

// path never leads through a symlink, so nothing outside the root is touched.
func (m *mutator) path() string {
	names := []string{"a", "b", "c", "odd\n\xff"}
	path := m.root
	for depth := m.IntN(3); ; depth-- {
		path = filepath.Join(path, names[m.IntN(len(names))])
		if info, err := os.Lstat(path); depth == 0 || err == nil && !info.IsDir() {
			return path
		}
	}
}

func (m *mutator) content() []byte {
	size := m.IntN(40)
	if m.IntN(25) == 0 {
		size = 300<<10 + m.IntN(1000)
	}
	// The NUL makes it binary, which leaves merging by lines to other tests.
	return []byte("\x00" + disktest.Noise(m.IntN(30), size))
}

func kindAt(path string) fs.FileMode {
	info, err := os.Lstat(path)
	if err != nil {
		return fs.ModeIrregular
	}
	return info.Mode().Type()
}

func (m *mutator) mutate() {
	path := m.path()
	kind := kindAt(path)
	isFile, isFree := kind == 0, kind == fs.ModeIrregular
	switch m.IntN(14) {
	case 0, 1, 2:
		if isFile || isFree {
			_ = os.MkdirAll(filepath.Dir(path), 0o755)
			_ = os.WriteFile(path, m.content(), 0o644)
		}
	case 3: // an edit that keeps the size and puts the time back
		if info, _ := os.Lstat(path); isFile && info.Size() > 1 {
			if f, err := os.OpenFile(path, os.O_WRONLY, 0); err == nil {
				_, _ = f.WriteAt([]byte{byte(m.Int())}, 1+m.Int64N(info.Size()-1))
				_ = f.Close()
				_ = os.Chtimes(path, info.ModTime(), info.ModTime())
			}
		}
	case 4:
		_ = os.RemoveAll(path)
	case 5:
		_ = os.MkdirAll(path, 0o755)
	case 6, 7:
		_ = syscall.Rename(path, m.path())
	case 8:
		if isFile || kind == fs.ModeDir {
			_ = os.Chmod(path, []fs.FileMode{0o755, 0o700, 0o644, 0o555, 0o755, 0, 0o755 | fs.ModeSticky}[m.IntN(7)])
		}
	case 9:
		_ = os.Remove(path)
		_ = os.Symlink([]string{"a", "b/c", "nowhere"}[m.IntN(3)], path)
	case 10:
		_ = syscall.Mkfifo(path, 0o644)
	case 11: // a folder made, filled and renamed in a burst
		tmp := filepath.Join(m.root, "burst")
		_ = os.MkdirAll(filepath.Join(tmp, "a"), 0o755)
		for i := range m.IntN(60) {
			_ = os.WriteFile(filepath.Join(tmp, []string{"", "a"}[i%2], fmt.Sprint("f", i)), []byte{0, byte(i)}, 0o644)
		}
		_ = os.RemoveAll(path)
		_ = os.Rename(tmp, path)
	case 12: // saved as editors do
		if tmp := path + ".tmp"; kindAt(tmp) == fs.ModeIrregular && os.WriteFile(tmp, m.content(), 0o644) == nil {
			_ = os.Rename(tmp, path)
		}
	case 13:
		if m.IntN(3) == 0 {
			disktest.Unlock(m.root)
		}
	}
}
