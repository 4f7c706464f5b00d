//go:build linux

package main

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"time"
)

// review times the screen in tmux, each time until a text shows.
func (b *bench) review() {
	dir := b.path("reviewed")
	b.inProcess(dir, picker(generate(dir, 1000)), 10_000)
	var large bytes.Buffer
	for i := 0; large.Len() < 100e6; i++ {
		fmt.Fprintf(&large, "line %d of a file that a step has added, to make a large diff\n", i)
	}
	check(os.WriteFile(dir+"/large", append(large.Bytes(), "the end\n"...), 0o644))
	b.exec(dir, b.belay, "checkpoint")

	tmux := func(args ...string) string {
		return string(must(b.command(dir, "tmux", append([]string{"-u", "-f", "/dev/null", "-S", b.path("tmux")}, args...)...).Output()))
	}
	until := func(text string, args ...string) time.Duration {
		return timed(func() {
			tmux(args...)
			for deadline := time.Now().Add(time.Minute); !strings.Contains(tmux("capture-pane", "-p"), text); time.Sleep(2 * time.Millisecond) {
				if time.Now().After(deadline) {
					panic("the screen never showed " + text + ":\n" + tmux("capture-pane", "-p"))
				}
			}
		})
	}
	tmux("new-session", "-d", "-x", "80", "-y", "24", "cat")
	defer tmux("kill-server")
	var open, key, first, search []time.Duration
	for range 5 {
		open = append(open, until("q quit", "respawn-pane", "-k", "-c", dir, b.belay, "review"))
		key = append(key, until("row 1/", "send-keys", "g"))
		first = append(first, until("+line 0 ", "send-keys", "G"))
		until("   file 1/1  row", "send-keys", "h")
		search = append(search, until("+the end", "send-keys", "Enter", "/", "the end", "Enter"))
	}
	row("Open `belay review` on 10,000 steps", duration(median(open)), "", "", "", true)
	row("A key, while a 100 MB diff is being read", duration(median(key)), "", "", "", true)
	row("The first screen of that diff", duration(median(first)), "", "", "", true)
	row("Search it to its last line", duration(median(search)), "", "", "", true)
}
