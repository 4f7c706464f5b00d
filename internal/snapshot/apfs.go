package snapshot

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"
)

// apfs uses Time Machine's local snapshots, which have dates for names and are taken
// of all its volumes at once.
type apfs struct{ *Manager }

const apfsPrefix = "com.apple.TimeMachine."

// dateOf returns the date in a snapshot's name, or "". Since macOS 10.15 a name ends
// in ".local".
func dateOf(name string) string {
	date, ok := strings.CutPrefix(strings.TrimSuffix(name, ".local"), apfsPrefix)
	if _, err := time.Parse("2006-01-02-150405", date); !ok || err != nil {
		return ""
	}
	return date
}

// names returns the volume's snapshots by their dates.
func (a apfs) names(s Snapshot) (map[string]string, error) {
	out, err := a.run("tmutil", "listlocalsnapshots", s.Path)
	names := map[string]string{}
	for name := range strings.FieldsSeq(out) {
		if date := dateOf(name); date != "" {
			names[date] = name
		}
	}
	return names, err
}

// create can record only afterwards. A crash in between leaves a snapshot that
// macOS removes by itself.
func (a apfs) create(s *Snapshot, record func() error) error {
	before, err := a.names(*s)
	if err != nil {
		return err
	}
	out, err := a.run("tmutil", "localsnapshot")
	if err != nil {
		return err
	}
	_, date, _ := strings.Cut(out, "Created local snapshot with date: ")
	date, _, _ = strings.Cut(date, "\n")
	after, err := a.names(*s)
	switch s.Name = after[date]; {
	case err != nil:
		return err
	case dateOf(apfsPrefix+date) == "":
		return fmt.Errorf("tmutil printed %.200q, which names no snapshot", out)
	case s.Name == "":
		return errors.New("tmutil left this volume out; include it in Time Machine's settings")
	case before[date] != "":
		return errors.New("another snapshot was taken in the same second; try again")
	}
	return record()
}

func (a apfs) exists(s Snapshot) (bool, error) {
	names, err := a.names(s)
	return names[dateOf(s.Name)] != "", err
}

func (a apfs) read(s Snapshot, use func(dir string) error) error {
	dir, err := os.MkdirTemp(a.dir(), "view-")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(dir) }()
	if _, err := a.run("mount_apfs", "-o", "ro,nobrowse", "-s", s.Name, s.Path, dir); err != nil {
		return fmt.Errorf("%w; the terminal needs Full Disk Access to mount a snapshot", err)
	}
	err = use(dir)
	_, unmountErr := a.run("umount", dir)
	return errors.Join(err, unmountErr)
}

func (a apfs) remove(s Snapshot) error {
	_, err := a.run("tmutil", "deletelocalsnapshots", dateOf(s.Name))
	return err
}
