package snapshot

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// zfsFolder lies unlisted at the top of a dataset, and shows its snapshots.
const zfsFolder = ".zfs"

type zfs struct{ *Manager }

func (z zfs) zfs(s Snapshot, args ...string) (string, error) {
	out, err := z.run("zfs", args...)
	if err != nil && strings.Contains(strings.ToLower(err.Error()), "permission denied") {
		err = fmt.Errorf("%w; start belay with sudo, or have root run `zfs allow USER snapshot,destroy,mount,rollback %s`", err, s.Dataset)
	}
	return out, err
}

func (z zfs) create(s *Snapshot, record func() error) error {
	s.Name = s.Dataset + "@" + s.baseName()
	if err := record(); err != nil {
		return err
	}
	_, err := z.zfs(*s, "snapshot", s.Name)
	return err
}

// order gives each snapshot and bookmark of the dataset a number that rises with time.
func (z zfs) order(s Snapshot) (map[string]uint64, error) {
	out, err := z.zfs(s, "get", "-Hp", "-d", "1", "-o", "name,value", "createtxg", s.Dataset)
	order := map[string]uint64{}
	for line := range strings.Lines(out) {
		name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "\t")
		if strings.HasPrefix(name, s.Dataset+"@") || strings.HasPrefix(name, s.Dataset+"#") {
			if order[name], err = strconv.ParseUint(value, 10, 64); err != nil {
				return nil, fmt.Errorf("zfs get printed %q, which belay does not understand", line)
			}
		}
	}
	return order, err
}

func (z zfs) exists(s Snapshot) (bool, error) {
	order, err := z.order(s)
	_, ok := order[s.Name]
	return ok, err
}

// newer returns what a rollback to s would destroy, oldest first.
func (z zfs) newer(s Snapshot) (names []string, err error) {
	order, err := z.order(s)
	for name, n := range order {
		if n > order[s.Name] {
			names = append(names, name)
		}
	}
	slices.SortFunc(names, func(a, b string) int { return int(order[a] - order[b]) })
	return names, err
}

func (z zfs) read(s Snapshot, use func(dir string) error) error {
	if v, err := Probe(s.Path); err != nil || v != s.Volume {
		return fmt.Errorf("%s is not mounted at %q; mount it there", s.Dataset, s.Path)
	}
	if !isFuse(s.Path) {
		return use(filepath.Join(s.Path, zfsFolder, "snapshot", s.baseName()))
	}
	// zfs-fuse has no such folder. No cage sees the host's /run.
	if err := z.dropView(s); err != nil {
		return err
	}
	dir := viewFolder(s)
	if _, err := z.zfs(s, "clone", "-o", "readonly=on", "-o", "mountpoint="+dir, s.Name, viewName(s)); err != nil {
		return err
	}
	return errors.Join(use(dir), z.dropView(s))
}

func viewName(s Snapshot) string   { return s.Dataset + "/" + s.baseName() }
func viewFolder(s Snapshot) string { return "/run/" + s.baseName() }

// dropView destroys the clone through which s was read, if there is one.
func (z zfs) dropView(s Snapshot) error {
	if origin, _ := z.zfs(s, "get", "-H", "-o", "value", "origin", viewName(s)); strings.TrimSpace(origin) != s.Name {
		return nil
	}
	err := z.whileBusy(s, "destroy", viewName(s))
	if remove := func() error { return os.Remove(viewFolder(s)) }; err == nil && remove() != nil && z.AsRoot != nil {
		_ = z.AsRoot(remove) // it is empty, and goes at the next boot
	}
	return err
}

// whileBusy repeats a command, since zfs-fuse lets go of a dataset only some time
// after it is unmounted.
func (z zfs) whileBusy(s Snapshot, args ...string) error {
	for pause := 10 * time.Millisecond; ; pause *= 2 {
		_, err := z.zfs(s, args...)
		if err == nil || !strings.Contains(err.Error(), "dataset is busy") || pause > 15*time.Second || !isFuse(s.Path) {
			return err
		}
		time.Sleep(pause)
	}
}

func (z zfs) remove(s Snapshot) error {
	if err := z.dropView(s); err != nil {
		return err
	}
	return z.whileBusy(s, "destroy", s.Name)
}
