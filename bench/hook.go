//go:build linux

package main

import (
	"bufio"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

var safetyNet = flag.String("safety-net", "", "the cc-safety-net program, for the suite hook to compare with")

// shell starts a shell in dir. What it returns times one command there, and fails
// unless that succeeds in silence.
func (b *bench) shell(dir string, args ...string) (timeOne func(string) time.Duration, stop func()) {
	cmd := b.command(dir, args[0], args[1:]...)
	stdin, stdout := must(cmd.StdinPipe()), bufio.NewReader(must(cmd.StdoutPipe()))
	check(cmd.Start())
	timeOne = func(command string) time.Duration {
		return timed(func() {
			must(fmt.Fprintf(stdin, "%s 2>&1; echo $?\n", command))
			if line := must(stdout.ReadString('\n')); line != "0\n" {
				panic(fmt.Sprintf("%s: %s", command, line))
			}
		})
	}
	return timeOne, func() {
		check(stdin.Close())
		check(cmd.Wait())
	}
}

// hook times single hook processes, each started by a shell that is already there.
func (b *bench) hook() {
	project := func(name string) (dir string, pick func() string) {
		dir = b.path(name)
		generate(dir, 1000)
		b.exec(dir, "git", "init", "-q")
		for _, event := range []string{"PreToolUse", "PostToolUse"} {
			check(os.WriteFile(filepath.Join(dir, event), must(json.Marshal(map[string]any{
				"hook_event_name": event, "session_id": "bench", "cwd": dir, "tool_name": "Bash", "tool_use_id": "call",
				"tool_input":    map[string]string{"command": "git status --short && rm -rf build && make -j4 test 2>&1 | tail -20"},
				"tool_response": map[string]string{"stdout": strings.Repeat("ok\n", 20), "stderr": ""},
			})), 0o600))
		}
		return dir, picker(sources(dir))
	}
	caged, pickCaged := project("hook-caged")
	alone, pickAlone := project("hook-alone")
	inside, stop := b.shell(caged, b.belay, "run", "sh")
	defer stop()
	outside, stop := b.shell(alone, "sh")
	defer stop()
	inside("belay checkpoint >/dev/null")

	const pre, post = " hook claude <PreToolUse", " hook claude <PostToolUse"
	var before, after, edited, lone, bare, peer []time.Duration
	for range 40 {
		if *safetyNet != "" {
			peer = append(peer, outside(fmt.Sprintf("%q hook --claude-code <PreToolUse", must(filepath.Abs(*safetyNet)))))
		}
		for range 5 {
			before = append(before, inside("belay"+pre))
			b.edit(pickCaged())
			after = append(after, inside("belay"+post))
			b.edit(pickCaged())
			edited = append(edited, inside("belay"+pre))
			inside("belay" + post)
			bare = append(bare, inside("belay --version >/dev/null"))
		}
		lone = append(lone, outside(fmt.Sprintf("%q%s", b.belay, pre)))
		b.edit(pickAlone())
		outside(fmt.Sprintf("%q%s", b.belay, post))
	}
	report := func(work string, times []time.Duration, target float64) {
		switch ours := median(times); {
		case peer == nil:
			row(work, duration(ours), "", "", "", true)
		case target == 0:
			row(work, duration(ours), "cc-safety-net "+duration(median(peer)), fmt.Sprintf("%.1f× faster", float64(median(peer))/float64(ours)), "", true)
		default:
			faster(work, ours, "cc-safety-net", median(peer), target)
		}
	}
	report("Hook before a call, in a run", before, 15)
	report("The same, with an edit to save", edited, 15)
	report("Hook after a call that made an edit", after, 15)
	report("Hook before a call, no run, 1,000 files", lone, 0)
	report("`belay --version`", bare, 0)
}
