package limit

import (
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const top = "/sys/fs/cgroup"

// fake is a machine with cgroup v2, and perhaps systemd. It keeps the kernel's
// rules: a cgroup has a controller's files only if its parent enables that, and
// but for the root it cannot have both processes and enabled controllers.
type fake struct {
	nodes map[string]*node
	where map[int]string // each process's cgroup

	swap, noSwapFiles bool
	// manager is what systemd delegates to a scope, or nil for no systemd.
	manager    []string
	managerErr error
	scopes     int
}

type node struct {
	enabled                     []string
	files                       map[string]string
	writable, delegated, locked bool
}

// newFake puts this process in /own, beneath a root that enables everything.
func newFake() *fake {
	return &fake{
		nodes: map[string]*node{top: {enabled: []string{cpu, memory, pids}}, top + "/own": {writable: true}},
		where: map[int]string{os.Getpid(): top + "/own"},
	}
}

func (f *fake) offered(dir string) []string {
	if dir == top {
		return []string{cpu, memory, pids}
	}
	return f.nodes[path.Dir(dir)].enabled
}

func (f *fake) procs(dir string) (pids []string) {
	for pid, at := range f.where {
		if at == dir {
			pids = append(pids, strconv.Itoa(pid))
		}
	}
	return pids
}

func (f *fake) read(file string) (string, error) {
	dir, name := path.Dir(file), path.Base(file)
	n := f.nodes[dir]
	switch {
	case file == "/proc/self/cgroup":
		return "0::" + path.Join("/", strings.TrimPrefix(f.where[os.Getpid()], top)) + "\n", nil
	case file == "/proc/self/mountinfo":
		return v2Mount, nil
	case file == "/proc/swaps" && f.swap:
		return "Filename Type\n/swap file\n", nil
	case n == nil:
	case name == "cgroup.procs":
		return strings.Join(f.procs(dir), "\n"), nil
	case name == "cgroup.controllers":
		return strings.Join(f.offered(dir), " "), nil
	case name == "cgroup.subtree_control":
		return strings.Join(n.enabled, " "), nil
	case name == "cgroup.type" && dir != top:
		return "domain\n", nil
	case n.files[name] != "":
		return n.files[name], nil
	}
	return "", fs.ErrNotExist
}

func (f *fake) write(file, text string) error {
	dir, name := path.Dir(file), path.Base(file)
	controller, _, _ := strings.Cut(name, ".")
	switch n := f.nodes[dir]; {
	case n == nil:
		return unix.ENOENT
	case !n.writable:
		return unix.EACCES
	case name == "cgroup.procs":
		if len(n.enabled) > 0 && dir != top {
			return unix.EBUSY
		}
		pid, _ := strconv.Atoi(text)
		f.where[pid] = dir
	case name == "cgroup.subtree_control" && text[0] == '-':
		n.enabled = slices.DeleteFunc(n.enabled, func(c string) bool { return c == text[1:] })
	case name == "cgroup.subtree_control":
		if !slices.Contains(f.offered(dir), text[1:]) {
			return unix.ENOENT
		} else if len(f.procs(dir)) > 0 && dir != top {
			return unix.EBUSY
		}
		n.enabled = append(n.enabled, text[1:])
	case !slices.Contains(f.offered(dir), controller), f.noSwapFiles && name == "memory.swap.max":
		return unix.ENOENT
	default:
		n.files[name] = text
	}
	return nil
}

func (f *fake) mkdir(dir string) error {
	if !f.nodes[path.Dir(dir)].writable {
		return unix.EACCES
	} else if f.nodes[dir] != nil {
		return unix.EEXIST
	}
	f.nodes[dir] = &node{files: map[string]string{}, writable: true}
	return nil
}

func (f *fake) rmdir(dir string) error {
	if len(f.procs(dir))+len(f.list(dir)) > 0 {
		return unix.EBUSY
	}
	delete(f.nodes, dir)
	return nil
}

func (f *fake) list(dir string) (names []string) {
	for _, name := range slices.Sorted(maps.Keys(f.nodes)) {
		if path.Dir(name) == dir {
			names = append(names, path.Base(name))
		}
	}
	return names
}

func (f *fake) lock(dir string) (io.Closer, error) {
	n := f.nodes[dir]
	if n.locked {
		return nil, unix.EWOULDBLOCK
	}
	n.locked = true
	return n, nil
}

func (n *node) Close() error {
	n.locked = false
	return nil
}

func (f *fake) systemd() bool { return f.manager != nil }

func (f *fake) delegated(dir string) bool { return f.nodes[dir].delegated }

func (f *fake) startScope(unit string) error {
	if f.managerErr != nil {
		return f.managerErr
	}
	f.scopes++
	f.nodes[top+"/app.slice"] = &node{enabled: f.manager}
	f.nodes[top+"/app.slice/"+unit] = &node{writable: true, delegated: true}
	f.where[os.Getpid()] = top + "/app.slice/" + unit
	return nil
}
