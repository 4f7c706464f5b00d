// Package cage runs a command where the kernel confines it: in its own user,
// mount, PID, network, IPC and UTS namespaces, under Landlock and seccomp, with
// no capabilities and no way to gain any. docs/security.md says what that means
// to a user.
//
// Three processes take part. The supervisor calls [Start], which runs the same
// binary again as the init of the new namespaces. The init builds the root from
// a [plan.Plan], and starts the command when the supervisor calls [Cage.Run].
// When the init ends, the kernel ends everything else in the cage.
package cage

import (
	"errors"
	"os"

	"github.com/belay-sh/belay/internal/cage/plan"
)

// SocketPath is where [Cage.Listener] is found inside the cage.
const SocketPath = plan.SocketPath

// Errors of [Cage.Run], for which a shell has the statuses 127 and 126.
var (
	ErrNotFound    = errors.New("command not found")
	ErrNotRunnable = errors.New("cannot be run")
)

// Spec describes a cage and its command. All paths are absolute.
type Spec struct {
	Workspace string // writable
	Dir       string // the command's working folder; the workspace if empty
	Home      string

	// Private holds belay's own folders. No grant exposes them, or what their
	// symlinks lead to. They need not exist: where the command could create a
	// missing one, Start does so first.
	Private []string

	Read, Write, Hide, Sockets []string

	Args []string
	Env  []string

	Stdin, Stdout, Stderr *os.File // nil means the process's own

	// Suspend, if set, is called just before the supervisor stops itself for job
	// control, with the cage paused. What it returns is called after it continues.
	Suspend func() (resume func())

	// MaxABI, if not zero, makes the cage work as it does on a kernel with that
	// version of Landlock. It is for tests: no flag, file or variable may set it.
	MaxABI int
}

// The names under which the binary runs itself again. They leave out "belay",
// so that pkill finds only the supervisor.
const (
	initName  = "cage-init"
	idmapName = "cage-idmap"
)
