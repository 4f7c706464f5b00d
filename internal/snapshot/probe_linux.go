package snapshot

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Probe returns the volume that holds path, or an [*UnsupportedError]. It changes
// nothing, and does not tell whether this user may take a snapshot.
func Probe(path string) (Volume, error) {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return Volume{}, err
	}
	table, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return Volume{}, err
	}
	m := mountOf(string(table), path)
	switch {
	case m.kind == "btrfs":
		for dir := path; within(dir, m.point); dir = filepath.Dir(dir) {
			var st unix.Stat_t
			if unix.Lstat(dir, &st) == nil && st.Ino == subvolumeInode {
				return Volume{Kind: Btrfs, Path: dir}, nil
			} else if dir == "/" {
				break
			}
		}
	case m.kind != "zfs" && (m.kind != "fuse.zfs" || !m.byRoot):
		return Volume{}, &UnsupportedError{path, m.kind}
	case m.root == "/":
		_, err := findTool("zfs")
		return Volume{Kind: ZFS, Path: m.point, Dataset: m.source}, err
	}
	return Volume{}, fmt.Errorf("%q is a mount of part of a %s volume; name the path where all of that is mounted", m.point, m.kind)
}

type mount struct {
	root, point, kind, source string
	byRoot                    bool // of FUSE, where any user can claim any kind
}

// mountOf returns the mount that shows path.
func mountOf(table, path string) (found mount) {
	for line := range strings.Lines(table) {
		before, after, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " - ")
		head, rest := strings.Split(before, " "), strings.Split(after, " ")
		if len(head) < 5 || len(rest) < 3 {
			continue
		}
		if point := unescape(head[4]); within(path, point) && len(point) >= len(found.point) {
			found = mount{unescape(head[3]), point, rest[0], unescape(rest[1]), slices.Contains(strings.Split(rest[2], ","), "user_id=0")}
		}
	}
	return found
}

func unescape(field string) string {
	var b []byte
	for i := 0; i < len(field); i++ {
		c := field[i]
		if c == '\\' && i+3 < len(field) {
			if n, err := strconv.ParseUint(field[i+1:i+4], 8, 8); err == nil {
				c, i = byte(n), i+3
			}
		}
		b = append(b, c)
	}
	return string(b)
}

func isOn(path string, magic uint32) bool {
	var st unix.Statfs_t
	return unix.Statfs(path, &st) == nil && uint32(st.Type) == magic
}

func isBtrfs(path string) bool { return isOn(path, unix.BTRFS_SUPER_MAGIC) }
func isFuse(path string) bool  { return isOn(path, unix.FUSE_SUPER_MAGIC) }

// mountPoints returns where anything is mounted. A second mount of the same
// subvolume has the same device, so only this list shows it.
func mountPoints() (points []string) {
	table, _ := os.ReadFile("/proc/self/mountinfo") // Probe has read it
	for line := range strings.Lines(string(table)) {
		if fields := strings.Split(line, " "); len(fields) > 4 {
			points = append(points, unescape(fields[4]))
		}
	}
	return points
}
