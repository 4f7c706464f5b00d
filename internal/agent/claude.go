package agent

import (
	"encoding/json"
	"fmt"
	"path"
	"strings"
)

func claude() Dialect {
	return Dialect{Name: "claude", ProjectVariable: "CLAUDE_PROJECT_DIR", Parse: parseClaude, Format: formatClaude}
}

func claudeKind(name string) Kind {
	switch name {
	case "SessionStart":
		return SessionStart
	case "UserPromptSubmit":
		return Prompt
	case "PreToolUse":
		return BeforeTool
	case "PostToolUse", "PostToolUseFailure":
		return AfterTool
	case "PostToolBatch":
		return AfterBatch
	case "SubagentStart":
		return SubagentStart
	case "Stop":
		return TurnEnd
	case "SessionEnd":
		return SessionEnd
	case "ConfigChange":
		return SettingsChange
	}
	return Other
}

func parseClaude(data []byte) (e Event, err error) {
	if len(data) > MaxEvent || tooMany(data) {
		return e, ErrTooLarge
	}
	o := parseObject("the event", data, &err)
	e.Name = o.required("hook_event_name")
	e.Kind = claudeKind(e.Name)
	e.Continued = (e.Name == "Stop" || e.Name == "SubagentStop") && o.flag("stop_hook_active")
	e.Session, e.Transcript = o.required("session_id"), o.name("transcript_path")
	e.Subagent, e.SubagentType = o.name("agent_id"), o.name("agent_type")
	if e.Dir = path.Clean(o.required("cwd")); !path.IsAbs(e.Dir) {
		o.fail("cwd is not an absolute path")
	}
	switch e.Kind {
	case Prompt:
		e.Text = o.text("prompt")
	case BeforeTool:
		e.Call = claudeCall(o, e.Dir)
	case AfterTool:
		e.Call = claudeCall(o, e.Dir)
		if e.Failed = e.Name == "PostToolUseFailure"; e.Failed {
			e.Text = o.text("error")
		} else {
			e.Text = claudeResult(o.members["tool_response"])
		}
	case AfterBatch:
		var calls []struct {
			ID string `json:"tool_use_id"`
		}
		if json.Unmarshal(o.members["tool_calls"], &calls) != nil {
			o.fail("tool_calls is not a list of calls")
		}
		for _, c := range calls {
			e.Ended = append(e.Ended, c.ID)
		}
	case TurnEnd:
		e.Text = o.text("last_assistant_message")
	}
	if err != nil {
		return Event{Kind: e.Kind, Name: e.Name, Continued: e.Continued}, fmt.Errorf("this is not an event of Claude Code's: %w", err)
	}
	return e, nil
}

// claudeResult returns a tool's result as text. The hook gets it in a form that
// differs by tool, and one that is not known here is left as JSON.
func claudeResult(raw json.RawMessage) string {
	var text string
	if json.Unmarshal(raw, &text) == nil {
		return text
	}
	var blocks []struct{ Text string }
	if json.Unmarshal(raw, &blocks) == nil {
		var texts []string
		for _, b := range blocks {
			if b.Text != "" {
				texts = append(texts, b.Text)
			}
		}
		return strings.Join(texts, "\n")
	}
	var r struct {
		Stdout, Stderr *string
		File           struct{ Content *string }
		Content        json.RawMessage
		FilePath       string
	}
	switch {
	case json.Unmarshal(raw, &r) != nil:
	case r.Stdout != nil && r.Stderr != nil && *r.Stdout != "" && *r.Stderr != "":
		return *r.Stdout + "\n" + *r.Stderr
	case r.Stdout != nil && r.Stderr != nil:
		return *r.Stdout + *r.Stderr
	case r.File.Content != nil:
		return *r.File.Content
	// A write's content is its argument again, and no result.
	case r.FilePath == "" && len(r.Content) > 0 && r.Content[0] != '{':
		return claudeResult(r.Content)
	}
	return string(raw)
}

type claudeReply struct {
	Decision string         `json:"decision,omitempty"`
	Reason   string         `json:"reason,omitempty"`
	Notice   string         `json:"systemMessage,omitempty"`
	Specific claudeSpecific `json:"hookSpecificOutput,omitzero"`
}

type claudeSpecific struct {
	Event    string `json:"hookEventName"`
	Decision string `json:"permissionDecision,omitempty"`
	Reason   string `json:"permissionDecisionReason,omitempty"`
	Context  string `json:"additionalContext,omitempty"`
}

func formatClaude(e Event, r Reply) []byte {
	out := claudeReply{Notice: r.Notice}
	// No reply can replace a prompt. A pipe may have meant to keep part of it from
	// the model, so only one that adds to it gets through.
	if r.Prompt != nil && r.Refusal == "" {
		switch original, piped := strings.TrimSpace(e.Text), strings.TrimSpace(*r.Prompt); {
		case piped == original:
		case strings.Contains(piped, original):
			r.Context = strings.TrimSpace(r.Context + "\n\nThe project's pipe has extended the user's prompt. Follow it in this form:\n\n" + *r.Prompt)
		default:
			r.Refusal = "[guardrail] The project's pipe changed your prompt, and Claude Code lets no hook replace one, so nothing was sent. To go on, send this instead:\n\n" + *r.Prompt
		}
	}
	switch {
	case r.Refusal != "" && e.Kind == BeforeTool:
		out.Specific.Decision, out.Specific.Reason = "deny", r.Refusal
	case r.Refusal != "":
		out.Decision, out.Reason = "block", r.Refusal
	case e.Kind != TurnEnd && e.Kind != SessionEnd && e.Kind != Other:
		out.Specific.Context = r.Context
	}
	if out.Specific != (claudeSpecific{}) {
		out.Specific.Event = e.Name
	}
	if out == (claudeReply{}) {
		return nil
	}
	data, _ := json.Marshal(out) // strings always encode
	return append(data, '\n')
}
