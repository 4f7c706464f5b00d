package agent

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

func recorded(t testing.TB) map[string][]byte {
	files, _ := filepath.Glob("../../cmd/belay/testdata/claude/*.json")
	all := map[string][]byte{}
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		all[strings.TrimSuffix(filepath.Base(file), ".json")] = data
	}
	return all
}

func outline(c Call) string {
	text := fmt.Sprintf("%s:%s %s %s%s", c.Server, c.Tool, c.Capability, c.Command, strings.Join(c.Paths, ","))
	for i, set := range []bool{c.Lists, c.Inert, c.Background} {
		if set {
			text += " " + []string{"lists", "inert", "background"}[i]
		}
	}
	return strings.Join(strings.Fields(text), " ")
}

func TestRecordedEvents(t *testing.T) {
	const (
		bash  = "filesystem:shell shell echo hi > b.txt; echo H_CTX H_SLOW"
		sub   = "filesystem:shell shell touch from_sub"
		edit  = "filesystem:text_editor filesystem-write /home/user/project/a.txt"
		write = "filesystem:text_editor filesystem-write /home/user/project/c.txt"
		read  = "filesystem:view filesystem-read /home/user/project/a.txt inert"
	)
	type want struct {
		kind       Kind
		call, text string
	}
	wants := map[string]want{
		"PostToolBatch":               {AfterBatch, ":", ""},
		"PostToolUse.Agent":           {AfterTool, ":Agent inert", "done"},
		"PostToolUse.Bash":            {AfterTool, bash, "H_CTX H_SLOW"},
		"PostToolUse.Bash.subagent":   {AfterTool, sub, ""},
		"PostToolUse.Edit":            {AfterTool, edit, "{"},
		"PostToolUse.Read":            {AfterTool, read, "hello\n"},
		"PostToolUse.Write":           {AfterTool, write, "{"},
		"PostToolUse.mcp__demo__echo": {AfterTool, "demo:echo", "echoed"},
		"PostToolUseFailure.Bash":     {AfterTool, "filesystem:shell shell ls nope", "Exit code 2\nls: cannot access 'nope': No such file or directory"},
		"PreToolUse.Agent":            {BeforeTool, ":Agent inert", ""},
		"PreToolUse.Bash":             {BeforeTool, bash, ""},
		"PreToolUse.Bash.subagent":    {BeforeTool, sub, ""},
		"PreToolUse.Edit":             {BeforeTool, edit, ""},
		"PreToolUse.Read":             {BeforeTool, read, ""},
		"PreToolUse.Write":            {BeforeTool, write, ""},
		"PreToolUse.mcp__demo__echo":  {BeforeTool, "demo:echo", ""},
		"SessionEnd":                  {SessionEnd, ":", ""},
		"SessionStart":                {SessionStart, ":", ""},
		"SessionStart.resume":         {SessionStart, ":", ""},
		"Stop":                        {TurnEnd, ":", "done"},
		"Stop.second":                 {TurnEnd, ":", "done"},
		"SubagentStart":               {SubagentStart, ":", ""},
		"SubagentStop":                {Other, ":", ""},
		"UserPromptSubmit":            {Prompt, ":", "PROMPT_one"},
	}
	events := recorded(t)
	if len(events) != len(wants) {
		t.Errorf("%d recorded events, and %d expected", len(events), len(wants))
	}
	for name, data := range events {
		e, err := parseClaude(data)
		if strings.HasPrefix(e.Text, "{") {
			e.Text = "{"
		}
		if got := (want{e.Kind, outline(e.Call), e.Text}); err != nil || got != wants[name] {
			t.Errorf("%s: got %+v, %v; want %+v", name, got, err, wants[name])
		}
		if e.Dir != "/home/user/project" || e.Failed != strings.Contains(name, "Failure") || e.Continued != (name == "Stop.second") ||
			(e.SubagentType == "general-purpose") != strings.Contains(strings.ToLower(name), "subagent") {
			t.Errorf("%s: %+v", name, e)
		}
		if e.Kind == AfterBatch && !reflect.DeepEqual(e.Ended, []string{"toolu_1_0"}) {
			t.Errorf("%s ends %q", name, e.Ended)
		}
	}
}

