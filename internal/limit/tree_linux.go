package limit

import (
	"bytes"
	"os"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"
)

// A Process is a reading of one process, by the host's numbers.
type Process struct {
	PID, Threads int
	Zombie       bool

	parent  int
	started uint64
	// handled has bit N-1 set if signal N is caught or ignored.
	handled uint64
}

// Find reads a process. It reports false for one that is gone.
func Find(pid int) (Process, bool) {
	text, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	// The name, in parentheses, is the process's to choose.
	f := bytes.Fields(text[bytes.LastIndexByte(text, ')')+1:])
	if len(f) < 32 {
		return Process{}, false
	}
	number := func(i int) uint64 {
		n, _ := strconv.ParseUint(string(f[i]), 10, 64)
		return n
	}
	threads := int(number(17))
	return Process{
		PID: pid, Threads: threads, Zombie: f[0][0] == 'Z' && threads <= 1,
		parent: int(number(1)), started: number(19), handled: number(30) | number(31),
	}, true
}

// Descendants returns the processes beneath root, parents first. Root must adopt
// orphans, as an init does.
func Descendants(root int) []Process {
	children := map[int][]Process{}
	for _, name := range (host{}).list("/proc") {
		if pid, err := strconv.Atoi(name); err == nil {
			if p, ok := Find(pid); ok {
				children[p.parent] = append(children[p.parent], p)
			}
		}
	}
	tree := children[root]
	delete(children, root)
	for i := 0; i < len(tree); i++ {
		tree = append(tree, children[tree[i].PID]...)
		delete(children, tree[i].PID)
	}
	return tree
}

// Signal sends signals, unless the number has since gone to another process.
func (p Process) Signal(signals ...unix.Signal) {
	fd, err := unix.PidfdOpen(p.PID, 0)
	if err != nil {
		return
	}
	defer func() { _ = unix.Close(fd) }()
	if now, ok := Find(p.PID); ok && now.started == p.started {
		for _, sig := range signals {
			_ = unix.PidfdSendSignal(fd, sig, nil, 0) // fails once it is gone
		}
	}
}

// Reaches reports whether root and its descendants have n threads or more
// between them. It costs one read unless the machine as a whole has that many.
func Reaches(root, n int) bool {
	load, _ := os.ReadFile("/proc/loadavg")
	_, rest, _ := bytes.Cut(load, []byte("/"))
	total, _, _ := bytes.Cut(rest, []byte(" "))
	if all, err := strconv.Atoi(string(total)); err == nil && all < n {
		return false
	}
	top, _ := Find(root)
	for _, p := range append(Descendants(root), top) {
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
