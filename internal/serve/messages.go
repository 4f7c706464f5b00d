package serve

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"

	"github.com/belay-sh/belay/internal/run"
	"github.com/belay-sh/belay/internal/wire"
)

// A conversation is most of a checkpoint's request and of a rollback's reply. It has been
// checked once, and here it gets round the further passes of encoding/json.

type update struct{ run.Update }

// takeMessages returns the other parameters.
func (u *update) takeMessages(params json.RawMessage) json.RawMessage {
	fields := maps.Collect(wire.Members(params))
	if !bytes.HasPrefix(fields["messages"], []byte("[")) {
		return params
	}
	u.Messages = []json.RawMessage{}
	for _, message := range wire.Members(fields["messages"]) {
		// A message that is kept must not keep its whole request alive.
		u.Messages = append(u.Messages, bytes.Clone(message))
	}
	delete(fields, "messages")
	rest, _ := json.Marshal(fields) // it is all valid
	return rest
}

// encode returns a response as a line.
func encode(r response) ([]byte, error) {
	var messages []json.RawMessage
	if back, ok := r.Result.(*run.RolledBack); ok && len(back.Messages) > 0 &&
		!slices.ContainsFunc(back.Messages, func(m json.RawMessage) bool { return bytes.IndexByte(m, '\n') >= 0 || bytes.IndexByte(m, '\r') >= 0 }) {
		rest := *back
		messages, rest.Messages, r.Result = back.Messages, nil, &rest
	}
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(r); err != nil || messages == nil {
		return line.Bytes(), err
	}
	const end = "}}\n" // of the result and the response
	line.Truncate(line.Len() - len(end))
	before := `,"messages":[`
	for _, message := range messages {
		line.WriteString(before)
		line.Write(message)
		before = ","
	}
	line.WriteString("]" + end)
	return line.Bytes(), nil
}
