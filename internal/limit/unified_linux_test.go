package limit

import (
	"bufio"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"
)

const (
	// These stand for processes of the fake, and are above any real pid.
	commandPID = 1<<22 + 1
	shellPID   = 1<<22 + 2
)

var everything = Limits{Memory: 64 << 20, Procs: 100, CPUs: 1.5}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func withSystemd(f *fake) { f.manager = []string{cpu, memory, pids} }

func shared(f *fake) { f.where[shellPID] = top + "/own" }

// untidy returns what belay has left in the hierarchy.
func (f *fake) untidy() (left []string) {
	for dir, n := range f.nodes {
		if name := path.Base(dir); name == leaf || strings.HasPrefix(name, prefix) || n.writable && dir != top && len(n.enabled) > 0 {
			left = append(left, dir)
		}
	}
	return left
}

func TestUnified(t *testing.T) {
	for name, c := range map[string]struct {
		arrange func(*fake)
		beneath string
		scopes  int
	}{
		"alone in a container": {func(*fake) {}, "/own/", 0},
		"in the root cgroup":   {func(f *fake) { f.where[os.Getpid()], f.where[shellPID], f.nodes[top].writable = top, top, true }, "/" + prefix, 0},
		"a delegated unit":     {func(f *fake) { withSystemd(f); f.nodes[top+"/own"].delegated = true }, "/own/", 0},
		"an ordinary unit":     {withSystemd, "/app.slice/belay-", 1},
		"a login session":      {func(f *fake) { withSystemd(f); shared(f) }, "/app.slice/belay-", 1},
		"a shell's delegation": {func(f *fake) { withSystemd(f); shared(f); f.nodes[top+"/own"].delegated = true }, "/app.slice/belay-", 1},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFake()
			c.arrange(f)
			g, err := create(f, everything)
			check(t, err)
			check(t, g.Admit(commandPID))
			dir := f.where[commandPID]
			want := map[string]string{"memory.max": "67108864", "memory.swap.max": "0", "pids.max": "100", "cpu.max": "150000 100000"}
			if !strings.HasPrefix(dir, top+c.beneath) || !maps.Equal(f.nodes[dir].files, want) {
				t.Errorf("the command is in %s, with %v", dir, f.nodes[dir].files)
			}
			if own := f.where[os.Getpid()]; own == dir || outsideLeaf(own) != path.Dir(dir) {
				t.Errorf("the supervisor is in %s, and the command in %s", own, dir)
			}
			maps.Copy(f.nodes[dir].files, map[string]string{
				"memory.events": "low 0\nhigh 0\nmax 9\noom 3\noom_kill 2\noom_group_kill 0\n", "pids.events": "max 7\n", "cpu.stat": "nr_periods 8\nnr_throttled 5\n",
			})
			if hits := g.Hits(); hits != (Hits{Killed: 2, Refused: 7, Throttled: 5}) {
				t.Errorf("got %+v", hits)
			}

			// One process can supervise several runs.
			second, err := create(f, Limits{Procs: 5})
			check(t, err)
			check(t, second.Close())
			if len(f.offered(dir)) != 3 || f.scopes != c.scopes {
				t.Errorf("the first run has %v, after %d scopes", f.offered(dir), f.scopes)
			}

			delete(f.where, commandPID)
			check(t, g.Close())
			if left := f.untidy(); left != nil {
				t.Errorf("left %v", left)
			}
		})
	}
}

func TestUnenforceable(t *testing.T) {
	for want, arrange := range map[string]func(*fake){
		"--memory .*shares the cgroup.*set the limit on the container": shared,
		"--memory .*permission denied.*may write":                      func(f *fake) { f.nodes[top+"/own"].writable = false },
		"--memory .*no bus.*systemctl --user status":                   func(f *fake) { withSystemd(f); f.managerErr = errors.New("no bus") },
		"--cpus .*lacks the cpu controller.*Delegate=cpu":              func(f *fake) { f.manager = []string{memory, pids} },
		"--memory .*swapaccount=1":                                     func(f *fake) { f.swap, f.noSwapFiles = true, true },
	} {
		f := newFake()
		arrange(f)
		_, err := create(f, everything)
		for part := range strings.SplitSeq(want, ".*") {
			if !errors.As(err, new(*Error)) || !strings.Contains(err.Error(), part) {
				t.Errorf("got %v, want %s", err, want)
			}
		}
		if left := f.untidy(); left != nil {
			t.Errorf("%s: left %v", want, left)
		}
	}

	// With no swap, there is none to account for.
	f := newFake()
	f.noSwapFiles = true
	_, err := create(f, everything)
	check(t, err)
}

func TestSweepSparesTheLiving(t *testing.T) {
	f := newFake()
	live, err := create(f, everything)
	check(t, err)
	for _, name := range []string{prefix + "dead", prefix + "busy", "other"} {
		check(t, f.mkdir(top+"/own/"+name))
	}
	f.where[commandPID] = top + "/own/" + prefix + "busy"
	sweep(f)
	want := []string{path.Base(live.cgroups[0].dir), prefix + "busy", leaf, "other"}
	if got := f.list(top + "/own"); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// The real busctl must take the arguments, and bring them to a private bus as the call that systemd defines.
func TestScopeRequest(t *testing.T) {
	for _, program := range []string{"busctl", "dbus-daemon"} {
		if _, err := exec.LookPath(program); err != nil {
			t.Skip(err)
		}
	}
	dir := t.TempDir()
	address := "unix:path=" + dir + "/bus"
	check(t, os.WriteFile(dir+"/config", []byte(`<busconfig><listen>`+address+`</listen><policy context="default">
		<allow user="*"/><allow own="*"/><allow send_destination="*"/><allow eavesdrop="true"/></policy></busconfig>`), 0o600))
	// start returns a program's output from after its first line.
	start := func(args ...string) *bufio.Scanner {
		cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
		out, err := cmd.StdoutPipe()
		check(t, err)
		cmd.Stderr = cmd.Stdout
		check(t, cmd.Start())
		t.Cleanup(func() { _ = cmd.Wait() })
		lines := bufio.NewScanner(out)
		lines.Scan()
		return lines
	}
	start("dbus-daemon", "--config-file="+dir+"/config", "--nofork", "--print-address")
	seen := start("busctl", "--address="+address, "--json=short", "monitor")

	if err := callManager("busctl", address, "x.scope"); err == nil || !strings.Contains(err.Error(), "org.freedesktop.systemd1") {
		t.Fatalf("with no manager on the bus: %v", err)
	}
	want := fmt.Sprintf(`{"type":"ssa(sv)a(sa(sv))","data":["x.scope","fail",[["Description",{"type":"s","data":"belay run"}],["PIDs",{"type":"au","data":[%d]}],`+
		`["Delegate",{"type":"b","data":true}],["CollectMode",{"type":"s","data":"inactive-or-failed"}]],[]]}`, os.Getpid())
	for seen.Scan() && !strings.Contains(seen.Text(), `"member":"StartTransientUnit"`) {
	}
	if !strings.Contains(seen.Text(), want) {
		t.Errorf("the bus saw %s", seen.Text())
	}
}
