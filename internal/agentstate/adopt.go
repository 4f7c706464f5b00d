package agentstate

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-sh/belay/internal/agent"
)

// adopt copies to the host what is new in a stand-in and may be shared. It returns the
// new paths that the profile lists as read-only.
func (s *State) adopt(f *folder) (dropped []string, err error) {
	if f.Direct {
		return nil, nil
	}
	seen := slices.Clone(f.placed)
	for _, listed := range f.entries() {
		for _, name := range names(f.standIn, listed) {
			e, ok := f.entryFor(name)
			host := filepath.Join(f.Path, name)
			if _, missing := f.root.Lstat(name); !ok || missing != nil || slices.Contains(seen, name) || s.hides(host) {
				continue
			}
			switch seen = append(seen, name); {
			case e.Use == agent.Shared, e.Use == agent.ReadOnly && s.opens(f, host):
				err = errors.Join(err, f.copyOut(name))
			case e.Use == agent.ReadOnly && !isPattern(e):
				dropped = append(dropped, fmt.Sprintf("%q", host))
			}
		}
	}
	return dropped, err
}

// copyOut copies folders and regular files, and replaces nothing.
func (f *folder) copyOut(top string) error {
	if info, err := f.root.Lstat(top); err != nil || info.Mode()&fs.ModeSymlink != 0 {
		return err
	}
	parent := filepath.Join(f.Path, path.Dir(top))
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return err
	}
	// Another run's cage may be able to write there.
	host, err := os.OpenRoot(parent)
	if err != nil {
		return err
	}
	defer func() { _ = host.Close() }()
	return fs.WalkDir(f.root.FS(), top, func(name string, e fs.DirEntry, err error) error {
		to := path.Base(top) + strings.TrimPrefix(name, top)
		switch {
		case err != nil:
			return err
		case e.IsDir():
			return host.MkdirAll(to, 0o700)
		case !e.Type().IsRegular():
			return nil
		}
		from, err := f.root.Open(name)
		if err != nil {
			return err
		}
		defer func() { _ = from.Close() }()
		out, err := host.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if errors.Is(err, fs.ErrExist) {
			return nil
		} else if err != nil {
			return err
		}
		_, err = io.Copy(out, from)
		return errors.Join(err, out.Close())
	})
}

// removeLinks takes from a shared folder the new symlinks that lead out of it. The
// agent would follow them when it next runs without a cage.
func (s *State) removeLinks(dir string) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return // a file
	}
	defer func() { _ = root.Close() }()
	_ = fs.WalkDir(root.FS(), ".", func(name string, e fs.DirEntry, err error) error {
		if err != nil || e.Type()&fs.ModeSymlink == 0 {
			return nil
		}
		info, err := root.Lstat(name)
		if _, outside := root.Stat(name); err != nil || outside == nil || errors.Is(outside, fs.ErrNotExist) || !changedSince(info, s.began) {
			return nil
		}
		target, _ := root.Readlink(name)
		if root.Remove(name) == nil {
			s.Notify(fmt.Sprintf("removed the new symlink %q, which led out of the agent's folder, to %q", filepath.Join(dir, name), target))
		}
		return nil
	})
}
