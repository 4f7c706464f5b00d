package seccomp

import (
	"strings"

	"golang.org/x/sys/unix"
)

// open answers an open that Landlock would refuse, and that the full tier would
// not: of a name in /tmp, of a new terminal, or of a folder that holds something
// hidden. All others are left to Landlock, so a caller gains nothing by a race.
func (c *call) open() error {
	name, err := c.readPath(c.args[1])
	if err != nil || name == "" || name == "/dev/null" {
		return errContinue
	}
	dir, flags := int32(c.args[0]), int(int32(c.args[2]))
	if flags&(unix.O_CREAT|unix.O_NOFOLLOW) != 0 {
		if e, ok := c.sharedEntry(dir, name); ok && (flags&unix.O_CREAT != 0 || e.ours()) {
			return c.later(func() error { return c.openShared(e, flags, uint32(c.args[3])) })
		}
	}
	switch {
	case flags&(unix.O_DIRECTORY|unix.O_ACCMODE) == unix.O_DIRECTORY:
		return c.openListed(dir, name, flags)
	case strings.HasPrefix(name, "/dev/") || strings.HasPrefix(name, "/proc/"):
		return c.openTerminal(name, flags)
	}
	return errContinue
}

// openListed opens one of [Broker.Listed]. Landlock still judges whatever is opened
// through the descriptor.
func (c *call) openListed(dir int32, name string, flags int) error {
	listed := func(st *unix.Stat_t) bool { return c.broker.listed[fileID{st.Dev, st.Ino}] }
	var st unix.Stat_t
	if name = c.callersPathAt(dir, name); unix.Stat(name, &st) != nil || !listed(&st) {
		return errContinue
	}
	fd, err := unix.Open(name, flags&(unix.O_NOFOLLOW|unix.O_NONBLOCK)|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return errContinue
	}
	if unix.Fstat(fd, &st) != nil || !listed(&st) {
		_ = unix.Close(fd)
		return errContinue
	}
	return c.give(fd, flags&unix.O_CLOEXEC != 0)
}
