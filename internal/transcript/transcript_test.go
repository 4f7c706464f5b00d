package transcript

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

const session, child = "01a2ad2c-979d-7882-acae-68f0f7d8aaf6", "01a2ad2c-0000-7882-acae-68f0f7d8aaf7"

// The samples have the shape of real transcripts. What the model sees is marked with @,
// and a line that ends in #NAME is the last that a hook could have found written.
var samples = map[string]string{
	"claude": `{"type":"queue-operation","operation":"enqueue","sessionId":"ID","content":"first"}
{"parentUuid":null,"type":"user","message":{"role":"user","content":"@first"},"uuid":"1","cwd":"/p","sessionId":"ID"}
{"type":"call-started","sessionId":"ID","toolUseId":"a","input":"@early"}
{"parentUuid":"1","type":"assistant","message":{"id":"m1","content":[{"type":"tool_use","id":"a","input":"@a"}]},"uuid":"2","sessionId":"ID"}
{"type":"last-prompt","leafUuid":"2","sessionId":"ID"}
{"parentUuid":"2","type":"user","message":{"content":[{"type":"tool_result","tool_use_id":"a","content":"@A"}]},"uuid":"3","sessionId":"ID"}
{"parentUuid":"3","type":"assistant","message":{"id":"m2","content":[{"type":"thinking","thinking":"@think"}]},"uuid":"4","sessionId":"ID"}
{"parentUuid":"4","type":"assistant","message":{"id":"m2","content":[{"type":"tool_use","id":"b","input":"@b"}]},"uuid":"5","sessionId":"ID"}
{"parentUuid":"5","type":"user","message":{"content":[{"type":"tool_result","tool_use_id":"b","content":"@B"}]},"uuid":"6","sessionId":"ID"}
{"parentUuid":"6","type":"assistant","message":{"id":"m2","content":[{"type":"tool_use","id":"c","input":"@c"}]},"uuid":"7","sessionId":"ID"}
{"parentUuid":"7","type":"user","message":{"content":[{"type":"tool_result","tool_use_id":"c","content":"@C"}]},"uuid":"8","sessionId":"ID"}
{"parentUuid":"8","type":"assistant","message":{"id":"m3","content":[{"type":"te
{"parentUuid":null,"type":"system","subtype":"compact_boundary","uuid":"9","sessionId":"ID"}
{"parentUuid":"9","type":"user","message":{"content":"@summary"},"uuid":"10","sessionId":"ID"}
{"parentUuid":"10","type":"assistant","message":{"id":"m4","content":[{"type":"tool_use","id":"d","name":"Agent","input":"@d"}]},"uuid":"11","sessionId":"ID"} #d
{"parentUuid":"11","type":"user","message":{"content":[{"type":"tool_result","tool_use_id":"d"`,
	"codex": `{"ordinal":0,"type":"session_meta","payload":{"id":"ID","cwd":"/p","source":"exec"}}
{"ordinal":1,"type":"response_item","payload":{"type":"message","role":"user","content":"@first"}}
{"ordinal":2,"type":"response_item","payload":{"type":"function_call","call_id":"a","arguments":"@a"}}
{"ordinal":3,"type":"response_item","payload":{"type":"function_call_output","call_id":"a","output":"@A"}}
{"ordinal":4,"type":"event_msg","payload":{"type":"item_completed","thread_id":"ID","item":{"type":"Reasoning","text":"@shown"}}}
{"ordinal":5,"type":"response_item","payload":{"type":"reasoning","summary":"@think"}}
{"ordinal":6,"type":"response_item","payload":{"type":"function_call","call_id":"b","arguments":"@b"}}
{"ordinal":7,"type":"response_item","payload":{"type":"message","role":"developer","content":"@context"}}
{"ordinal":8,"type":"response_item","payload":{"type":"function_call","call_id":"c","arguments":"@c"}}
{"ordinal":9,"type":"response_item","payload":{"type":"function_call_output","call_id":"b","output":"@B"}}
{"ordinal":10,"type":"response_item","payload":{"type":"function_call_output","call_id":"c","output":"@C"}}
{"ordinal":11,"type":"compacted","payload":{"message":"@summary"}} #early
{"ordinal":12,"type":"response_item","payload":{"type":"custom_tool_call","call_id":"d","name":"exec","input":"@d"}}
{"ordinal":13,"type":"token_usage_record","payload":{"thread_id":"ID"}} #d
{"ordinal":14,"type":"response_item","payload":{"type":"custom_tool_call_output","call_id":"d","output":"@D CHILD"}}
{"ordinal":15,"type":"response_item","payload":{"type":"message","role":"assistant","content":"@bye"}} #end
`,
	"gemini": `{"sessionId":"ID","kind":"main"}
{"id":"1","type":"user","content":[{"text":"@first"}]}
{"id":"2","type":"gemini","content":""}
{"id":"2","type":"gemini","content":"","toolCalls":[{"id":"a","args":"@a"}]} #a
{"id":"3","type":"user","content":[{"functionResponse":{"id":"a","response":"@A"}}]}
{"id":"4","type":"gemini","content":"@think"}
{"$set":{"lastUpdated":"2026-01-01T00:00:00.000Z"}}
{"id":"4","type":"gemini","content":"","toolCalls":[{"id":"b","args":"@b"},{"id":"c"}]} #c
{"$set":{"sessionId":"ID"}}
{"id":"5","type":"user","content":[{"text":"@resumed"}]} #early
{"id":"6","type":"gemini","content":"","toolCalls":[{"id":"d","args":"@d"}]} #d
{"id":"7","type":"user","content":[{"functionResponse":{"id":"d","response":"@D"}}]} #end
`,
}

