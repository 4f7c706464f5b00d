package snapshot

import "golang.org/x/sys/unix"

// Probe returns the volume that holds path, or an [*UnsupportedError]. It changes
// nothing, and does not tell whether this user may take a snapshot.
func Probe(path string) (Volume, error) {
	var st unix.Statfs_t
	if err := unix.Statfs(path, &st); err != nil {
		return Volume{}, err
	}
	if kind := unix.ByteSliceToString(st.Fstypename[:]); kind != string(APFS) {
		return Volume{}, &UnsupportedError{path, kind}
	}
	return Volume{Kind: APFS, Path: unix.ByteSliceToString(st.Mntonname[:])}, nil
}

func isFuse(string) bool { return false }

// mountPoints need name none, since here each mount has a device of its own.
func mountPoints() []string { return nil }

func (m *Manager) btrfs() driver { return nil }
