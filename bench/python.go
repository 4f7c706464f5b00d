//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

func (b *bench) python() {
	dir := b.prepared(false)
	cmd := b.command(dir, "python3", "-B", must(filepath.Abs("bench/python.py")), sources(dir)[0], b.path("state"))
	cmd.Env = append(cmd.Env, "PYTHONPATH="+must(filepath.Abs("sdk/python")), "BELAY_BINARY="+b.belay)
	cmd.Stderr = os.Stderr
	var got struct {
		Checkpoint, Rollback, Run time.Duration
		Stored, Conversation      float64
	}
	check(json.Unmarshal(must(cmd.Output()), &got))
	underTime("Python: checkpoint of one edit and 200 messages", got.Checkpoint, 5*time.Millisecond)
	underTime("Python: rollback of the same", got.Rollback, 10*time.Millisecond)
	underTime("Python: `run(\"true\")`", got.Run, 5*time.Millisecond)
	row("Store added by 1,000 checkpoints of a growing conversation", fmt.Sprintf("%.1f MiB", got.Stored/(1<<20)),
		fmt.Sprintf("the conversation %.1f MiB", got.Conversation/(1<<20)), fmt.Sprintf("%.1f× the size", got.Stored/got.Conversation), "", true)
}
