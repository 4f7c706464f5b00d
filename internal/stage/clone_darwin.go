package stage

import (
	"os"

	"golang.org/x/sys/unix"
)

// cloneFile makes a copy that takes no room, with the mode and attributes, if it can.
func cloneFile(source *os.File, dir int, name string) bool {
	return unix.Fclonefileat(fd(source), dir, name, 0) == nil
}

func shareBlocks(_, _ *os.File) bool { return false }
