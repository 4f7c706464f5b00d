package agentstate

import (
	"os"

	"golang.org/x/sys/unix"
)

// watch signals each change to the entries of some folders. Where the user has no
// watcher left, it stays silent.
func watch(dirs []string) (changed <-chan struct{}, stop func()) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, func() {}
	}
	for _, dir := range dirs {
		_, _ = unix.InotifyAddWatch(fd, dir, unix.IN_CREATE|unix.IN_DELETE|unix.IN_MOVED_TO|unix.IN_CLOSE_WRITE|unix.IN_ONLYDIR)
	}
	events, signal := os.NewFile(uintptr(fd), "inotify"), make(chan struct{}, 1)
	go func() {
		for buf := make([]byte, 4096); ; {
			if _, err := events.Read(buf); err != nil {
				return
			}
			select {
			case signal <- struct{}{}:
			default:
			}
		}
	}()
	// The kernel is slow to free a watcher.
	return signal, func() { go func() { _ = events.Close() }() }
}
