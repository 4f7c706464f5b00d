package transcript

import (
	"cmp"
	"encoding/json"
	"fmt"
)

// Gemini CLI writes a message again, under the same id, whenever it gains something. Other
// lines patch earlier ones, so any start of the file is the conversation as it once was.
// A sub-agent's calls come while the call that started it is open.
func readGemini(t *Transcript, l *line) {
	var v struct {
		Type, ID, SessionID string
		ToolCalls           []struct{ ID string }
		Content             []struct{ FunctionResponse *struct{ ID string } }
	}
	_ = json.Unmarshal(l.data, &v) // a reply's content is a string, and the rest is still read
	switch t.session = cmp.Or(t.session, v.SessionID); v.Type {
	case "gemini":
		l.role, l.reply = output, v.ID
		for _, call := range v.ToolCalls {
			l.calls = append(l.calls, call.ID)
		}
	case "user":
		l.role = input
		for _, part := range v.Content {
			if part.FunctionResponse != nil {
				l.results = append(l.results, part.FunctionResponse.ID)
			}
		}
	}
}

func writeGemini(t *Transcript, cut int, f *Fork, note string) (string, []byte) {
	content := t.keep(cut, nil, fmt.Sprintf(`"sessionId":%q`, t.session), fmt.Sprintf(`"sessionId":%q`, f.Session))
	if note != "" {
		content = appendLine(content, object{"id": newUUID(f.time, false), "timestamp": f.timestamp(), "type": "user", "content": []object{{"text": note}}})
	}
	content = appendLine(content, object{"$set": object{"sessionId": f.Session, "startTime": f.timestamp(), "lastUpdated": f.timestamp()}})
	return f.time.UTC().Format("session-2006-01-02T15-04-") + f.Session[:8] + ".jsonl", content
}
