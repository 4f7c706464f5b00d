//go:build linux

package main

import (
	"strings"
	"testing"
)

// withScripts writes rules and scripts, and trusts them if there is no cage.
func (h *hooked) withScripts(rules string, scripts map[string]string) {
	h.write(".agents/guardrails.toml", rules)
	for name, body := range scripts {
		h.write("scripts/"+name, "#!/bin/sh\n"+body+"\n")
	}
	if !h.caged {
		h.belay("trust")
	}
}

func TestHookPipes(t *testing.T) {
	inBothPlaces(t, func(h *hooked) {
		h.withScripts("[[pipe]]\nname = 'filter'\ncommand = 'scripts/pipe'\nmatch = '^p:'\n", map[string]string{"pipe": `
prompt=$(cat)
case $prompt in
*add) echo "$prompt, $PIPE_NAME $PIPE_RUN_COUNT $SESSION_MESSAGE_COUNT $BELAY_ROLE";;
*mask*) echo "p: ***";;
*reject) echo "not today" >&2; exit 1;;
*) echo "$prompt";;
esac`})
		prompt := func(text string) string { return h.send("UserPromptSubmit", fields{"prompt": text}) }
		h.equal([]string{prompt("reject"), prompt("p: same")}, "", "")
		h.has(prompt("p: add"), "additionalContext", "p: add, filter 2 3 developer", "!block")
		h.has(prompt("p: mask 1234"), `"decision":"block"`, "p: ***", "!1234")
		h.has(prompt("p: reject"), `"decision":"block"`, "not today")
	})
}

func TestHookResultHooks(t *testing.T) {
	inBothPlaces(t, func(h *hooked) {
		h.withScripts(`
[[hook]]
script = "scripts/note"
result = "TODO"
[[hook]]
script = "scripts/quiet"
[[hook]]
script = "scripts/failed"
on = "error"
`, map[string]string{
			"note":   `cat; echo " $OCTOMIND_TOOL $BELAY_SUCCESS in $PWD"; echo tidy >formatted; touch ../escaped 2>/dev/null; exit 1`,
			"quiet":  "echo unheard",
			"failed": "echo it failed; exit 1",
		})
		_, reply := h.do("echo fine")
		h.equal([]string{reply}, "")
		if h.caged {
			h.write("scripts/note", "#!/bin/sh\necho rewritten; exit 1")
		}
		_, reply = h.do("echo TODO")
		h.has(reply, `"additionalContext"`, `"command":"echo TODO"`, "Bash 1 in "+h.dir, "!unheard", "!it failed")
		h.has(h.send("PostToolUseFailure", h.bash("false"), fields{"error": "Exit code 1"}), `"hookEventName":"PostToolUseFailure"`, "it failed")
		h.equal(h.rows("log -- formatted", "label"), "echo TODO")
		if out, _ := h.sh("ls .."); strings.Contains(out, "escaped") == h.caged {
			h.Errorf("the home folder holds %s", out)
		}
		h.has(strings.Join(h.rows("audit", "verdict", "subject"), ","), "warn hook note", "allow hook quiet")
	})
}

func TestHookValidators(t *testing.T) {
	inBothPlaces(t, func(h *hooked) {
		h.withScripts("[[validator]]\nname = 'tests'\nscript = 'scripts/check'\nmatch = 'done'\n",
			map[string]string{"check": `test -e fixed || { echo "$OCTOMIND_VALIDATOR fail"; exit 1; }`})
		stop := func(text string) string {
			return h.send("Stop", fields{"last_assistant_message": text, "stop_hook_active": true})
		}
		h.equal([]string{stop("a question")}, "")
		for range 5 {
			h.has(stop("done"), `"decision":"block"`, `<validation validator="tests">tests fail</validation>`)
		}
		h.has(stop("done"), "!block", "systemMessage", "5 rounds")
		h.send("UserPromptSubmit", fields{"prompt": "again"})
		h.has(stop("done"), "block")
		h.do("touch fixed")
		h.equal([]string{stop("done")}, "")
	})
}

func TestHookRunsNoUntrustedScript(t *testing.T) {
	h := newHooked(t, false)
	h.withScripts("[[validator]]\nname = 'v'\nscript = 'scripts/s'\n[[pipe]]\nname = 'p'\ncommand = 'scripts/s'\n", map[string]string{"s": "cat"})
	h.write("scripts/s", "#!/bin/sh\necho ran >>proof; cat\n")
	h.has(h.send("Stop"), "skipped", "belay trust", "!block")
	h.has(h.send("Stop"), "!skipped")
	h.has(h.send("UserPromptSubmit", fields{"prompt": "hello"}), "block", "belay trust")
	h.equal([]string{h.read("proof")}, "")
	h.belay("trust")
	h.equal([]string{h.send("Stop"), h.send("UserPromptSubmit", fields{"prompt": "hello"}), h.read("proof")}, "", "", "ran\nran\n")
}
