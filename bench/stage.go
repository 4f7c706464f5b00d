//go:build linux

package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// startStage starts a run in a stage. ready returns once its command is running, and stop
// has that add a line to a file and end.
func (b *bench) startStage(dir, name, file string) (ready, stop func()) {
	cmd := b.command(dir, b.belay, "run", "--stage", name, "--", "sh", "-c", `echo ready; cat >>"$0"`, file)
	stdin, stdout := must(cmd.StdinPipe()), must(cmd.StdoutPipe())
	check(cmd.Start())
	return func() { must(bufio.NewReader(stdout).ReadString('\n')) }, func() {
		must(io.WriteString(stdin, "/* "+name+" */\n"))
		check(stdin.Close())
		check(cmd.Wait())
	}
}

// editInStage returns how long a new stage took to be ready.
func (b *bench) editInStage(dir, file string) (took time.Duration) {
	var ready, stop func()
	took = timed(func() {
		ready, stop = b.startStage(dir, "one", file)
		ready()
	})
	stop()
	return took
}

func (b *bench) stage() {
	dir, worktree := b.prepared(true), b.path("worktree")
	pick, stages := picker(sources(dir)), func() int64 {
		var size int64
		for _, folder := range must(filepath.Glob(b.path("state/belay/workspaces/*/stages"))) {
			size += diskUsage(folder)
		}
		return size
	}
	var discards []time.Duration
	var size int64
	ours, theirs := alternate(3, func() time.Duration {
		return repeat(5, func() time.Duration {
			before := diskUsage(b.path("state")) - stages()
			took := b.editInStage(dir, pick())
			size = max(size, diskUsage(b.path("state"))-before)
			discards = append(discards, b.timeBelay(dir, "stage", "discard", "one"))
			return took
		})
	}, func() time.Duration {
		git := func(args ...string) {
			b.exec(b.dir, "git", append([]string{"--git-dir", b.path("shadow"), "worktree"}, args...)...)
		}
		took := timed(func() { git("add", "-q", "--detach", worktree) })
		check(os.RemoveAll(worktree))
		git("prune")
		syscall.Sync()
		return took
	})
	faster("A new stage, until its command runs", ours, "`git worktree add`", theirs, 10)
	row("Its size on disk, with one edit", fmt.Sprint(size>>10, " KiB"), "", "", "under 1 MiB", size < 1<<20)
	underTime("Discard a stage", median(discards), 20*time.Millisecond)

	commit, scan := alternate(9, func() time.Duration {
		b.editInStage(dir, pick())
		return b.timeBelay(dir, "stage", "commit", "one")
	}, func() time.Duration {
		b.edit(pick())
		return b.timeBelay(dir, "checkpoint")
	})
	within("Commit one edit", commit, "one scan (`belay checkpoint`)", scan, 1.5)

	stops := make([]func(), 16)
	took := timed(func() {
		readies := make([]func(), len(stops))
		for i := range stops {
			readies[i], stops[i] = b.startStage(dir, fmt.Sprint("s", i), pick())
		}
		for _, ready := range readies {
			ready()
		}
	})
	for i, stop := range stops {
		stop()
		b.exec(dir, b.belay, "stage", "discard", fmt.Sprint("s", i))
	}
	row("16 new stages at once, until all run", duration(took), "one `git worktree add` "+duration(theirs), "", "", true)
}