func sample(agent string) (content string, lengths map[string]int64) {
	lengths = map[string]int64{}
	for text := range strings.Lines(strings.NewReplacer(`"ID"`, `"`+session+`"`, "CHILD", child).Replace(samples[agent])) {
		text, mark, marked := strings.Cut(text, " #")
		if content += text; marked {
			content += "\n"
			lengths[strings.TrimSpace(mark)] = int64(len(content))
		}
	}
	return content, lengths
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, content string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, []byte(content), 0o644))
}

func TestCuts(t *testing.T) {
	for _, c := range []struct{ agent, call, subagent, at, file, want string }{
		{agent: "claude", call: "a", want: "first"},
		{agent: "claude", call: "b", want: "first a A"},
		{agent: "claude", call: "c", want: "first a A"},
		{agent: "claude", call: "x", subagent: "outer", want: "first a A think b B c C summary"},
		{agent: "claude", call: "y", subagent: "inner", want: "first a A think b B c C summary"},
		{agent: "claude", call: "z", subagent: "unfiled", at: "d", want: "first a A think b B c C summary"},
		{agent: "claude", call: "y", subagent: "../outer", want: "error: no call in the transcript started it"},
		{agent: "claude", call: "unknown", at: "d", want: "error: does not hold the call"},
		{agent: "codex", call: "a", want: "first"},
		{agent: "codex", call: "c", want: "first a A"},
		{agent: "codex", call: "exec-1", at: "d", want: "first a A shown think b context c B C summary"},
		{agent: "codex", call: "exec-1", at: "early", want: "first a A shown think b context c B C summary"},
		{agent: "codex", call: "exec-1", at: "end", want: "error: does not hold the call"},
		{agent: "codex", call: "x", file: "next/rollout-" + child + ".jsonl", want: "first a A shown think b context c B C summary"},
		{agent: "gemini", call: "shell", at: "a", want: "first"},
		{agent: "gemini", call: "shell", at: "c", want: "first a A"},
		{agent: "gemini", call: "shell", at: "d", want: "first a A think b resumed"},
		{agent: "gemini", call: "shell", want: "error: does not hold the call"},
	} {
		t.Run(strings.Join([]string{c.agent, c.call, c.at}, " "), func(t *testing.T) {
			folder := t.TempDir()
			path := folder + "/day/rollout-" + session + ".jsonl"
			content, lengths := sample(c.agent)
			write(t, path, content)
			subagents := strings.TrimSuffix(path, ".jsonl") + "/subagents/agent-"
			write(t, subagents+"outer.meta.json", `{"toolUseId":"d"}`)
			write(t, subagents+"outer.jsonl", `{"type":"assistant","sessionId":"`+session+`","message":{"content":[{"type":"tool_use","id":"x"}]}}`+"\n")
			write(t, subagents+"inner.meta.json", `{"toolUseId":"x"}`)
			write(t, folder+"/next/rollout-"+child+".jsonl",
				`{"type":"session_meta","payload":{"id":"`+child+`","source":{"subagent":{"thread_spawn":{"parent_thread_id":"`+session+`"}}}}}`+"\n")
			opened := path
			if c.file != "" {
				opened = folder + "/" + c.file
			}
			original, err := Open(c.agent, folder, opened)
			must(t, err)
			cut, err := original.Before(Call{c.call, c.subagent, lengths[c.at]})
			if want, ok := strings.CutPrefix(c.want, "error: "); ok && err != nil && strings.Contains(err.Error(), want) {
				return
			}
			must(t, err)
			fork := cut.Fork("@note \"\n", time.Now())
			must(t, fork.Write())
			if _, err := os.Lstat(fork.Path); err == nil {
				t.Error("the fork shows before it is published")
			}
			must(t, Publish(folder, fork.Path))
			must(t, Publish(folder, fork.Path))
			data, err := os.ReadFile(fork.Path)
			must(t, err)
			seen := strings.Join(regexp.MustCompile(`@\w+`).FindAllString(string(data), -1), " ")
			if got := strings.ReplaceAll(seen, "@", ""); got != c.want+" note" {
				t.Errorf("got %q, want %q and the note", got, c.want)
			}
			again, err := Open(c.agent, folder, fork.Path)
			must(t, err)
			if again.session != fork.Session || bytes.Contains(data, []byte(session)) || filepath.Dir(fork.Path) != filepath.Dir(path) {
				t.Errorf("%s is not the session %s beside the original:\n%s", fork.Path, fork.Session, data)
			}
			if now, _ := os.ReadFile(path); string(now) != content {
				t.Error("the original has changed")
			}
		})
	}
}

