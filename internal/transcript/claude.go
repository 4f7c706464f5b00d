package transcript

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Claude Code writes a line for each block of a message. Messages form a tree, by uuid
// and parentUuid, and a last-prompt line names the leaf to resume from.
func readClaude(t *Transcript, l *line) {
	var v struct {
		Type, UUID, ParentUUID, SessionID, Cwd string
		Message                                struct {
			ID      string
			Content []struct {
				Type, ID string
				Answers  string `json:"tool_use_id"`
			}
		}
	}
	_ = json.Unmarshal(l.data, &v) // a prompt's content is a string, and the rest is still read
	l.kind, l.id, l.parent = v.Type, v.UUID, v.ParentUUID
	t.session, t.Dir = cmp.Or(v.SessionID, t.session), cmp.Or(t.Dir, v.Cwd)
	switch v.Type {
	case "user":
		l.role = input
	case "assistant":
		l.role, l.reply = output, v.Message.ID
	default:
		return
	}
	for _, block := range v.Message.Content {
		switch {
		case block.Type == "tool_use" && l.role == output:
			l.calls = append(l.calls, block.ID)
		case block.Type == "tool_result" && l.role == input:
			l.results = append(l.results, block.Answers)
		}
	}
}

// maxDepth bounds the sub-agents that start one another.
const maxDepth = 8

func claudeParent(t *Transcript, c Call) (*Transcript, int, error) {
	dir := strings.TrimSuffix(t.Path, ".jsonl") + "/subagents/"
	name := "agent-" + c.Subagent
	for range maxDepth {
		if strings.Contains(name, "/") {
			break
		}
		var meta struct{ ToolUseID string }
		data, err := readFile(t.folder, dir+name+".meta.json", 1<<20)
		if err == nil {
			err = json.Unmarshal(data, &meta)
		}
		if err != nil {
			// A workflow's agents are filed elsewhere, and the call was long written by then.
			if at := t.findOpen(c.Length); at >= 0 {
				return t, at, nil
			}
			return nil, 0, err
		}
		if at := t.find(Call{ID: meta.ToolUseID, Length: c.Length}); at >= 0 {
			return t, at, nil
		}
		siblings, _ := listDir(t.folder, dir) // none, if it cannot be read
		i := slices.IndexFunc(siblings, func(name string) bool {
			if !strings.HasSuffix(name, ".jsonl") {
				return false
			}
			other, err := t.other(dir + name)
			return err == nil && other.find(Call{ID: meta.ToolUseID}) >= 0
		})
		if i < 0 {
			break
		}
		name = strings.TrimSuffix(siblings[i], ".jsonl")
	}
	return nil, 0, errors.New("no call in the transcript started it")
}

func (t *Transcript) other(path string) (other *Transcript, err error) {
	if other = t.opened[path]; other == nil {
		other, err = t.format.open(t.folder, path)
		t.opened[path] = other
	}
	return other, err
}

func writeClaude(t *Transcript, cut int, f *Fork, note string) (string, []byte) {
	// These are written ahead of the messages, and would tell of what comes after the cut.
	content := t.keep(cut, func(l *line) bool {
		return l.kind != "call-started" && l.kind != "last-prompt" && l.kind != "queue-operation"
	}, fmt.Sprintf(`"sessionId":%q`, t.session), fmt.Sprintf(`"sessionId":%q`, f.Session))
	leaf := t.lines[cut].parent
	if note != "" {
		parent := leaf
		leaf = newUUID(f.time, false)
		content = appendLine(content, object{
			"parentUuid": parent, "uuid": leaf, "type": "user", "message": object{"role": "user", "content": note},
			"isSidechain": false, "userType": "external", "cwd": t.Dir, "sessionId": f.Session, "timestamp": f.timestamp(),
		})
	}
	return f.Session + ".jsonl", appendLine(content, object{"type": "last-prompt", "leafUuid": leaf, "sessionId": f.Session})
}
