package cage

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/belay-sh/belay/internal/cage/plan"
)

// hostFiles is the real file system, for the planner.
type hostFiles struct{}

func (hostFiles) Stat(name string) (plan.Info, error) {
	var st unix.Stat_t
	err := unix.Lstat(name, &st)
	for errors.Is(err, unix.EINTR) {
		err = unix.Lstat(name, &st)
	}
	if err != nil {
		return plan.Info{}, err
	}
	return infoOf(&st), nil
}

func infoOf(st *unix.Stat_t) plan.Info {
	mode := fs.FileMode(st.Mode & 0o777)
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		mode |= fs.ModeDir
	case unix.S_IFLNK:
		mode |= fs.ModeSymlink
	case unix.S_IFSOCK:
		mode |= fs.ModeSocket
	case unix.S_IFIFO:
		mode |= fs.ModeNamedPipe
	case unix.S_IFCHR:
		mode |= fs.ModeDevice | fs.ModeCharDevice
	case unix.S_IFBLK:
		mode |= fs.ModeDevice
	}
	return plan.Info{Mode: mode, UID: int(st.Uid), GID: int(st.Gid)}
}

func (hostFiles) Readlink(name string) (string, error) { return os.Readlink(name) }

func (hostFiles) List(name string) ([]plan.Entry, error) {
	found, err := os.ReadDir(name)
	entries := make([]plan.Entry, len(found))
	for i, e := range found {
		entries[i] = plan.Entry{Name: e.Name(), Type: e.Type()}
	}
	return entries, err
}

// text returns the content of a file that not every machine has.
func text(name string) string {
	data, _ := os.ReadFile(name)
	return string(data)
}

func inspectHost(user plan.User, stdio [3]int) (plan.Host, error) {
	var machine unix.Sysinfo_t
	if err := unix.Sysinfo(&machine); err != nil {
		return plan.Host{}, fmt.Errorf("find the size of memory: %w", err)
	}
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return plan.Host{}, fmt.Errorf("list the mounts: %w", err)
	}
	host := plan.Host{
		Files: hostFiles{}, User: user, Memory: machine.Totalram * uint64(machine.Unit),
		Terminal: terminalPath(stdio), Passwd: text("/etc/passwd"), Mountinfo: string(mounts),
	}
	host.Name, _ = os.Hostname() // without one, there is nothing to resolve
	if user.FromRoot {
		host.Group = text("/etc/group")
	}
	return host, nil
}

// terminalPath returns the device behind the first of stdio that is a terminal.
func terminalPath(stdio [3]int) string {
	for _, fd := range stdio {
		if _, err := unix.IoctlGetTermios(fd, unix.TCGETS); err != nil {
			continue
		}
		name, err := os.Readlink("/proc/self/fd/" + strconv.Itoa(fd))
		var open, named unix.Stat_t
		if err == nil && unix.Fstat(fd, &open) == nil && unix.Lstat(name, &named) == nil && sameFile(&open, &named) {
			return name
		}
	}
	return ""
}

func sameFile(a, b *unix.Stat_t) bool { return a.Dev == b.Dev && a.Ino == b.Ino }

// programPath returns where the running binary is, or was.
func programPath() string {
	name, err := os.Executable()
	if err != nil {
		return selfPath
	}
	return name
}

// landlockABI returns the version of Landlock to use, at most limit if that is set.
func landlockABI(limit int) (int, error) {
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	abi := int(version)
	if limit != 0 {
		abi = min(abi, limit)
	}
	switch {
	case errno == unix.EOPNOTSUPP:
		return 0, errors.New(`the kernel has Landlock switched off; add "landlock" to the lsm= list on its command line, and reboot`)
	case errno != 0:
		return 0, fmt.Errorf("no Landlock here (%w); the cage needs Linux 5.19 or later with CONFIG_SECURITY_LANDLOCK, and a container must allow its system calls", errno)
	case abi < plan.MinABI:
		return 0, fmt.Errorf("the kernel has Landlock ABI %d, and the cage needs %d; use Linux 5.19 or later", abi, plan.MinABI)
	}
	return abi, nil
}

// stdioOf returns the descriptors that the command gets. It refuses those that
// would give the command more than a stream.
func stdioOf(spec Spec, landlock plan.Landlock) ([3]int, error) {
	stdio := [3]int{0, 1, 2}
	for i, f := range []*os.File{spec.Stdin, spec.Stdout, spec.Stderr} {
		name := [...]string{"stdin", "stdout", "stderr"}[i]
		if f != nil {
			stdio[i] = int(f.Fd())
		}
		var st unix.Stat_t
		if err := unix.Fstat(stdio[i], &st); err != nil {
			return stdio, fmt.Errorf("%s: %w", name, err)
		}
		switch kind := st.Mode & unix.S_IFMT; {
		case kind == unix.S_IFDIR:
			return stdio, fmt.Errorf("%s is a folder, which would lead out of the cage; grant it with --read", name)
		case kind == unix.S_IFREG && !landlock.Truncation() && !writes(stdio[i]):
			return stdio, fmt.Errorf("%s is a file that this kernel cannot keep the command from truncating; pipe it in, or use Linux 6.2 or later", name)
		}
	}
	return stdio, nil
}

// writes reports whether fd is open for writing.
func writes(fd int) bool {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	return err == nil && flags&unix.O_ACCMODE != unix.O_RDONLY
}
