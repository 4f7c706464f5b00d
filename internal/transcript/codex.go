package transcript

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
)

// Codex writes each item of the model's context as a response_item, between events for
// its screen. A compaction is a line that replaces the items before it.
func readCodex(t *Transcript, l *line) {
	var v struct {
		Type    string
		Ordinal json.Number
		Payload struct {
			Type, Role, ID, Cwd string
			CallID              string `json:"call_id"`
			Item                struct{ Type string }
			Source              struct {
				Subagent struct {
					Spawn struct {
						Parent string `json:"parent_thread_id"`
					} `json:"thread_spawn"`
				}
			}
		}
	}
	_ = json.Unmarshal(l.data, &v) // the main agent's source is a string, and the rest is still read
	p := &v.Payload
	switch l.id = string(v.Ordinal); {
	case v.Type == "session_meta" && t.session == "":
		t.session, t.Dir, t.spawner = p.ID, p.Cwd, p.Source.Subagent.Spawn.Parent
		l.role = input
	case v.Type == "compacted", v.Type == "turn_context":
		l.role = input
	case v.Type == "event_msg" && (p.Item.Type == "AgentMessage" || p.Item.Type == "Reasoning"):
		l.role = output
	case v.Type != "response_item":
	case strings.HasSuffix(p.Type, "_output"):
		l.role, l.results = input, []string{p.CallID}
	case p.CallID != "":
		l.role, l.calls = output, []string{p.CallID}
	case p.Role == "assistant", p.Type == "reasoning", strings.HasSuffix(p.Type, "_call"):
		l.role = output
	default:
		l.role = input
	}
}

// codexParent follows a sub-agent, which has a transcript of its own, to the main agent.
func codexParent(t *Transcript, c Call) (*Transcript, int, error) {
	child := c.Subagent
	for depth := 0; t.spawner != ""; depth++ {
		file, err := findBeneath(t.folder, path.Dir(t.Path), "-"+t.spawner+".jsonl")
		if child = t.session; err == nil && depth == maxDepth {
			err = errors.New("sub-agents start one another without end")
		}
		if err == nil {
			t, err = t.other(file)
		}
		if err != nil {
			return nil, 0, err
		}
	}
	// The first mention of it comes while the call that starts it is open, or ends that.
	if i := slices.IndexFunc(t.lines, func(l line) bool { return bytes.Contains(l.data, []byte(child)) }); i > 0 && isUUID(child) {
		if at := t.findOpen(t.lines[i-1].end); at >= 0 {
			return t, at, nil
		}
	}
	return nil, 0, fmt.Errorf("no call in %q started it", t.Path)
}

func writeCodex(t *Transcript, cut int, f *Fork, note string) (string, []byte) {
	content := t.keep(cut, nil, t.session, f.Session)
	if note != "" {
		message := object{"timestamp": f.timestamp(), "type": "response_item", "payload": object{
			"type": "message", "role": "user", "content": []object{{"type": "input_text", "text": note}},
		}}
		if ordinal, err := strconv.Atoi(t.lines[cut].id); err == nil {
			message["ordinal"] = ordinal
		}
		content = appendLine(content, message)
	}
	// The time in the name goes with the folder, which is the original's day.
	prefix, ok := strings.CutSuffix(path.Base(t.Path), t.session+".jsonl")
	if !ok {
		prefix = f.time.Format("rollout-2006-01-02T15-04-05-")
	}
	return prefix + f.Session + ".jsonl", content
}
