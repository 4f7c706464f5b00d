package tree

import (
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/belay-sh/belay/internal/kernel"
	"github.com/belay-sh/belay/internal/wire"
)

// maxAttrs bounds one entry's extended attributes, so that a page of entries
// fits in an object. ext4 allows a sixteenth of it.
const maxAttrs = 64 << 10

// attrNames lists the attributes that are the owner's.
func attrNames(list func([]byte) (int, error)) []string {
	if n, err := list(nil); err != nil || n == 0 {
		return nil
	}
	buf := make([]byte, maxAttrs)
	n, _ := list(buf)
	names := slices.DeleteFunc(strings.Split(string(buf[:max(n, 0)]), "\x00"), func(name string) bool { return !ownersAttr(name) })
	slices.Sort(names)
	return names
}

// readAttrs returns the attributes of an open file, in the form of Entry.Attrs.
func readAttrs(fd int) string {
	var attrs, value []byte
	for _, name := range attrNames(func(b []byte) (int, error) { return unix.Flistxattr(fd, b) }) {
		value = slices.Grow(value[:0], maxAttrs)[:maxAttrs]
		n, err := unix.Fgetxattr(fd, name, value)
		if err == nil && len(attrs)+len(name)+n+8 <= maxAttrs {
			attrs = wire.AppendString(wire.AppendString(attrs, name), string(value[:n]))
		}
	}
	return string(attrs)
}

// writeAttrs gives the file at fd, which may only be pinned, exactly
// these attributes. It reports whether it may have changed the file's mode.
func writeAttrs(fd int, st *status, attrs string) (touched bool, err error) {
	present := attrNames(func(b []byte) (int, error) { return listAttrs(fd, b) })
	if len(present) == 0 && attrs == "" {
		return false, nil
	}
	// A user attribute takes write permission, and setting an ACL can take
	// that away again, so the ACLs, which sort first, go last.
	if st.perm&0o200 == 0 {
		err = kernel.Chmod(fd, uint32(st.perm|0o200))
	}
	var wanted [][2]string
	for r := wire.NewReader([]byte(attrs)); r.More(); {
		wanted = append(wanted, [2]string{r.Text(), r.Text()})
	}
	for _, name := range present {
		if !slices.ContainsFunc(wanted, func(attr [2]string) bool { return attr[0] == name }) {
			err = errors.Join(err, removeAttr(fd, name))
		}
	}
	for _, attr := range slices.Backward(wanted) {
		err = errors.Join(err, setAttr(fd, attr[0], attr[1]))
	}
	return true, err
}