func TestOnlyFilesBeneathTheFolderAreOpened(t *testing.T) {
	top := t.TempDir()
	folder := top + "/agent"
	content, _ := sample("gemini")
	write(t, top+"/agent-other/t.jsonl", content)
	write(t, folder+"/p/t.jsonl", content)
	write(t, folder+"/p/text", "not a transcript\n")
	must(t, os.Symlink(top+"/agent-other", folder+"/out"))
	must(t, os.Symlink("t.jsonl", folder+"/p/link.jsonl"))
	must(t, os.Symlink("agent", top+"/users-link"))
	must(t, syscall.Mkfifo(folder+"/p/fifo", 0o600))
	write(t, folder+"/p/huge", "")
	must(t, os.Truncate(folder+"/p/huge", maxSize+1))
	for path, want := range map[string]string{
		top + "/agent-other/t.jsonl": "it is not in", folder + "/../agent-other/t.jsonl": "it is not in", "p/t.jsonl": "it is not in", "": "it is not in",
		folder + "/out/t.jsonl": "symlink", folder + "/p/link.jsonl": "symlink", folder + "/p/fifo": "not a file", folder + "/p": "not a file",
		folder + "/p/huge": "larger than", folder + "/p/text": "not a transcript", folder + "/p/gone": "no such file",
	} {
		if _, err := Open("gemini", folder, path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
		if n := Length(folder, path); n != 0 && want != "larger than" && want != "not a transcript" {
			t.Errorf("%s was measured: %d", path, n)
		}
	}
	for _, path := range []string{folder + "/p/t.jsonl", top + "/users-link/p/t.jsonl"} {
		if _, err := Open("gemini", top+"/users-link", path); err != nil || Length(top+"/users-link", path) != int64(len(content)) {
			t.Errorf("%s: %v", path, err)
		}
	}
	if err := Publish(folder, folder+"/p/never-written.jsonl"); !errors.Is(err, fs.ErrNotExist) {
		t.Error(err)
	}
}

// Whatever a file holds, a fork of it is whole lines of JSON under a plain name, and
// parts no call from its result.
func fuzzCuts(f *testing.F, agent string) {
	content, lengths := sample(agent)
	f.Add([]byte(content), "c", lengths["c"])
	f.Add([]byte(content), "", lengths["d"])
	f.Fuzz(func(t *testing.T, data []byte, id string, length int64) {
		format, _ := formatOf(agent)
		original := format.parse(data)
		at := original.find(Call{ID: id, Length: length})
		if original.Path = "/folder/file"; at < 0 || !isUUID(original.session) {
			return
		}
		cut := Cut{original, original.settle(at)}
		if cut.line > at {
			t.Fatalf("the cut at %d keeps the call at %d", cut.line, at)
		}
		open := map[string]int{}
		for i, l := range original.lines {
			for _, id := range l.calls {
				open[id] = i
			}
			for _, id := range l.results {
				if call, ok := open[id]; ok && call < cut.line && i >= cut.line {
					t.Fatalf("the cut at %d parts %d from %d", cut.line, call, i)
				}
				delete(open, id)
			}
		}
		fork := cut.Fork(id, time.Now())
		if filepath.Dir(fork.Path) != "/folder" || slices.ContainsFunc(slices.Collect(bytes.Lines(fork.content)), func(l []byte) bool { return !json.Valid(l) }) {
			t.Fatalf("%s: %q", fork.Path, fork.content)
		}
	})
}

func FuzzClaude(f *testing.F) { fuzzCuts(f, "claude") }
func FuzzCodex(f *testing.F)  { fuzzCuts(f, "codex") }
func FuzzGemini(f *testing.F) { fuzzCuts(f, "gemini") }
