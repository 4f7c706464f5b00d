//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/belay-sh/belay/internal/cage/cagetest"

	"github.com/belay-sh/belay/internal/usertest"
)

// fakePublisher stands for a program that the rule publish holds.
const fakePublisher = "#!/bin/sh\necho \"$*\" >>published\n"

func TestHookAsk(t *testing.T) {
	inBothPlaces(t, func(h *hooked) {
		const command = "twine upload dist/a"
		h.write("sub/file", "")
		id := h.holds(h.bash(command))
		if again := h.holds(h.bash(command)); again != id {
			h.Errorf("held as %s, then as %s", id, again)
		}
		h.endRun()
		h.equal(h.rows("approve", "id", "subject"), id+" "+command)
		h.belay("approve", id)
		h.holds(h.bash(command + " dist/b"))
		h.holds(h.bash(command), fields{"cwd": h.dir + "/sub"})
		h.allows(h.bash(command))
		h.holds(h.bash(command))
		h.has(h.belay("approve"), "cd "+h.dir+"/sub; "+command)

		// The agent cannot say yes to itself.
		if h.caged {
			h.sh("belay approve " + id + "; env -u BELAY_SOCKET belay approve " + id)
		} else {
			h.denies("self-approval", h.bash("env belay -C . approve "+id))
			h.allows(h.bash("belay approve; belay log -- trust"))
		}
		h.holds(h.bash(command))

		// An approval is for a script as it was.
		h.write("release.sh", command)
		id = h.holds(h.bash("sh release.sh"))
		h.has(h.belay("approve", id), "sh release.sh  # runs: "+command)
		h.write("release.sh", command+" dist/b")
		h.holds(h.bash("sh release.sh"))

		// What the user could not see whole is not offered.
		h.holds(h.bash(command + strings.Repeat(" a", 2000)))
		h.has(h.denies("cannot be shown whole", h.bash(command+strings.Repeat(" a", 2100))), "!belay approve")
		h.has(h.denies("hidden from the user", h.bash(command+" 'PRIVATE KEY-----' dist/b")), "!belay approve")
		h.holds(h.bash(command + " --password=swordfish1"))
		h.has(h.belay("approve"), "!swordfish1", "!PRIVATE")
	})
}

func TestHookAskForATool(t *testing.T) {
	inBothPlaces(t, func(h *hooked) {
		h.write(".agents/guardrails.toml", "[[guard]]\nmatch = 'filesystem-write(paths=lock)'\naction = 'ask'\nmessage = 'Ask.'\n")
		write := func(content string) fields { return h.tool("Write", fields{"file_path": "lock", "content": content}) }
		h.has(h.belay("approve", h.holds(write("one"))), "Write content=one file_path=lock")
		h.holds(write("two"))
		h.allows(write("one"))
		h.denies("cannot be shown whole", write(strings.Repeat("x", 5000)))
	})
}

func TestHookApprovalReachesExec(t *testing.T) {
	h := newHooked(t, true)
	h.write("real/twine", fakePublisher)
	h.write("shim/twine", "#!/bin/sh\nreal/twine \"$@\"\nreal/twine upload other\n")
	launch := func(script string, want int) string {
		h.Helper()
		out, status := h.sh(script)
		if status != want {
			h.Fatalf("%s: exit status %d, want %d: %s", script, status, want, out)
		}
		return out
	}
	approved := func(command string) fields {
		h.belay("approve", h.holds(h.bash(command)))
		call := h.bash(command)
		h.allows(call)
		return call
	}

	call := approved("real/twine upload a")
	launch("real/twine upload b", 126)
	launch("cd real && ./twine upload a", 126)
	launch("real/twine upload a", 0)
	launch("real/twine upload a", 126)
	h.send("PostToolUse", call)

	// A pass that is not used ends with its call.
	h.send("PostToolUse", approved("real/twine upload c"))
	launch("real/twine upload c", 126)

	h.send("PostToolBatch", fields{"tool_calls": []fields{approved("real/twine upload c")}})
	launch("real/twine upload c", 126)

	// That of a background command comes after its result.
	background := h.tool("Bash", fields{"command": "real/twine upload f", "run_in_background": true})
	h.belay("approve", h.holds(background))
	h.allows(background)
	h.send("PostToolUse", background)
	launch("real/twine upload f", 0)

	approved(`real/twine upload "v$(date +%Y)"`)
	launch("real/twine upload w1", 126)
	launch("real/twine upload v1", 0)

	// An approval given at exec, which a shim may hand on but not stretch.
	h.belay("approve", h.heldID(launch("shim/twine upload d", 126)))
	h.has(launch("shim/twine upload d", 126), "twine upload other")
	launch("shim/twine upload d", 126)

	// It also serves if the agent then types the command itself.
	h.belay("approve", h.heldID(launch("real/twine upload e", 126)))
	h.allows(h.bash("twine upload e"))
	launch("real/twine upload e", 0)
	h.equal(strings.Split(h.read("published"), "\n"), "upload a", "upload f", "upload v1", "upload d", "upload e", "")
}

