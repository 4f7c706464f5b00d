package rails

import (
	"strings"
)

// A Target describes calls: CAPABILITY, CAPABILITY(REGEX) or
// CAPABILITY(ARGUMENT=REGEX).
type Target struct {
	// Capability may also be a server, or SERVER:TOOL with an optional final star.
	Capability string
	// Argument is empty if the pattern searches all arguments, as JSON.
	Argument string
	Pattern  *Pattern // nil matches every call
}

// ParseTarget reads a target. It does not know which capabilities exist.
func ParseTarget(text string) (Target, *Problem) {
	const forms = "write shell, shell(REGEX) or shell(command=REGEX)"
	name, inner, open := strings.Cut(strings.TrimSpace(text), "(")
	t := Target{Capability: strings.TrimSpace(name)}
	server, tool, ofTool := strings.Cut(t.Capability, ":")
	if !IsName(server) || ofTool && tool != "*" && !IsName(strings.TrimSuffix(tool, "*")) {
		return Target{}, &Problem{"does not start with a capability", forms}
	}
	if !open {
		return t, nil
	}
	inner, closed := strings.CutSuffix(inner, ")")
	if !closed {
		return Target{}, &Problem{"does not end with )", forms}
	}
	if inner == "" {
		return t, nil
	}
	if argument, expr, ok := strings.Cut(inner, "="); ok && IsName(argument) && !strings.ContainsAny(argument, "-.") {
		t.Argument, inner = argument, expr
	}
	var bad *Problem
	t.Pattern, bad = ParsePattern(inner)
	return t, bad
}

// IsName reports whether text can name a server or a tool.
func IsName(text string) bool {
	return text != "" && text[0] != '-' && !strings.ContainsFunc(text, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '_' && r != '-' && r != '.'
	})
}

func (t Target) String() string {
	switch {
	case t.Pattern == nil:
		return t.Capability
	case t.Argument == "":
		return t.Capability + "(" + t.Pattern.text + ")"
	}
	return t.Capability + "(" + t.Argument + "=" + t.Pattern.text + ")"
}

// Matches reports whether the target describes one view of a call.
func (t Target) Matches(v *View, b *Budget) bool {
	if server, tool, ofTool := strings.Cut(t.Capability, ":"); ofTool {
		if server != v.Server || !matchName(tool, v.Tool) {
			return false
		}
	} else if t.Capability != v.Capability && t.Capability != v.Server {
		return false
	}
	if t.Pattern == nil {
		return true
	}
	for _, text := range v.texts(t.Argument) {
		if t.Pattern.Finds(text, b) {
			return true
		}
	}
	return false
}

// MatchesAny reports whether the target describes any of the views.
func (t Target) MatchesAny(views []*View, b *Budget) bool {
	for _, v := range views {
		if t.Matches(v, b) {
			return true
		}
	}
	return false
}

// Names reports whether the target's capability is that of any of the views.
func (t Target) Names(views []*View) bool {
	return Target{Capability: t.Capability}.MatchesAny(views, nil)
}

// A Condition says that some earlier call matched a target, or that none did.
type Condition struct {
	Seen bool
	Target
}

// ParseCondition reads +TARGET or -TARGET.
func ParseCondition(text string) (Condition, *Problem) {
	text = strings.TrimSpace(text)
	if !strings.HasPrefix(text, "+") && !strings.HasPrefix(text, "-") {
		return Condition{}, &Problem{"has no sign", "start it with + (some earlier call matched) or - (none did)"}
	}
	t, bad := ParseTarget(text[1:])
	return Condition{text[0] == '+', t}, bad
}
