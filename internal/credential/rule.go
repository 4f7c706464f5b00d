package credential

import (
	"slices"
	"strings"
)

// WebSocket is the method of a GET that opens one. It has a name of its own so
// that a rule for reading does not open a channel for writing.
const WebSocket = "WEBSOCKET"

// A Rule allows some methods on some paths, or excludes them.
type Rule struct {
	text     string
	excludes bool
	methods  []string
	pattern  Path
}

// ParseRule reads `[!]METHOD[,METHOD] /PATH`. In the path, * stands for any part of
// a segment, and a last segment of ** for any number of them.
func ParseRule(text string) (Rule, *Problem) {
	const usage = `write it like "GET /v1/**" or "POST,PUT /v1/jobs/*"`
	rest, excludes := strings.CutPrefix(text, "!")
	words := strings.Fields(rest)
	if len(words) != 2 || !isPrintable(text) {
		return Rule{}, &Problem{Cause: "is not a method and a path", Remedy: usage}
	}
	r := Rule{text: text, excludes: excludes, methods: strings.Split(words[0], ",")}
	for _, method := range r.methods {
		if !slices.Contains([]string{"*", "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", WebSocket}, method) {
			return Rule{}, &Problem{Cause: "has an unknown method", Remedy: "choose from GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS, WEBSOCKET and *"}
		}
	}
	var err error
	if r.pattern, err = ParsePath(words[1]); err != nil {
		return Rule{}, &Problem{Cause: "is unusable, as " + err.Error(), Remedy: usage}
	}
	for i, name := range r.pattern.names {
		if strings.Contains(name, "**") && (name != "**" || i < len(r.pattern.names)-1) {
			return Rule{}, &Problem{Cause: "has a ** that is not the whole last segment", Remedy: usage}
		}
	}
	return r, nil
}

func (r Rule) hasMethod(method string) bool {
	return slices.ContainsFunc(r.methods, func(m string) bool { return m == "*" || m == method || m == "GET" && method == "HEAD" })
}

// Rules are those of one loan. An exclusion wins.
type Rules []Rule

// allow wants a rule to match whether or not the server takes %2F for a slash.
func (rules Rules) allow(method string, p Path) bool {
	return slices.ContainsFunc(rules, func(r Rule) bool {
		return !r.excludes && r.hasMethod(method) && matches(r.pattern.names, p.names) && matches(r.pattern.split(), p.split())
	})
}

// exclude takes either reading of %2F, and any case.
func (rules Rules) exclude(method string, p Path) bool {
	return slices.ContainsFunc(rules, func(r Rule) bool {
		return r.excludes && r.hasMethod(method) &&
			(matches(folded(r.pattern.names), folded(p.names)) || matches(folded(r.pattern.split()), folded(p.split())))
	})
}

func (rules Rules) describe() string {
	const most = 8
	var texts []string
	for _, r := range rules {
		if !r.excludes {
			texts = append(texts, r.text)
		}
	}
	if len(texts) > most {
		texts = append(texts[:most], "and more")
	}
	return strings.Join(texts, ", ")
}

func folded(names []string) []string {
	names = slices.Clone(names)
	for i, name := range names {
		names[i] = strings.ToLower(name)
	}
	return names
}

func matches(pattern, names []string) bool {
	if last := len(pattern) - 1; last >= 0 && pattern[last] == "**" && len(names) >= last {
		pattern, names = pattern[:last], names[:last]
	}
	return slices.EqualFunc(pattern, names, matchesName)
}

func matchesName(pattern, name string) bool {
	piece, pattern, wild := strings.Cut(pattern, "*")
	name, ok := strings.CutPrefix(name, piece)
	if !ok || !wild {
		return ok && name == ""
	}
	for ok {
		if piece, pattern, wild = strings.Cut(pattern, "*"); !wild {
			return strings.HasSuffix(name, piece)
		}
		_, name, ok = strings.Cut(name, piece)
	}
	return false
}
