package limit

import (
	"bytes"
	"os"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/belay-sh/belay/internal/kernel"
)

// Reaches reports whether root and its descendants have n threads or more
// between them. It costs one read unless the machine as a whole has that many.
func Reaches(root, n int) bool {
	load, _ := os.ReadFile("/proc/loadavg")
	_, rest, _ := bytes.Cut(load, []byte("/"))
	total, _, _ := bytes.Cut(rest, []byte(" "))
	if all, err := strconv.Atoi(string(total)); err == nil && all < n {
		return false
	}
	top, _ := kernel.Find(root)
	for _, p := range append(kernel.Descendants(root), top) {
		n -= p.Threads
	}
	return n <= 0
}

// DefaultProcs returns a cap that a parallel build does not reach, and that
// leaves a quarter of the user's own allowance to their other programs.
func DefaultProcs() int {
	n := max(8192, 256*runtime.NumCPU())
	var own unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NPROC, &own) == nil && own.Cur/4*3 < uint64(n) {
		return max(int(own.Cur/4*3), 1000)
	}
	return n
}
