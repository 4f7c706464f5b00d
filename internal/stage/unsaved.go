package stage

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/belay-sh/belay/internal/tree"
)

// An Unsaved is work of a stage at a path that history leaves out. The stage's folder has
// the only copy.
type Unsaved struct {
	Path string
	// Deletes is set if the stage removed the path, and Replaces if the workspace has
	// something else there.
	Deletes, Replaces bool
}

// Unsaved lists that work, given the stage's view.
func (f *Folder) Unsaved(view tree.Entry) (list []Unsaved, err error) {
	var copied time.Time
	if info, err := os.Lstat(f.path(copiedName)); err == nil {
		copied = info.ModTime()
	}
	files, isCopy := f.Files(), f.IsCopy()
	note := func(name string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		own, err := d.Info()
		if err != nil {
			return err
		}
		u := Unsaved{Path: name[len(files)+1:], Deletes: own.Mode()&fs.ModeCharDevice != 0}
		real, err := os.Lstat(filepath.Join(f.Workspace, u.Path))
		switch u.Replaces = err == nil; {
		case isCopy && !tree.ChangeTime(own).After(copied):
		case u.Deletes && !u.Replaces, !u.Deletes && own.Mode().Type()&^fs.ModeSymlink != 0:
		case u.Replaces && real.Mode() == own.Mode() && real.Size() == own.Size() && real.ModTime().Equal(own.ModTime()):
		default:
			list = append(list, u)
		}
		return nil
	}
	var walk func(dir string, saved tree.Entry) error
	walk = func(dir string, saved tree.Entry) error {
		entries, err := f.Trees.List(saved)
		for i := 0; err == nil && i < len(entries); i++ {
			if e := entries[i]; e.Kind == tree.Omitted || e.IsDir() {
				switch name := dir + "/" + e.Name; {
				case !exists(name):
				case e.IsDir():
					err = walk(name, e)
				default:
					err = filepath.WalkDir(name, note)
				}
			}
		}
		return err
	}
	if !f.Exists() {
		return nil, nil
	}
	return list, walk(files, view)
}

// Carry copies a file that Unsaved listed into the workspace, by way of the name temp. It
// replaces nothing, and can be repeated.
func (f *Folder) Carry(path, temp string) error {
	err := carry(f.Files(), f.Workspace, path, temp)
	if errors.Is(err, fs.ErrExist) {
		return errors.New("something that belay has not saved is in its place")
	}
	return err
}