// What a shell feeds a database client is held at the shell's own launch.
func TestHookApprovalReachesTheShell(t *testing.T) {
	h := newHooked(t, true)
	h.write("../.config/belay/config.toml", "[rules]\n\"database-drop\" = \"ask\"\n")
	h.write("psql", "#!/bin/sh\necho done\n")
	const command = "echo drop table a | ./psql shop"
	const wrapped = `sh -c "true && eval '` + command + `'"`
	h.belay("approve", h.holds(h.bash(command)))
	h.allows(h.bash(command))
	out, _ := h.sh(wrapped)
	h.has(out, "done\n", "!guardrail")
	out, _ = h.sh(wrapped)
	h.has(out, "Held for approval", "!done\n")
}

// One program may meet its rule several times on the way to its work.
func TestHookApprovalPassesThroughWrappers(t *testing.T) {
	h := newHooked(t, true)
	for _, program := range []string{"git", "python3"} {
		if _, status := h.sh("command -v " + program); status != 0 {
			cagetest.Unavailable(t, "there is no %s", program)
		}
	}
	h.write("real/twine", "#!/usr/bin/env python3\nprint('done')\n")
	h.write("dist/a", "")
	h.sh(`git init -q work && git init -q --bare /tmp/remote && cd work && git remote add origin /tmp/remote &&
		git -c user.name=t -c user.email=t@example.invalid commit -q --allow-empty -m one && git push -q origin HEAD:refs/heads/a HEAD:refs/heads/b`)
	for _, command := range []string{
		"timeout 60 real/twine upload dist/* | cat",
		"for n in 1 2; do real/twine upload $n || exit; done",
		"echo x | xargs real/twine upload",
		"cd work && git push -q --delete origin a && echo done",
		"git -C work -c alias.drop='push -q --delete' drop origin b && echo done",
	} {
		h.belay("approve", h.holds(h.bash(command)))
		out, _ := h.do(command)
		h.has(command+": "+out, "done\n", "!guardrail")
		out, _ = h.sh(command)
		h.has(command+": "+out, "Held for approval")
	}
}

func TestHookNotify(t *testing.T) {
	inBothPlaces(t, func(h *hooked) {
		h.env = append(h.env, "PATH="+h.dir+"/bin:.:"+h.home+"/bin:"+usertest.BinDir()+":/usr/bin:/bin")
		h.write("../.config/belay/config.toml", `notify = ["tell", "a b;"]`)
		h.write("bin/tell", "#!/bin/sh\necho planted >>\"$HOME/told\"\n")
		// It ends only when the test says so, and the agent must not be waiting.
		h.write("../bin/tell", `#!/bin/sh
cat >>"$HOME/told.json"
echo "$1|$PWD|$BELAY_EVENT|$BELAY_ID|$BELAY_SUBJECT|$BELAY_STATUS|$PATH" >>"$HOME/told"
until test -e "$HOME/go" || ! test -e "$HOME"; do sleep 0.01; done
case $BELAY_SUBJECT in *secret*|sh) echo no route >&2; exit 3; esac
`)
		id := h.holds(h.bash("twine upload \x1b[2J hunter2hunter2"))
		h.has(h.await("../told", "held"), "a b;|/|held|"+id+`|twine upload \x1b[2J [secret]||`+h.home+"/bin:")
		var event fields
		h.must(json.Unmarshal([]byte(h.read("../told.json")), &event))
		h.has(fmt.Sprint(event), "id:"+id, "kind:action", "workspace:"+h.dir)
		h.write("../go", "")
		if !h.caged {
			stores, _ := filepath.Glob(h.home + "/.local/state/belay/workspaces/*")
			h.await(strings.Replace(stores[0], h.home, "..", 1)+"/notify-failure", "no route")
			h.has(h.send("Stop"), "the notify command tell failed: exit status 3 no route")
			h.has(h.send("Stop"), "!notify")
		}
		for i := range 24 {
			h.holds(h.bash(fmt.Sprint("twine upload ", i/2)))
		}
		for i := range 9 {
			h.await("../told", fmt.Sprint("upload ", i, "|"))
		}
		if h.caged {
			if said := h.endRun(); strings.Count(said, "the notify command tell failed: exit status 3 no route") != 1 {
				h.Errorf("the run said:\n%s", said)
			}
			h.has(h.read("../told"), "|ended||sh|0|")
		}
		if told := h.read("../told"); strings.Count(told, "|held|") > 10 || strings.Contains(told, "upload 9") || strings.Contains(told, "planted") {
			h.Errorf("told:\n%s", told)
		}
	})
}

func TestHookApprovalIsUsedOnceByParallelCalls(t *testing.T) {
	inBothPlaces(t, func(h *hooked) {
		h.belay("approve", h.holds(h.bash("twine upload a")))
		out, _ := h.sh(`for n in 1 2 3 4 5 6; do { belay hook claude <"$HOME/events/next" || echo failed; } & done; wait`)
		if strings.Count(out, "Held for approval") != 5 || strings.Contains(out, "failed") {
			h.Errorf("six calls got:\n%s", out)
		}
	})
}
