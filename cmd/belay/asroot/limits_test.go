//go:build linux

package asroot

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// needsCgroups skips on other layouts than v1's usual one, as the tests read its files.
func (w *world) needsCgroups() {
	for _, controller := range []string{"memory", "pids", "cpu"} {
		if _, err := os.Stat("/sys/fs/cgroup/" + controller + "/tasks"); err != nil {
			w.Skip("no cgroup v1:", err)
		}
	}
}

// cgroup returns the folder of a process's cgroup.
func (w *world) cgroup(proc, controller string) string {
	for line := range strings.Lines(w.read(proc + "/cgroup")) {
		if f := strings.SplitN(strings.TrimSpace(line), ":", 3); strings.Contains(","+f[1]+",", ","+controller+",") {
			return filepath.Join("/sys/fs/cgroup", controller, f[2])
		}
	}
	w.Fatal("no cgroup for", controller)
	return ""
}

// tail keeps the one line of 64 MiB in memory.
const hungry = "head -c 64M /dev/zero | tail > /dev/null"

func TestMemory(t *testing.T) {
	w := newWorld(t)
	w.needsCgroups()
	if out := w.succeeds(w.sudo("run", "--memory", "256M", "sh", "-c", hungry)); strings.Contains(out, "--memory") {
		t.Errorf("a limit that was not hit is named:\n%s", out)
	}
	w.exits(137, w.sudo("run", "--memory", "32M", "sh", "-c", hungry), "--memory 32M was reached: the kernel killed")
	w.exits(137, w.sudo("run", "--memory", "32M", "sh", "-c", "touch new; exec dd if=/dev/zero of=/dev/null bs=64M count=1"), "--memory 32M ended the run", "1 added")
	w.succeeds(w.plain("audit"), "--memory 32M ended the run")

	// Reserving address space, as a JVM does, is not using memory.
	w.succeeds(w.sudo("run", "--memory", "32M", "dd", "if=/dev/null", "of=/dev/null", "bs=1G"))

	w.exits(125, w.plain("run", "--memory", "32M", "touch", "ran"), "--memory cannot be enforced", "sudo")
	w.lacks(w.work + "/ran")
}

func TestProcs(t *testing.T) {
	w := newWorld(t)
	w.needsCgroups()
	const nine = "for i in 1 2 3 4 5 6 7 8 9; do sleep 600 & done"
	w.succeeds(w.root("run", "--procs", "10", "sh", "-c", nine))
	w.exits(2, w.root("run", "--procs", "9", "sh", "-c", nine), "--procs 9 was reached: the kernel refused 1 new process")
}

func TestCPUs(t *testing.T) {
	w := newWorld(t)
	w.needsCgroups()
	run := w.start(w.sudo("run", "--cpus", "0.05", "sh"))
	w.has(w.read(w.cgroup(run.shell(), "cpu")+"/cpu.cfs_quota_us"), "5000\n")
	run.tell("i=0; while [ $i -lt 30000 ]; do i=$((i+1)); done")
	w.has(run.finish(), "--cpus 0.05 slowed the command")
}

func TestCgroupsAreOutOfReachAndRemoved(t *testing.T) {
	w := newWorld(t)
	w.needsCgroups()
	for _, killed := range []bool{false, true} {
		run := w.start(w.root("run", "--memory", "64M", "--procs", "50", "sh"))
		memory, pids := w.cgroup(run.shell(), "memory"), w.cgroup(run.shell(), "pids")
		own := w.cgroup("/proc/self", "memory")
		if filepath.Dir(memory) != own || w.cgroup(fmt.Sprint("/proc/", run.cmd.Process.Pid), "memory") != own {
			t.Errorf("the command is in %s, which is not beneath its supervisor in %s", memory, own)
		}
		if _, err := os.Stat(memory + "/memory.memsw.limit_in_bytes"); err == nil {
			w.has(w.read(memory+"/memory.memsw.limit_in_bytes"), "67108864\n")
		}
		w.has(run.tell("echo max > "+pids+"/pids.max"), "Read-only file system")
		w.has(run.tell("echo $$ > "+filepath.Dir(pids)+"/cgroup.procs"), "Read-only file system")
		w.succeeds(w.root("run", "sleep", "0.1")) // which sweeps
		if w.read(pids+"/pids.max") != "50\n" || w.cgroup(run.shell(), "pids") != pids {
			t.Error("the limit has been lifted")
		}

		if killed {
			w.check(run.cmd.Process.Kill())
			_ = run.cmd.Wait()
			for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
				if tasks, _ := os.ReadFile(pids + "/tasks"); len(tasks) == 0 {
					break
				}
			}
			w.succeeds(w.root("run", "sleep", "0.1"))
		} else {
			run.finish()
		}
		w.lacks(memory)
		w.lacks(pids)
	}
	w.exits(125, w.root("run", "--procs", "50", "--write", "/sys/fs", "touch", "ran"), "could lift its own limits")
	w.lacks(w.work + "/ran")
}

func TestLandlockTier(t *testing.T) {
	w := newWorld(t)
	w.needsCgroups()
	run := w.start(w.sudo("run", "--cage", "landlock", "--memory", "32M", "--procs", "50", "sh"))
	run.runsAs(alice, alice)
	pids := w.cgroup(run.shell(), "pids")
	w.has(run.tell("echo max > "+pids+"/pids.max"), "Permission denied")
	w.has(w.read(pids+"/pids.max"), "50\n")
	run.tell("touch new; " + hungry)
	w.has(run.finish(), "--memory 32M was reached")
	w.lacks(pids)
	w.succeeds(w.plain("undo"), "new")

	// The rlimit would count the user's other programs here.
	w.exits(125, w.plain("run", "--cage", "landlock", "--procs", "50", "touch", "ran"), "--procs cannot be enforced")
	w.lacks(w.work + "/ran")
}
