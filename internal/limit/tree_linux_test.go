package limit

import (
	"bufio"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/belay-sh/belay/internal/kernel"
)

// Timeouts themselves are tested against the real cage, in cmd/belay.
func TestDescendants(t *testing.T) {
	cmd := exec.Command("sh", "-c", `exec 3<&0; sh -c 'trap "" TERM; cat <&3 & echo ready; wait'; true`)
	in, err := cmd.StdinPipe()
	check(t, err)
	out, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	defer func() { _, _ = in.Close(), cmd.Wait() }()
	bufio.NewScanner(out).Scan()

	root := cmd.Process.Pid
	tree := kernel.Descendants(root)
	if len(tree) != 2 || tree[0].Parent != root || tree[1].Parent != tree[0].PID || tree[0].Handled&(1<<(unix.SIGTERM-1)) == 0 {
		t.Fatalf("got %+v", tree)
	}
	if !Reaches(root, 3) || Reaches(root, 4) {
		t.Error("the tree has three threads")
	}

	// The same number with another start is another process.
	top, _ := kernel.Find(root)
	stale := top
	stale.Start--
	stale.Signal(unix.SIGKILL)
	top.Signal(unix.SIGTERM)
	_, _ = cmd.Wait(), in.Close()
	if got := cmd.ProcessState.String(); got != "signal: terminated" {
		t.Errorf("got %s", got)
	}
}
