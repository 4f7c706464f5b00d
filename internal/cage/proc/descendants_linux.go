package proc

import (
	"bytes"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// members returns the numbers of the cage's processes, and perhaps the init's.
func (t Table) members() ([]int, error) {
	if t.Init == 0 {
		return t.numbers(".")
	}
	children, err := t.family()
	if err != nil {
		return nil, err
	}
	pids, seen := []int{t.Init}, map[int]bool{t.Init: true}
	// A parent that ends during a walk moves its children to one that has been passed.
	for range 2 {
		for i := 0; i < len(pids); i++ {
			for _, pid := range children(pids[i]) {
				if !seen[pid] {
					pids, seen[pid] = append(pids, pid), true
				}
			}
		}
	}
	return pids[1:], nil
}

// Children returns the children of the init, or some of them if they are changing.
func (t Table) Children() []int {
	children, err := t.family()
	if err != nil {
		return nil
	}
	return children(t.Init)
}

// family returns a way to find the children of a process.
func (t Table) family() (children func(pid int) []int, err error) {
	init := strconv.Itoa(t.Init)
	if unix.Faccessat(t.FD, init+"/task/"+init+"/children", unix.R_OK, 0) == nil {
		return t.listedChildren, nil
	}
	// The kernel lacks CONFIG_PROC_CHILDREN.
	pids, err := t.numbers(".")
	byParent := map[int][]int{}
	for _, pid := range pids {
		if p, ok := t.Get(pid); ok {
			byParent[p.Parent] = append(byParent[p.Parent], pid)
		}
	}
	return func(pid int) []int { return byParent[pid] }, err
}

func (t Table) listedChildren(pid int) (children []int) {
	task := strconv.Itoa(pid) + "/task/"
	tids, _ := t.numbers(task) // none, if it is gone
	// The children of a thread that ends go to an older one.
	for _, tid := range slices.Backward(tids) {
		fd, err := unix.Openat(t.FD, task+strconv.Itoa(tid)+"/children", unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			continue
		}
		var text bytes.Buffer
		f := os.NewFile(uintptr(fd), "children")
		_, _ = text.ReadFrom(f)
		_ = f.Close()
		for field := range bytes.FieldsSeq(text.Bytes()) {
			if child, err := strconv.Atoi(string(field)); err == nil {
				children = append(children, child)
			}
		}
	}
	return children
}

// Contains reports whether a process or thread descends from the init.
func (t Table) Contains(pid int) bool {
	// If an ancestor ends during the walk, the process has a new line of them.
	for range 8 {
		p, ok := t.Get(pid)
		if !ok {
			return false
		}
		for ok && p.Parent != t.Init && p.Parent > 0 {
			p, ok = t.Get(p.Parent)
		}
		if ok && p.State != 'X' {
			return p.Parent == t.Init
		}
	}
	return false
}

// Descriptors returns the numbers of a process's open files.
func (t Table) Descriptors(pid int) []int {
	fds, _ := t.numbers(strconv.Itoa(pid) + "/fd") // none, if it is gone
	return fds
}