func before(tool, input string) []byte {
	return fmt.Appendf(nil, `{"hook_event_name":"PreToolUse","session_id":"s","cwd":"/p","tool_name":%q,"tool_input":%s}`, tool, input)
}

func TestTools(t *testing.T) {
	for _, c := range [][3]string{
		{"Bash", `{"command":"rm x","Command":"ls"}`, "filesystem:shell shell rm x"},
		{"Bash", `{"command":"ls","command":"rm x"}`, "filesystem:shell shell rm x"},
		{"Bash", `{"command":"make","run_in_background":true}`, "filesystem:shell shell make background"},
		{"Monitor", `{"command":"tail -f x"}`, "filesystem:shell shell tail -f x background"},
		{"Monitor", `{"ws":{}}`, ":Monitor inert"},
		{"Read", `{"file_path":"../.env"}`, "filesystem:view filesystem-read /.env inert"},
		{"Read", `{"file_path":"~/.ssh/id"}`, "filesystem:view filesystem-read ~/.ssh/id inert"},
		{"Grep", `{"pattern":"x"}`, "filesystem:view filesystem-read /p inert"},
		{"Grep", `{"pattern":"x","path":"src","glob":".env"}`, "filesystem:view filesystem-read /p/src,/p/src/.env inert"},
		{"Grep", `{"pattern":"x","output_mode":"count"}`, "filesystem:view filesystem-read /p lists inert"},
		{"Glob", `{"pattern":"*","path":"/etc"}`, "filesystem:view filesystem-read /etc lists inert"},
		{"NotebookEdit", `{"notebook_path":"/p/n"}`, "filesystem:text_editor filesystem-write /p/n"},
		{"MultiEdit", `{"file_path":"/p/n"}`, "filesystem:batch_edit filesystem-write /p/n"},
		{"Artifact", `{"file_path":"a","file_paths":["b"]}`, "filesystem:view filesystem-read /p/a,/p/b inert"},
		{"Artifact", `{"out_dir":"d"}`, "filesystem:text_editor filesystem-write /p/d"},
		{"Agent", `{"isolation":"worktree"}`, ":Agent"},
		{"WebFetch", `{"url":"x"}`, ":WebFetch inert"},
		{"ReadMcpResourceTool", `{"server":"db"}`, "db:ReadMcpResourceTool inert"},
		{"mcp__db__drop__all", `{}`, "db:drop__all"},
		{"mcp__a__b__c", `{},"mcp_server":{"name":"a__b"}`, "a__b:c"},
		{"mcp__a_b__c", `{},"mcp_server":{"name":"a.b"}`, "a.b:c"},
		{"FromTheFuture", `{}`, ":FromTheFuture"},
	} {
		if e, err := parseClaude(before(c[0], c[1])); err != nil || outline(e.Call) != c[2] {
			t.Errorf("%s %s: got %q, %v; want %q", c[0], c[1], outline(e.Call), err, c[2])
		}
	}
}

func TestBadEvents(t *testing.T) {
	for data, cause := range map[string]string{
		"":     "not a JSON object",
		"null": "not a JSON object",
		"{":    "not valid JSON",
		"{}{}": "not valid JSON",
		"{}":   "hook_event_name is missing",
		`{"hook_event_name":"Stop","session_id":"s","cwd":"p"}`: "not an absolute path",
		string(before("", `{}`)):                                "tool_name is missing",
		string(before("Bash", `"ls"`)):                          "tool_input is not a JSON object",
		string(before("Bash", `{"Command":"ls"}`)):              "command is missing",
		string(before("Bash", `{"command":["ls"]}`)):            "command is not a string",
		string(before("Write", `{"content":""}`)):               "file_path is missing",
		string(before("Read", `{"file_path":"a\u0000"}`)):       "NUL",
		string(before("mcp__x", `{}`)):                          "mcp__SERVER__TOOL",
	} {
		if _, err := parseClaude([]byte(data)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want %q", data, err, cause)
		}
	}
	if _, err := parseClaude(make([]byte, MaxEvent+1)); !errors.Is(err, ErrTooLarge) {
		t.Error(err)
	}
	many := strings.Repeat("0,", maxValues)
	if _, err := parseClaude(before("Tool", `{"a":[`+many+`0]}`)); !errors.Is(err, ErrTooLarge) {
		t.Error(err)
	}
	if _, err := parseClaude(before("Tool", `{"a":"\"`+many+`"}`)); err != nil {
		t.Error(err)
	}
	// Only a real Stop may soften a failure.
	if e, _ := parseClaude(before("Bash", `{"stop_hook_active":true},"stop_hook_active":true`)); e.Continued {
		t.Error("a tool call passed for a turn that was continued")
	}
	if e, err := parseClaude([]byte(`{"hook_event_name":"Stop","stop_hook_active":true}`)); err == nil || !e.Continued {
		t.Errorf("%+v, %v", e, err)
	}
}

