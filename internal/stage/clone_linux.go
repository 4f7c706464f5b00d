package stage

import (
	"os"

	"golang.org/x/sys/unix"
)

// cloneFile leaves it to shareBlocks.
func cloneFile(*os.File, int, string) bool { return false }

// shareBlocks fills an empty file with another's content, where that takes no room.
func shareBlocks(target, source *os.File) bool {
	return unix.IoctlFileClone(fd(target), fd(source)) == nil
}
