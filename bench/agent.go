//go:build linux

package main

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-sh/belay/internal/agenttest"
)

// offlineVariable is set for the copy of this program that has only loopback.
const offlineVariable = "BELAY_BENCH_OFFLINE"

// agent times Claude Code on a scripted model, in a network namespace of its own.
func (b *bench) agent() {
	if agenttest.BinDir() == "" {
		log.Printf("the suite agent is skipped; run scripts/install-agents DIR, and set %s=DIR", agenttest.Variable)
		return
	}
	cmd := exec.Command("/proc/self/exe", b.dir, b.belay)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), offlineVariable+"=1"), os.Stdout, os.Stderr
	// Claude Code refuses to skip its prompts as uid 0.
	const id = 1000
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWUSER | unix.CLONE_NEWNET, AmbientCaps: []uintptr{unix.CAP_NET_ADMIN},
		UidMappings: []syscall.SysProcIDMap{{ContainerID: id, HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: id, HostID: os.Getegid(), Size: 1}},
	}
	check(cmd.Run())
}

func agentOffline(dir, belay string) {
	// Capabilities belong to a thread, and the agents are started from this one.
	runtime.LockOSThread()
	loopback := must(unix.NewIfreq("lo"))
	loopback.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	check(unix.IoctlIfreq(must(unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)), unix.SIOCSIFFLAGS, loopback))
	check(unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0))

	b := &bench{dir: dir, belay: belay}
	project := b.path("agent")
	generate(project, 1000)
	b.exec(project, "git", "init", "-q")
	files := sources(project)
	model := agenttest.NewModel()
	defer model.Close()
	model.Delay = 200 * time.Millisecond
	claude := agenttest.Named("claude", model.URL)
	claude.Prompt[0] = filepath.Join(agenttest.BinDir(), claude.Prompt[0])

	const calls = 50
	converse := func(args ...string) time.Duration {
		var script []agenttest.Answer
		for i := range calls {
			b.edits++
			script = append(script, []agenttest.Answer{
				agenttest.Shell(fmt.Sprintf("grep -c x %q; true", files[i])),
				agenttest.Tool("Read", map[string]any{"file_path": files[i]}),
				agenttest.Tool("Write", map[string]any{"file_path": fmt.Sprintf("%s/new%d.c", project, b.edits), "content": "int n;\n"}),
				agenttest.Shell(fmt.Sprintf("echo '/* edit %d */' >>%q", b.edits, files[i])),
			}[i%4])
		}
		model.Script(script...)
		cmd := b.command(project, args[0], args[1:]...)
		cmd.Env = append(cmd.Env, claude.Env...)
		var out []byte
		var err error
		took := timed(func() { out, err = cmd.CombinedOutput() })
		if _, missing := os.Stat(fmt.Sprintf("%s/new%d.c", project, b.edits-3)); err != nil || missing != nil || len(model.Last().Texts("result")) != calls {
			log.Fatalf("%q did not make its %d calls: %v\n%s", args, calls, err, out)
		}
		return took
	}
	// What the agent spends on starting two hooks for a call is the least that any can cost.
	const idle = `[{"type":"command","command":"/bin/true","args":[]}]`
	const hooks = `{"hooks":{"PreToolUse":[{"hooks":` + idle + `}],"PostToolUse":[{"matcher":"Bash|Write","hooks":` + idle + `}]}}`
	var ours, bare, hooked []time.Duration
	for range 5 {
		ours = append(ours, converse(slices.Concat([]string{belay, "run", "--unattended"}, claude.Prompt, []string{"work"})...))
		bare = append(bare, converse(append(claude.Prompt, "work", claude.NoPrompts)...))
		hooked = append(hooked, converse(append(claude.Prompt, "work", claude.NoPrompts, "--settings", hooks)...))
	}
	longer := func(than []time.Duration) float64 { return 100 * (median(ours).Seconds()/median(than).Seconds() - 1) }
	row("Claude Code, 50 tool calls, a model that answers in 200 ms", duration(median(ours)), "bare "+duration(median(bare)),
		fmt.Sprintf("%+.1f%%", longer(bare)), "at most +5%", longer(bare) <= 5)
	row("The same", duration(median(ours)), "with `/bin/true` as its hooks "+duration(median(hooked)), fmt.Sprintf("%+.1f%%", longer(hooked)), "", true)
}
