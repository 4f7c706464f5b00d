package agenttest

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
)

type object = map[string]any

func encode(value any) string {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(data)
}

func writeEvent(w io.Writer, kind string, fields object) {
	fields["type"] = kind
	_, _ = fmt.Fprintf(w, "event: %s\ndata: %s\n\n", kind, encode(fields))
}

func writeMessages(w io.Writer, id string, a Answer) {
	usage := object{"input_tokens": 10, "output_tokens": 10}
	writeEvent(w, "message_start", object{"message": object{
		"id": "msg_" + id, "type": "message", "role": "assistant", "model": "scripted", "content": []any{}, "usage": usage,
	}})
	index, stop := 0, "end_turn"
	block := func(start, delta object) {
		writeEvent(w, "content_block_start", object{"index": index, "content_block": start})
		writeEvent(w, "content_block_delta", object{"index": index, "delta": delta})
		writeEvent(w, "content_block_stop", object{"index": index})
		index++
	}
	if a.Text != "" {
		block(object{"type": "text", "text": ""}, object{"type": "text_delta", "text": a.Text})
	}
	for _, call := range a.Calls {
		stop = "tool_use"
		block(object{"type": "tool_use", "id": "toolu_" + call.id, "name": call.Name, "input": object{}},
			object{"type": "input_json_delta", "partial_json": encode(call.Input)})
	}
	writeEvent(w, "message_delta", object{"delta": object{"stop_reason": stop}, "usage": usage})
	writeEvent(w, "message_stop", object{})
}

func writeResponses(w io.Writer, id string, a Answer) {
	writeEvent(w, "response.created", object{"response": object{"id": "resp_" + id}})
	index := 0
	item := func(item object) {
		item["id"], item["status"] = fmt.Sprint("item_", id, "_", index), "completed"
		writeEvent(w, "response.output_item.added", object{"item": item, "output_index": index})
		writeEvent(w, "response.output_item.done", object{"item": item, "output_index": index})
		index++
	}
	if a.Text != "" {
		item(object{"type": "message", "role": "assistant", "content": []any{object{"type": "output_text", "text": a.Text}}})
	}
	for _, call := range a.Calls {
		if text, custom := call.Input.(string); custom {
			item(object{"type": "custom_tool_call", "call_id": "call_" + call.id, "name": call.Name, "input": text})
		} else if space, name, ok := strings.Cut(call.Name, "."); ok {
			item(object{"type": "function_call", "call_id": "call_" + call.id, "namespace": space, "name": name, "arguments": encode(call.Input)})
		} else {
			item(object{"type": "function_call", "call_id": "call_" + call.id, "name": call.Name, "arguments": encode(call.Input)})
		}
	}
	writeEvent(w, "response.completed", object{"response": object{
		"id": "resp_" + id, "usage": object{"input_tokens": 10, "output_tokens": 10, "total_tokens": 20},
	}})
}

func geminiReply(a Answer) object {
	var parts []any
	if a.Text != "" {
		parts = append(parts, object{"text": a.Text})
	}
	for _, call := range a.Calls {
		parts = append(parts, object{"functionCall": object{"name": call.Name, "args": call.Input}})
	}
	return object{
		"candidates":    []any{object{"content": object{"role": "model", "parts": parts}, "finishReason": "STOP"}},
		"usageMetadata": object{"promptTokenCount": 10, "candidatesTokenCount": 10, "totalTokenCount": 20},
	}
}

func writeGemini(w io.Writer, _ string, a Answer) {
	_, _ = fmt.Fprintf(w, "data: %s\n\n", encode(geminiReply(a)))
}