func TestReplies(t *testing.T) {
	piped := func(text string) Reply { return Reply{Prompt: &text} }
	for _, c := range []struct {
		event string
		reply Reply
		want  string
	}{
		{"PreToolUse", Reply{}, ""},
		{"PreToolUse", Reply{Refusal: "no"}, `{"hookSpecificOutput":{"hookEventName":"PreToolUse","permissionDecision":"deny","permissionDecisionReason":"no"}}`},
		{"PreToolUse", Reply{Context: "c"}, `{"hookSpecificOutput":{"hookEventName":"PreToolUse","additionalContext":"c"}}`},
		{"SessionStart", Reply{Context: "c", Notice: "n"}, `{"systemMessage":"n","hookSpecificOutput":{"hookEventName":"SessionStart","additionalContext":"c"}}`},
		{"Stop", Reply{Refusal: "no"}, `{"decision":"block","reason":"no"}`},
		{"Stop", Reply{Context: "c"}, ""},
		{"UserPromptSubmit", piped("my key is 123\n"), ""},
		{"UserPromptSubmit", piped("Be brief. my key is 123"), `{"hookSpecificOutput":{"hookEventName":"UserPromptSubmit","additionalContext":"The project's pipe has extended`},
		{"UserPromptSubmit", piped("my key is ***"), `{"decision":"block","reason":"[guardrail] The project's pipe changed`},
		{"UserPromptSubmit", piped(""), `{"decision":"block"`},
	} {
		got := string(formatClaude(Event{Name: c.event, Kind: claudeKind(c.event), Text: "my key is 123"}, c.reply))
		if !strings.HasPrefix(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%s %+v:\n got %s\nwant %s", c.event, c.reply, got, c.want)
		}
	}
}

func FuzzClaude(f *testing.F) {
	for _, data := range recorded(f) {
		var compact bytes.Buffer
		_ = json.Compact(&compact, data)
		f.Add(compact.Bytes())
	}
	f.Add(before("Grep", `{"path":"~/a","glob":"../.."}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		e, err := parseClaude(data)
		if err != nil {
			return
		}
		var plain struct {
			Input map[string]any `json:"tool_input"`
		}
		if bytes.Count(bytes.ToLower(data), []byte("tool_input")) == 1 && json.Unmarshal(data, &plain) == nil && e.Call.Capability == Shell {
			if command, _ := plain.Input["command"].(string); command != e.Call.Command {
				t.Errorf("judging %q, while the agent runs %q", e.Call.Command, command)
			}
		}
		for _, p := range append(e.Call.Paths, e.Dir) {
			if !path.IsAbs(p) && !strings.HasPrefix(p, "~") {
				t.Errorf("%q is relative", p)
			}
		}
		if out := formatClaude(e, Reply{}); out != nil {
			t.Errorf("allowing prints %s", out)
		}
		out := formatClaude(e, Reply{Refusal: "no" + e.Text})
		if !json.Valid(out) || e.Kind == BeforeTool && !bytes.Contains(out, []byte(`"permissionDecision":"deny"`)) {
			t.Errorf("refusing prints %s", out)
		}
	})
}
