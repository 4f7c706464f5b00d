package chat

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/belay-sh/belay/internal/wire"
)

// A family is a way to pair calls with results.
type family uint8

const (
	// In OpenAI Chat and LangChain, each result is a message, right after the calls.
	messages family = iota + 1
	// In OpenAI Responses, each call and each result is an item.
	items
	// In these two, the results are the first parts of the next message.
	anthropic
	gemini
)

// An object keeps its values as they came, so unknown fields survive.
type object map[string]json.RawMessage

func parseObject(raw json.RawMessage) object {
	if !bytes.HasPrefix(bytes.TrimSpace(raw), []byte("{")) {
		return nil
	}
	return maps.Collect(wire.Members(raw))
}

func (o object) text(key string) (s string) {
	if o[key] != nil {
		_ = json.Unmarshal(o[key], &s)
	}
	return s
}

func (o object) list(key string) (l []json.RawMessage) {
	if bytes.HasPrefix(o[key], []byte("[")) {
		for _, item := range wire.Members(o[key]) {
			l = append(l, item)
		}
	}
	return l
}

func encode(value any) json.RawMessage {
	var b bytes.Buffer
	e := json.NewEncoder(&b)
	e.SetEscapeHTML(false)
	_ = e.Encode(value) // it holds only strings, and JSON that was parsed
	return bytes.TrimSpace(b.Bytes())
}

type call struct {
	id, name string
	// kind is the call's type or key, on which that of its result depends.
	kind   string
	result *result
}

type result struct {
	id, name string
	raw      json.RawMessage
	in       *message
	// to is the message that has its call, or nil.
	to *message
}

type message struct {
	raw    json.RawMessage
	fields object
	family family
	calls  []*call
	// results holds the message itself, or some of its parts. rest has the others.
	results     []*result
	parts, rest []json.RawMessage
}

// body returns the fields that LangChain's two wrappers put one level down.
func (m *message) body() object {
	if key := m.wrapper(); key != "" {
		return parseObject(m.fields[key])
	}
	return m.fields
}

func (m *message) wrapper() string {
	switch f := m.fields; {
	case f["lc"] != nil && f["kwargs"] != nil:
		return "kwargs"
	case f["data"] != nil && f["type"] != nil && f["role"] == nil && f["content"] == nil:
		return "data"
	}
	return ""
}

func (m *message) partsKey() string {
	if m.family == gemini {
		return "parts"
	}
	return "content"
}

func parse(raw json.RawMessage) *message {
	m := &message{raw: raw, fields: parseObject(raw)}
	body := m.body()
	switch kind, id := body.text("type"), body.text("call_id"); {
	case body.text("tool_call_id") != "" || body.text("role") == "tool" && body["parts"] == nil:
		m.family, m.results = messages, []*result{{id: body.text("tool_call_id"), raw: raw, in: m}}
	case strings.HasSuffix(kind, "_call_output"):
		m.family, m.results = items, []*result{{id: cmp.Or(id, body.text("id")), raw: raw, in: m}}
	case strings.HasSuffix(kind, "_call") && id != "":
		m.family, m.calls = items, []*call{{id: id, kind: kind}}
	case m.parseToolCalls(body):
	case body["parts"] != nil:
		m.family = gemini
		m.parseParts()
	default:
		m.family = anthropic
		m.parseParts()
	}
	return m
}

func (m *message) parseToolCalls(body object) bool {
	list := slices.Concat(body.list("tool_calls"), body.list("invalid_tool_calls"))
	if len(list) == 0 {
		list = parseObject(body["additional_kwargs"]).list("tool_calls")
	}
	for _, raw := range list {
		if c := parseObject(raw); c.text("id") != "" {
			m.family, m.calls = messages, append(m.calls, &call{id: c.text("id"), name: c.text("name")})
		}
	}
	return len(m.calls) > 0
}

func (m *message) parseParts() {
	m.parts = m.fields.list(m.partsKey())
	for _, raw := range m.parts {
		part := parseObject(raw)
		kind, inner := part.text("type"), part
		if m.family == gemini {
			kind = ""
			// Python's SDK writes every key, the unused ones as null.
			for _, key := range []string{"functionCall", "function_call", "functionResponse", "function_response"} {
				if fields := parseObject(part[key]); fields != nil {
					kind, inner = key, fields
				}
			}
		}
		switch {
		case kind == "tool_result":
			m.results = append(m.results, &result{id: inner.text("tool_use_id"), raw: raw, in: m})
			continue
		case m.family == gemini && strings.HasSuffix(kind, "esponse"):
			m.results = append(m.results, &result{id: inner.text("id"), name: inner.text("name"), raw: raw, in: m})
			continue
		case kind == "tool_use" || m.family == gemini && kind != "":
			m.calls = append(m.calls, &call{id: inner.text("id"), name: inner.text("name"), kind: kind})
		}
		m.rest = append(m.rest, raw)
	}
}

// withParts returns the message with other parts, or as it came if they are its own.
func (m *message) withParts(parts []json.RawMessage) json.RawMessage {
	if slices.EqualFunc(parts, m.parts, func(a, b json.RawMessage) bool { return bytes.Equal(a, b) }) {
		return m.raw
	}
	m.fields[m.partsKey()] = encode(parts)
	return encode(m.fields)
}
