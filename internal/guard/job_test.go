package guard_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/belay-sh/belay/internal/guard"
)

func hasEnv(t *testing.T, j guard.Job, variables ...string) {
	t.Helper()
	for _, v := range variables {
		if !slices.Contains(j.Env, v) {
			t.Errorf("%s is not in %v", v, j.Env)
		}
	}
}

func names(jobs []guard.Job) string {
	var all []string
	for _, j := range jobs {
		all = append(all, j.Name)
	}
	return strings.Join(all, " ")
}

func TestPipes(t *testing.T) {
	f := load(t, `pipe = [
		{name = "hello", command = "s", when = "first"},
		{name = "fix", command = "./s", match = '(?i)^fix'},
		{name = "bug", command = "s", match = "bug"},
		{name = "other", command = "s", roles = ["analyst"]},
	]`, "")
	pipe := func(prompt, want string) guard.Job {
		t.Helper()
		f.reopen()
		j, err := f.Pipe(prompt, f.conv)
		must(t, err)
		if j == nil {
			j = &guard.Job{}
		}
		same(t, prompt, j.Name, want)
		return *j
	}
	j := pipe("hi\n", "hello")
	same(t, "stdin", string(j.Stdin), "hi\n")
	same(t, "content", string(j.Content), "#!/bin/sh\n")
	same(t, "needs a cage", j.NeedsCage, true)
	pipe("hi", "")
	pipe("Fix it", "fix")
	hasEnv(t, pipe("fix more", "fix"), "PIPE_NAME=fix", "PIPE_RUN_COUNT=2", "SESSION_MESSAGE_COUNT=4", "OCTOMIND_ROLE=developer",
		"BELAY_ROLE=developer", "OCTOMIND_WORKDIR="+f.workspace, "BELAY_SCRIPT_DIR="+f.workspace)
	if j, err := f.Pipe("fix the bug", f.conv); j != nil || !strings.Contains(fmt.Sprint(err), "two pipes, fix (") {
		t.Errorf("got %v and %v", j, err)
	}
}

func TestHooks(t *testing.T) {
	f := load(t, `hook = [
		{script = "s", match = 'shell(command=^cargo)', result = 'error\['},
		{script = "s", on = "error"},
		{script = "s", on = "success", match = "filesystem-read"},
	]`, "")
	lines := func(jobs []guard.Job) (all string) {
		for _, j := range jobs {
			all += j.Source[len(j.Source)-1:]
		}
		return all
	}
	c := sh("cd a && cargo build")
	c.ID = "call-1"
	jobs := f.Hooks(c, "error[E1]", false)
	same(t, "both", lines(jobs), "23")
	same(t, "stdin", string(jobs[0].Stdin), `{"capability":"shell","params":{"command":"cd a && cargo build"},"result":"error[E1]","success":false,"tool":"shell","tool_id":"call-1"}`)
	hasEnv(t, jobs[0], "OCTOMIND_CAPABILITY=shell", "OCTOMIND_TOOL=shell", "BELAY_SUCCESS=0")
	same(t, "no error", lines(f.Hooks(c, "fine", true)), "")
	same(t, "another command", lines(f.Hooks(sh("make"), "error[", true)), "")
	same(t, "a reader", lines(f.Hooks(sh("cat a"), "", true)), "4")
	hasEnv(t, f.Hooks(read("a"), "", true)[0], "OCTOMIND_SUCCESS=1", "OCTOMIND_TOOL=Read")
}

const validators = `validator = [
	{name = "tests", script = "s", when = ["+filesystem-write", "-shell(command=^go test)"]},
	{name = "done", script = "s", match = '(?i)\bdone\b'},
	{name = "other", script = "s", roles = ["analyst"]},
]`

func TestValidatorsSeeOnlyTheCallsSinceTheyLastStarted(t *testing.T) {
	f := load(t, validators, "")
	same(t, "nothing yet", names(f.Validators("hello", f.conv)), "")
	f.commands("allow", "ls")
	f.call(edit("a.go", "text"), "allow")
	jobs := f.Validators("Done.", f.conv)
	same(t, "both", names(jobs), "tests done")
	const write = `{"capability":"filesystem-write","params":{"content":"text","paths":["a.go"]}}`
	same(t, "stdin", string(jobs[0].Stdin), `{"assistant_text":"Done.","role":"developer","triggered_by":[`+write+`],"validator":"tests"}`)
	same(t, "with no +", strings.Contains(string(jobs[1].Stdin), `[{"capability":"shell","params":{"command":"ls"}},`+write+`]`), true)
	hasEnv(t, jobs[0], "OCTOMIND_VALIDATOR=tests", "BELAY_ROLE=developer")
	f.reopen()
	same(t, "no new edit", names(f.Validators("", f.conv)), "")
	f.call(edit("b.go", ""), "allow")
	f.commands("allow", "go test")
	same(t, "tested", names(f.Validators("", f.conv)), "")
}

