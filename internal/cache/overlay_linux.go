package cache

import (
	"strconv"

	"golang.org/x/sys/unix"
)

// Linger keeps the overlays at these paths, in the cage whose init has the pid,
// from being taken down as the cage ends. That takes about 2 ms for each thousand
// files that were looked at, and whoever drops the last reference waits for it.
//
// release leaves that to the kernel's own threads, by putting the references in a
// socket that only its own queue refers to. Where any of this fails, or before
// Linux 6.8, the caller merely waits as it would have.
func Linger(pid int, paths []string) (release func()) {
	var held []int
	for _, name := range paths {
		if fd, err := unix.Open("/proc/"+strconv.Itoa(pid)+"/root"+name, unix.O_PATH|unix.O_CLOEXEC, 0); err == nil {
			held = append(held, fd)
		}
	}
	return func() {
		if pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0); err == nil {
			held = append(held, pair[0])
			_ = unix.Sendmsg(pair[1], []byte{0}, unix.UnixRights(held...), nil, 0)
			// Closing this one, last, has the kernel look for such sockets.
			held = append(held, pair[1])
		}
		for _, fd := range held {
			_ = unix.Close(fd)
		}
	}
}

// takesUpper reports whether a file system may be able to hold an upper folder.
func takesUpper(kind int64) bool {
	switch kind {
	case unix.OVERLAYFS_SUPER_MAGIC, unix.NFS_SUPER_MAGIC, unix.FUSE_SUPER_MAGIC, unix.ECRYPTFS_SUPER_MAGIC, unix.V9FS_MAGIC,
		unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.CEPH_SUPER_MAGIC, unix.AFS_FS_MAGIC, unix.MSDOS_SUPER_MAGIC, unix.EXFAT_SUPER_MAGIC:
		return false
	}
	return true
}
