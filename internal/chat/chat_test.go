package chat

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// A shape writes messages. Each call's id is c<N> and each result's r<N>'s content,
// so that the checks below can read a history without the package's parser.
type shape struct {
	text    func(string) string
	call    func(id int) string
	calls   func(list []string) []string
	result  func(id int) string
	results func(list []string) []string
	// callMark and resultMark find ids; noteMark is part of a note.
	callMark, resultMark, noteMark string
}

func same(list []string) []string { return list }

func joined(format string) func([]string) []string {
	return func(list []string) []string { return []string{fmt.Sprintf(format, strings.Join(list, ","))} }
}

func of[T any](format string) func(T) string {
	return func(value T) string { return fmt.Sprintf(format, value) }
}

func langChain(wrap func(kind, class, body string) string, note string) shape {
	return shape{
		text:   of[string](wrap("human", "HumanMessage", `{"type":"human","content":%q}`)),
		call:   of[int](`{"id":"c%d","name":"t","args":{}}`),
		calls:  joined(wrap("ai", "AIMessage", `{"type":"ai","content":"","tool_calls":[%s],"invalid_tool_calls":[],"odd":1e400}`)),
		result: of[int](wrap("tool", "ToolMessage", `{"type":"tool","tool_call_id":"c%[1]d","content":"r%[1]d<"}`)), results: same,
		callMark: `\{"id":"c(\d+)"`, resultMark: `"tool_call_id":"c(\d+)"`, noteMark: note,
	}
}

func shapes() map[string]shape {
	plain := of[string](`{"role":"user","content":%q}`)
	return map[string]shape{
		"chat": {
			text: plain, call: of[int](`{"id":"c%d","type":"function","function":{"name":"t","arguments":"{}"}}`),
			calls:  joined(`{"role":"assistant", "content":null,"tool_calls":[%s],"odd":1e400}`),
			result: of[int](`{"role":"tool","tool_call_id":"c%[1]d","content":"r%[1]d<"}`), results: same,
			callMark: `\{"id":"c(\d+)"`, resultMark: `"tool_call_id":"c(\d+)"`, noteMark: `"role":"user"`,
		},
		"responses": {
			text: plain, call: of[int](`{"type":"function_call","call_id":"c%d","name":"t","odd":1e400}`),
			calls:  func(list []string) []string { return append([]string{`{"type":"reasoning","id":"rs"}`}, list...) },
			result: of[int](`{"call_id":"c%[1]d","output":"r%[1]d<","type":"function_call_output"}`), results: same,
			callMark: `"function_call","call_id":"c(\d+)"`, resultMark: `"c(\d+)","output"`, noteMark: `"role":"user"`,
		},
		"anthropic": {
			text: plain, call: of[int](`{"type":"tool_use","id":"c%d","name":"t","input":{}}`),
			calls:    joined(`{"role":"assistant","content":[{"type":"thinking","signature":"s"},%s],"odd":1e400}`),
			result:   of[int](`{"type":"tool_result","tool_use_id":"c%[1]d","content":"r%[1]d<"}`),
			results:  joined(`{"role":"user","content":[%s,{"type":"text","text":"more"}],"extra":1e400}`),
			callMark: `"tool_use","id":"c(\d+)"`, resultMark: `"tool_use_id":"c(\d+)"`, noteMark: `"role":"user"`,
		},
		"gemini": {
			text: of[string](`{"role":"user","parts":[{"text":%q}]}`),
			call: of[int](`{"functionCall":{"name":"c%d"},"thoughtSignature":"s"}`), calls: joined(`{"role":"model","parts":[%s],"odd":1e400}`),
			result: of[int](`{"functionResponse":{"name":"c%[1]d","response":{"out":"r%[1]d<"}}}`), results: joined(`{"role":"user","parts":[%s]}`),
			callMark: `"functionCall":\{"name":"c(\d+)"`, resultMark: `"functionResponse":\{"name":"c(\d+)"`, noteMark: `"parts":[{"text"`,
		},
		"gemini from Python": {
			text: of[string](`{"role":"user","parts":[{"text":%q,"function_call":null}]}`),
			call: of[int](`{"function_call":{"id":"c%d","name":"t"},"function_response":null}`), calls: joined(`{"role":"model","parts":[%s],"odd":1e400}`),
			result:   of[int](`{"function_call":null,"function_response":{"id":"c%[1]d","name":"t","response":{"out":"r%[1]d<"}}}`),
			results:  joined(`{"role":"tool","parts":[%s]}`),
			callMark: `"function_call":\{"id":"c(\d+)"`, resultMark: `"function_response":\{"id":"c(\d+)"`, noteMark: `"parts":[{"text"`,
		},
		"langchain": langChain(func(_, _, body string) string { return body }, `"type":"human"`),
		"langchain in data": langChain(func(kind, _, body string) string {
			return `{"type":"` + kind + `","data":` + body + `}`
		}, `{"data":{`),
		"langchain in kwargs": langChain(func(_, class, body string) string {
			return `{"lc":1,"type":"constructor","id":["langchain_core","messages","` + class + `"],"kwargs":` + body + `}`
		}, `["langchain_core","messages","HumanMessage"]`),
	}
}