func TestAValidatorCannotLoopForEver(t *testing.T) {
	f := load(t, validators, "")
	for range guard.MaxRounds {
		same(t, "due", names(f.Validators("done", f.conv)), "done")
		same(t, "gave up", len(f.conv.GaveUp()), 0)
		_, err := f.Pipe(`<validation validator="done">no</validation>`, f.conv)
		must(t, err)
		f.reopen()
	}
	same(t, "past the limit", names(f.Validators("done", f.conv)), "")
	same(t, "gave up", fmt.Sprint(f.conv.GaveUp()), "[done]")
	_, err := f.Pipe("next task", f.conv)
	must(t, err)
	same(t, "after a prompt", names(f.Validators("done", f.conv)), "done")
}

func TestText(t *testing.T) {
	for _, c := range []struct {
		kind         string
		status       int
		stdout, want string
	}{
		{"pipe", 0, " new\n", " new\n"},
		{"pipe", 3, "new", "error: the pipe n rejected the prompt (exit status 3): why"},
		{"pipe", -1, "new", "error: the pipe n did not finish: why"},
		{"hook", 0, "text", ""},
		{"hook", 1, " \n", ""},
		{"hook", 1, "text\n", "text"},
		{"hook", -1, "text", "error: the hook n did not finish: why"},
		{"validator", 0, "text", ""},
		{"validator", 2, "text\n", `<validation validator="n">text</validation>`},
	} {
		got, err := guard.Job{Kind: c.kind, Name: "n"}.Text(c.status, []byte(c.stdout), []byte("why\n"))
		if err != nil {
			got += "error: " + err.Error()
		}
		same(t, fmt.Sprint(c), got, c.want)
	}
	long, _ := guard.Job{Kind: "hook"}.Text(1, []byte("first"+strings.Repeat("é", 1<<20)+"last"), nil)
	if len(long) > 33<<10 || !strings.HasPrefix(long, "first") || !strings.HasSuffix(long, "last") {
		t.Errorf("long output gave %d bytes", len(long))
	}
}

func TestASavedConversationHoldsNoSecrets(t *testing.T) {
	f := load(t, validators+"\n"+rule("shell(never)", "m", `when = ["+shell(hunter2)"]`), "")
	f.call(edit("a.go", "hunter2"), "allow")
	f.call(mcp("vault", "put", map[string]any{"command": "hunter2", "paths": []any{"hunter2"}}), "allow")
	f.commands("allow", "X=hunter2 make", "mysql -phunter2", "tool --password hunter2", "curl -H 'A: hunter2' x", "git clone https://me:hunter2@example.com/x",
		"cat >a <<E\nhunter2\nE", "tool ghp_hunter2aB3dE5fG7hI9jK1lM3n", "go vet ./...")
	if saved := f.reopen(); strings.Contains(saved, "hunter2") {
		t.Errorf("saved %s", saved)
	}
	stdin := string(f.Validators("done", f.conv)[1].Stdin)
	for _, want := range []string{`{"paths":["a.go"]}`, `{"command":"go vet ./..."}`, `{"command":"git clone …"}`} {
		same(t, want+" in "+stdin, strings.Contains(stdin, want), true)
	}
}

func TestAConversationStaysSmallAndForgetsNoMatch(t *testing.T) {
	f := load(t, validators, "")
	f.call(edit("early.go", ""), "allow")
	var group sync.WaitGroup
	for worker := range 2 {
		group.Go(func() {
			for i := range 3000 {
				f.Allowed(mcp(fmt.Sprint("server", worker, "-", i), "get", nil), f.conv)
			}
		})
	}
	group.Wait()
	if saved := f.reopen(); len(saved) > 128<<10 {
		t.Errorf("saved %d bytes", len(saved))
	}
	jobs := f.Validators("", f.conv)
	if names(jobs) != "tests" || !strings.Contains(string(jobs[0].Stdin), "early.go") {
		t.Errorf("got %s", names(jobs))
	}
}

func TestAConversationOutlivesItsRules(t *testing.T) {
	before := load(t, rule("shell(^x)", "x", `when = ["+shell(one)", "+shell(two)"]`), "")
	before.commands("allow", "echo two")
	before.call(read("a"), "allow")
	before.reopen()
	f := load(t, rule("shell(command=^a)", "a", `when = ["+shell(two)", "-shell(three)", "+filesystem-read"]`)+
		rule("shell(command=^b)", "b", `when = ["+shell(one)"]`), "")
	f.conv = before.conv
	f.commands("deny a", "a")
	f.commands("allow", "b")
}

func FuzzSavedConversation(f *testing.F) {
	g := load(f, validators, "")
	g.Allowed(edit("a", ""), g.conv)
	g.Validators("done", g.conv)
	f.Add(g.reopen())
	f.Add(`{"calls":-1,"cursors":{"tests":9},"notes":[{}]}`)
	f.Fuzz(func(t *testing.T, saved string) {
		conv := new(guard.Conversation)
		if conv.UnmarshalJSON([]byte(saved)) != nil {
			return
		}
		_, err := g.Pipe("hello", conv)
		must(t, err)
		g.Allowed(edit("a", ""), conv)
		same(t, "due", strings.HasSuffix(names(g.Validators("done", conv)), "done"), true)
	})
}
