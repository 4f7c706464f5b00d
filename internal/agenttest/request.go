package agenttest

import (
	"cmp"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"
)

// A Request is what an agent sent to the model, in one form for every API.
type Request struct {
	Header http.Header
	Body   []byte
	Tools  []string
	// Items is the conversation, after the system prompt if there is one.
	Items []Item
}

// An Item is one part of a conversation.
type Item struct {
	// Kind is "call", "result", or for text its role: system, user or assistant.
	Kind string
	// ID pairs a call with its result.
	ID string
	// Text holds every string of the part, a line each.
	Text string
}

// Texts returns the text of each item of a kind, or with "" of all.
func (r Request) Texts(kind string) (texts []string) {
	for _, item := range r.Items {
		if kind == "" || item.Kind == kind {
			texts = append(texts, item.Text)
		}
	}
	return texts
}

// Has reports whether the conversation or the system prompt holds text.
func (r Request) Has(text string) bool {
	return slices.ContainsFunc(r.Items, func(item Item) bool { return strings.Contains(item.Text, text) })
}

// Unpaired returns the ids of calls with no result, and of results with no call.
func (r Request) Unpaired() []string {
	open := map[string]int{}
	for _, item := range r.Items {
		switch item.Kind {
		case "call":
			open[item.ID]++
		case "result":
			open[item.ID]--
		}
	}
	maps.DeleteFunc(open, func(_ string, n int) bool { return n == 0 })
	return slices.Sorted(maps.Keys(open))
}

func readRequest(r *http.Request) (request Request, err error) {
	request.Header = r.Header
	body := io.Reader(r.Body)
	if r.Header.Get("Content-Encoding") == "zstd" {
		decoder, err := zstd.NewReader(body)
		if err != nil {
			return request, err
		}
		defer decoder.Close()
		body = decoder
	}
	if request.Body, err = io.ReadAll(body); err != nil {
		return request, err
	}
	var top object
	if err := json.Unmarshal(request.Body, &top); err != nil {
		return request, err
	}
	if inner, wrapped := top["request"].(object); wrapped {
		top = inner
	}
	request.addTools(top["tools"])
	for _, key := range []string{"system", "instructions", "systemInstruction"} {
		if top[key] != nil {
			request.Items = append(request.Items, Item{Kind: "system", Text: flatten(top[key])})
		}
	}
	for _, key := range []string{"messages", "input", "contents"} {
		request.addItems("user", top[key])
	}
	return request, nil
}

func (r *Request) addTools(value any) {
	list, _ := value.([]any)
	for _, tool := range list {
		tool, _ := tool.(object)
		if name, ok := tool["name"].(string); ok {
			r.Tools = append(r.Tools, name)
		}
		r.addTools(tool["functionDeclarations"])
		r.addTools(tool["tools"])
	}
}

func (r *Request) addItems(role string, value any) {
	switch v := value.(type) {
	case string:
		r.Items = append(r.Items, Item{Kind: role, Text: v})
	case []any:
		for _, part := range v {
			r.addItems(role, part)
		}
	case object:
		kind, call, result := field(v, "type"), v["functionCall"], v["functionResponse"]
		switch {
		case v["tools"] != nil:
			r.addTools(v["tools"])
		case call != nil:
			r.add("call", call, "id", "name")
		case result != nil:
			r.add("result", result, "id", "name")
		case kind == "tool_use" || kind == "function_call" || kind == "custom_tool_call":
			r.add("call", v, "call_id", "id")
		case kind == "tool_result" || strings.HasSuffix(kind, "_call_output"):
			r.add("result", v, "call_id", "tool_use_id")
		default:
			role = strings.NewReplacer("model", "assistant", "developer", "system").Replace(cmp.Or(field(v, "role"), role))
			r.addItems(role, []any{v["text"], v["content"], v["parts"]})
		}
	}
}

func (r *Request) add(kind string, part any, idKey, otherKey string) {
	r.Items = append(r.Items, Item{Kind: kind, ID: cmp.Or(field(part, idKey), field(part, otherKey)), Text: flatten(part)})
}

func field(value any, key string) string {
	fields, _ := value.(object)
	text, _ := fields[key].(string)
	return text
}

func flatten(value any) (text string) {
	switch v := value.(type) {
	case string:
		return v + "\n"
	case []any:
		for _, item := range v {
			text += flatten(item)
		}
	case object:
		for _, key := range slices.Sorted(maps.Keys(v)) {
			text += flatten(v[key])
		}
	}
	return text
}