// history returns a valid one, or with damage one that lacks some calls and results.
func (s shape) history(r *rand.Rand, damage bool) (list []string) {
	list = []string{s.text("first")}
	for id, turns := 0, r.IntN(6); turns > 0; turns-- {
		var calls, results []string
		for range 1 + r.IntN(3) {
			id++
			if !damage || r.IntN(6) > 0 {
				calls = append(calls, s.call(id))
			}
			if !damage || r.IntN(4) > 0 {
				results = append(results, s.result(id))
			}
		}
		r.Shuffle(len(results), func(i, j int) { results[i], results[j] = results[j], results[i] })
		if len(calls) > 0 {
			list = append(list, s.calls(calls)...)
		}
		if damage && r.IntN(5) == 0 {
			list = append(list, s.text("in between"))
		}
		for range 1 + r.IntN(2) {
			if len(results) > 0 {
				list = append(list, s.results(results)...)
			}
			if !damage {
				break
			}
		}
		if r.IntN(2) == 0 {
			list = append(list, s.text("next"))
		}
	}
	if damage {
		list = list[:1+r.IntN(len(list))]
	}
	return list
}

func repair(list []string, note string) (out []string) {
	var raw []json.RawMessage
	for _, m := range list {
		raw = append(raw, json.RawMessage(m))
	}
	for _, m := range WithNote(Repair(raw), note) {
		out = append(out, string(m))
	}
	return out
}

// check is a strict provider.
func check(name string, calls, results *regexp.Regexp, list []string) error {
	open := map[string]bool{}
	for i, m := range list {
		answers := results.FindAllStringSubmatch(m, -1)
		for _, id := range answers {
			if !open[id[1]] {
				return fmt.Errorf("result %s has no call", id[1])
			}
			delete(open, id[1])
		}
		inParts := name == "anthropic" || strings.HasPrefix(name, "gemini")
		if len(open) > 0 && name != "responses" && (inParts || len(answers) == 0) {
			return fmt.Errorf("message %d comes before the results of %v", i, open)
		}
		for _, id := range calls.FindAllStringSubmatch(m, -1) {
			open[id[1]] = true
		}
		if !json.Valid([]byte(m)) || strings.Contains(m, `"reasoning"`) && (i+1 == len(list) || !calls.MatchString(list[i+1])) {
			return fmt.Errorf("message %d is invalid", i)
		}
	}
	if len(open) > 0 {
		return fmt.Errorf("calls %v have no result", open)
	}
	return nil
}

