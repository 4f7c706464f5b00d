// Package chat keeps a message history valid for providers that insist on a result
// for every tool call, and a call for every result. It knows the shapes of OpenAI
// Chat and Responses, Anthropic, Gemini and LangChain, and leaves alone whatever
// else it is given.
package chat

import (
	"encoding/json"
	"slices"
)

// Repair returns the history with each call's result where its provider wants it.
// Each message must be valid JSON. A valid history comes back byte for byte. Otherwise:
//
//   - calls at the very end, none of them answered, go with their message;
//   - any other call with no result gets one that says so, since a message that is
//     signed cannot lose a part;
//   - a result with no call goes, and one that came late moves up.
func Repair(history []json.RawMessage) []json.RawMessage {
	list := make([]*message, len(history))
	for i, raw := range history {
		list[i] = parse(raw)
	}
	pair(list)
	list = trimEnd(dropUnanswerable(slices.DeleteFunc(list, (*message).isOrphan)))

	out := make([]json.RawMessage, 0, len(list))
	var owed []json.RawMessage // stand-ins, which follow a run of calls and results
	for i := 0; i < len(list); i++ {
		m := list[i]
		if m.family != items {
			out, owed = append(out, owed...), nil
		}
		switch {
		case m.family == items:
			out, owed = append(out, m.raw), append(owed, m.standIns()...)
		case m.family == messages && len(m.calls) > 0:
			out = append(append(append(out, m.raw), m.answersAmong(list[i+1:])...), m.standIns()...)
		case m.family == messages:
		case len(m.results) == 0:
			out = append(out, m.raw)
		case len(m.rest) > 0:
			out = append(out, m.withParts(m.rest))
		}
		if m.family >= anthropic && len(m.calls) > 0 {
			if i+1 < len(list) && list[i+1].carriesFor(m) {
				i++
				out = append(out, list[i].asAnswerTo(m))
			} else {
				out = append(out, encode(fields{"role": "user", m.partsKey(): m.answers()}))
			}
		}
	}
	return append(out, owed...)
}

// pair gives each result to the latest message that has an open call for it. Some
// providers number their calls afresh in each turn, and Gemini's may have no id.
func pair(list []*message) {
	var open []*message
	for _, m := range list {
		for _, r := range m.results {
			for i := len(open) - 1; i >= 0 && r.to == nil; i-- {
				if c := open[i].callFor(r); c != nil {
					c.result, r.to = r, open[i]
				}
			}
			open = slices.DeleteFunc(open, func(o *message) bool { return o == r.to && o.answered() == len(o.calls) })
		}
		if len(m.calls) > 0 {
			open = append(open[max(0, len(open)-maxOpen):], m)
		}
	}
}

// maxOpen is how many unanswered messages back a result may find its call.
const maxOpen = 1024

func (m *message) callFor(r *result) *call {
	for _, c := range m.calls {
		byName := m.family == gemini && (c.id == "" || r.id == "")
		if c.result == nil && m.family == r.in.family && (byName && c.name == r.name || !byName && c.id == r.id) {
			return c
		}
	}
	return nil
}

func (m *message) answered() (n int) {
	for _, c := range m.calls {
		if c.result != nil {
			n++
		}
	}
	return n
}

// isOrphan reports whether the message is nothing but results that have no call.
func (m *message) isOrphan() bool {
	return len(m.results) > 0 && len(m.rest) == 0 && !slices.ContainsFunc(m.results, func(r *result) bool { return r.to != nil })
}

func (m *message) isReasoning() bool { return m.fields.text("type") == "reasoning" }

// dropUnanswerable removes the calls that have no result and can get none, such as
// one for a screenshot. A reasoning item is refused without the item that it led to.
func dropUnanswerable(list []*message) (kept []*message) {
	for _, m := range list {
		if m.family != items || len(m.calls) == 0 || m.answered() > 0 || m.standIn(m.calls[0]) != nil {
			kept = append(kept, m)
			continue
		}
		for len(kept) > 0 && kept[len(kept)-1].isReasoning() {
			kept = kept[:len(kept)-1]
		}
	}
	return kept
}

func trimEnd(list []*message) []*message {
	for len(list) > 0 {
		if last := list[len(list)-1]; !last.isReasoning() && (len(last.calls) == 0 || len(last.results) > 0) {
			break
		}
		list = list[:len(list)-1]
	}
	return list
}

func (m *message) standIns() (list []json.RawMessage) {
	for _, c := range m.calls {
		if c.result == nil {
			list = append(list, m.standIn(c))
		}
	}
	return list
}

// answersAmong returns the later messages that are m's results, in their own order.
func (m *message) answersAmong(later []*message) (list []json.RawMessage) {
	for i, want := 0, m.answered(); len(list) < want; i++ {
		if r := later[i].results; len(r) > 0 && r[0].to == m {
			list = append(list, r[0].raw)
		}
	}
	return list
}

// answers returns a result for each call, in the order of the calls.
func (m *message) answers() (list []json.RawMessage) {
	for _, c := range m.calls {
		if c.result != nil {
			list = append(list, c.result.raw)
		} else {
			list = append(list, m.standIn(c))
		}
	}
	return list
}

func (m *message) carriesFor(caller *message) bool {
	return len(m.calls) == 0 && slices.ContainsFunc(m.results, func(r *result) bool { return r.to == caller })
}

// asAnswerTo returns the message with the caller's results first, and no others.
func (m *message) asAnswerTo(caller *message) json.RawMessage {
	var own []json.RawMessage
	for _, r := range m.results {
		if r.to == caller {
			own = append(own, r.raw)
		}
	}
	if len(own) < len(caller.calls) {
		own = caller.answers()
	}
	return m.withParts(append(own, m.rest...))
}
