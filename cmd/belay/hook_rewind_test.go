//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const (
	sessionID  = "06998a2d-2589-4935-a08e-32be22e558dd"
	transcript = "../.claude/projects/p/" + sessionID + ".jsonl"
)

// reply plays one reply of the model with parallel commands, and adds it to the transcript.
func (h *hooked) reply(commands ...string) {
	h.Helper()
	where := fields{"session_id": sessionID, "transcript_path": filepath.Join(h.dir, transcript)}
	text, id, results := h.read(transcript), h.calls, ""
	for _, command := range commands {
		call := h.bash(command)
		h.allows(call, where)
		h.sh(command)
		h.send("PostToolUse", call, where)
		text += fmt.Sprintf(`{"type":"assistant","sessionId":%q,"message":{"id":"m%d","content":[{"type":"tool_use","id":%q,"input":%q}]}}`+"\n", sessionID, id, call["tool_use_id"], command)
		results += fmt.Sprintf(`{"type":"user","message":{"content":[{"type":"tool_result","tool_use_id":%q}]}}`+"\n", call["tool_use_id"])
	}
	h.write(transcript, text+results)
}

// fails runs a command as the user, which must exit with a status, and returns what it said.
func (h *hooked) fails(status int, args ...string) string {
	h.Helper()
	cmd := h.command(append([]string{"belay"}, args...)...)
	out, _ := cmd.CombinedOutput()
	if got := cmd.ProcessState.ExitCode(); got != status {
		h.Fatalf("belay %q: exit status %d, want %d: %s", args, got, status, out)
	}
	return string(out)
}

func (h *hooked) stepOf(label string) string {
	h.Helper()
	for _, row := range h.rows("log --all", "id", "label") {
		if id, ok := strings.CutSuffix(row, " "+label); ok {
			return id
		}
	}
	h.Fatalf("no step is labelled %q", label)
	return ""
}

func (h *hooked) expectTranscripts(n int) {
	h.Helper()
	if list, _ := os.ReadDir(filepath.Dir(filepath.Join(h.dir, transcript))); len(list) != n {
		h.Fatalf("the transcripts are %v, want %d", list, n)
	}
}

func TestRewind(t *testing.T) {
	inBothPlaces(t, func(h *hooked) {
		h.runArgs = []string{"--hide", "a secret", "--strict-home", "--env", "API_TOKEN=swordfish-swordfish", "sh"}
		h.write(".agents/guardrails.toml", "[[guard]]\nmatch = 'shell(command=^make)'\nwhen = ['+shell(command=^echo 1)']\nmessage = 'Tainted.'")
		h.reply("echo 1 >a")
		h.reply("echo 2 >b", "echo 3 >c")
		third := h.stepOf("echo 3 >c")
		if h.caged {
			h.has(h.fails(1, "rewind", third), "run r1 is still going")
		} else {
			h.allows(h.bash("sleep 1"))
			h.has(h.fails(1, "rewind", third), "has not ended")
			h.send("Stop")
		}
		h.endRun()
		h.write("mine", "mine")
		h.reply("echo 4 >>a")
		h.endRun()
		original := h.read(transcript)

		h.write("c", "the user's")
		h.has(h.fails(4, "rewind", third), "later work conflicts in", "!--resume")
		h.has(h.fails(0, "rewind", third, "--keep", "--dry-run"), "removed   b", "began with step "+h.stepOf("echo 2 >b"), "!--resume")
		h.expectTranscripts(1)
		h.equal([]string{h.read("a"), h.read("b")}, "1\n4\n", "2\n")

		var done struct {
			Resume, Omitted []string
			Dir             string
			Conversation    struct{ Session, Transcript string }
		}
		h.must(json.Unmarshal([]byte(h.belay("rewind", third, "--keep", "--json", "--note", "Try again.", "--", "-p")), &done))
		h.equal([]string{h.read("a"), h.read("b"), h.read("c"), h.read("mine"), h.read(transcript), done.Dir}, "1\n", "", "the user's", "mine", original, h.dir)
		fork, err := os.ReadFile(done.Conversation.Transcript)
		h.must(err)
		h.has(string(fork), "echo 1", "Try again.", "!echo 2", "!echo 3", "!"+sessionID)
		h.expectTranscripts(2)
		want := []string{"claude", "--resume", done.Conversation.Session, "-p"}
		if h.caged {
			want = append([]string{"belay", "run", "--hide=a secret", "--read=../events", "--strict-home"}, want...)
			h.equal(done.Omitted, "--env")
		}
		h.equal(done.Resume, want...)
		h.has(h.belay("audit"), "rewind "+h.stepOf("echo 2 >b"), done.Conversation.Session)
		h.denies("Tainted.", h.bash("make"), fields{"session_id": done.Conversation.Session})
		h.endRun()

		h.belay("redo")
		h.equal([]string{h.read("a"), h.read("b")}, "1\n4\n", "2\n")
	})
}

func TestRewindResumes(t *testing.T) {
	h := newHooked(t, false)
	h.write("../bin/claude", "#!/bin/sh\necho \"started in $PWD with $*\"; exit 7")
	h.env = append(h.env, "PATH="+h.home+"/bin:"+strings.TrimPrefix(h.env[1], "PATH="))
	h.reply("true")
	h.has(h.fails(7, "rewind", h.stepOf("true"), "--resume", "--", "-p"), "no file needed changing", "started in "+h.dir+" with --resume ", " -p\n")
}

func TestRewindRefusals(t *testing.T) {
	h := newHooked(t, false)
	h.reply("echo 1 >a")
	n := h.stepOf("echo 1 >a")
	h.write("mine", "")
	h.belay("checkpoint")
	for _, args := range [][]string{{}, {"x"}, {n, n}, {n, "--keep", "--force"}, {n, "--dry-run", "--resume"}, {n, "--note", strings.Repeat("x", 65<<10)}} {
		h.fails(2, append([]string{"rewind"}, args...)...)
	}
	h.has(h.fails(1, "rewind", "99"), "there is no step 99")
	h.has(h.fails(1, "rewind", h.stepOf("your edits")), "no tool call is recorded")

	path := filepath.Join(h.dir, transcript)
	h.must(os.Chmod(filepath.Dir(path), 0o500))
	h.has(h.fails(1, "rewind", n), "nothing was changed", "permission denied")
	h.must(os.Chmod(filepath.Dir(path), 0o700))
	h.must(os.Rename(path, h.home+"/elsewhere"))
	h.must(os.Symlink(h.home+"/elsewhere", path))
	h.has(h.fails(1, "rewind", n), "nothing was changed", "is a symlink")
	h.expectTranscripts(1)
	h.equal([]string{h.read("a")}, "1\n")

	h.must(os.Rename(h.home+"/elsewhere", path))
	h.has(h.belay("rewind", n), "removed   a", "  claude --resume ")
}