func TestRepairGivesWhatAStrictProviderTakes(t *testing.T) {
	for name, s := range shapes() {
		calls, results := regexp.MustCompile(s.callMark), regexp.MustCompile(s.resultMark)
		r, broken := rand.New(rand.NewPCG(1, 2)), 0
		for range 300 {
			if valid := s.history(r, false); !slices.Equal(repair(valid, ""), valid) {
				t.Fatalf("%s: a valid history changed:\n%s", name, strings.Join(valid, "\n"))
			}
			in := s.history(r, true)
			out := repair(in, "")
			before, after := strings.Join(in, "\n"), strings.Join(out, "\n")
			fail := func(why any) { t.Fatalf("%s: %v\n%s\n\nbecame\n%s", name, why, before, after) }
			if check(name, calls, results, in) != nil {
				broken++
			}
			if err := check(name, calls, results, out); err != nil {
				fail(err)
			}
			if !slices.Equal(repair(out, ""), out) {
				fail("a second repair changes it")
			}
			for _, m := range in {
				for _, id := range calls.FindAllStringSubmatch(m, -1) {
					if result := `"r` + id[1] + `<"`; strings.Contains(before, result) && (!strings.Contains(after, result) || !slices.Contains(out, m)) {
						fail("an answered call or its result is lost")
					}
				}
			}
			for _, text := range []string{`"first"`, `"in between"`, `"next"`, `"more"`, `"extra":1e400`} {
				if strings.Count(before, text) != strings.Count(after, text) {
					fail(text + " is lost")
				}
			}
			if noted := repair(in, "it failed"); len(noted) != len(out)+1 || !strings.Contains(noted[len(out)], s.noteMark) || !strings.Contains(noted[len(out)], "it failed") {
				fail("the note is " + noted[len(noted)-1])
			}
		}
		if broken < 100 {
			t.Errorf("%s: only %d histories needed repair", name, broken)
		}
	}
}

func TestRepair(t *testing.T) {
	const user, missing = `{"role":"user","content":"go"}`, `"` + noResult + `"`
	for name, c := range map[string][2][]string{
		"calls at the end go": {{user, `{"role":"assistant","tool_calls":[{"id":"a"}]}`}, {user}},
		"an id is used again": {
			{`{"role":"assistant","tool_calls":[{"id":"a"}],"n":1}`, `{"role":"assistant","tool_calls":[{"id":"a"}]}`, `{"role":"tool","tool_call_id":"a"}`},
			{`{"role":"assistant","tool_calls":[{"id":"a"}],"n":1}`, `{"content":` + missing + `,"role":"tool","tool_call_id":"a"}`, `{"role":"assistant","tool_calls":[{"id":"a"}]}`, `{"role":"tool","tool_call_id":"a"}`},
		},
		"results come first": {
			{`{"content":[{"type":"tool_use","id":"a"}]}`, `{"content":[{"type":"text"},{"type":"tool_result","tool_use_id":"a"}]}`},
			{`{"content":[{"type":"tool_use","id":"a"}]}`, `{"content":[{"type":"tool_result","tool_use_id":"a"},{"type":"text"}]}`},
		},
		"one name twice": {
			{`{"parts":[{"functionCall":{"name":"t"}},{"functionCall":{"name":"t"}}]}`, `{"parts":[{"functionResponse":{"name":"t"}}]}`},
			{`{"parts":[{"functionCall":{"name":"t"}},{"functionCall":{"name":"t"}}]}`, `{"parts":[{"functionResponse":{"name":"t"}},{"functionResponse":{"name":"t","response":{"error":` + missing + `}}}]}`},
		},
		"no screenshot is made up": {{`{"type":"reasoning"}`, `{"type":"computer_call","call_id":"a"}`, user}, {user}},
		"the provider's own tools": {
			{`{"type":"web_search_call","id":"a"}`, `{"content":[{"type":"server_tool_use","id":"b"},{"type":"web_search_tool_result","tool_use_id":"b"}]}`},
			{`{"type":"web_search_call","id":"a"}`, `{"content":[{"type":"server_tool_use","id":"b"},{"type":"web_search_tool_result","tool_use_id":"b"}]}`},
		},
		"other values": {{`"text"`, `null`, `["user","hi"]`}, {`"text"`, `null`, `["user","hi"]`}},
	} {
		if got := repair(c[0], ""); !slices.Equal(got, c[1]) {
			t.Errorf("%s: got\n%s", name, strings.Join(got, "\n"))
		}
	}
}

func FuzzRepair(f *testing.F) {
	for _, s := range shapes() {
		f.Add("[" + strings.Join(s.history(rand.New(rand.NewPCG(3, 4)), true), ",") + "]")
	}
	f.Fuzz(func(t *testing.T, text string) {
		var history []json.RawMessage
		if json.Unmarshal([]byte(text), &history) != nil {
			return
		}
		for _, m := range WithNote(Repair(history), "note") {
			if !json.Valid(m) {
				t.Fatalf("invalid message %q", m)
			}
		}
	})
}
