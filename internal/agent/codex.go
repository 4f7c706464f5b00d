package agent

import (
	"strings"
)

func codex() Dialect { return Dialect{Name: "codex", Parse: parseCodex, Format: formatCodex} }

// CodexEvents returns the events for which Codex should call the hook.
func CodexEvents() []string {
	return strings.Fields("SessionStart SubagentStart UserPromptSubmit PreToolUse PostToolUse Stop Interrupt SessionEnd")
}

func parseCodex(data []byte) (Event, error) {
	return parseWith("Codex", data, func(o object, e *Event) {
		e.Name = o.required("hook_event_name")
		if e.Kind = claudeKind(e.Name); e.Name == "Interrupt" {
			e.Kind = SessionEnd
		} else if e.Kind == AfterBatch {
			e.Kind = Other
		}
		e.Continued = (e.Name == "Stop" || e.Name == "SubagentStop") && o.flag("stop_hook_active")
		e.Session, e.Transcript, e.Dir = o.required("session_id"), o.name("transcript_path"), o.folder("cwd")
		e.Subagent, e.SubagentType = o.name("agent_id"), o.name("agent_type")
		switch e.Kind {
		case Prompt:
			e.Text = o.text("prompt")
			e.Aside = e.Transcript == "" && isCodexAside(e.Text)
		case BeforeTool:
			e.Call = codexCall(o, e.Dir)
		case AfterTool:
			e.Call, e.Text = codexCall(o, e.Dir), claudeResult(o.members["tool_response"])
			// Only an MCP server says so. A command's exit status is not passed on.
			e.Failed = parseObject("", o.members["tool_response"], new(error)).flag("isError")
		case TurnEnd:
			e.Text = o.text("last_assistant_message")
		}
	})
}

// isCodexAside knows the prompts for a title and a recap, which it sends beside the user's
// turn. Required hooks hear of them, and nothing else tells them from `exec --ephemeral`.
func isCodexAside(prompt string) bool {
	return strings.HasPrefix(prompt, "Generate a concise, single-line task title") ||
		strings.HasPrefix(prompt, "Write a brief catch-up for a user returning to this task")
}

// codexCall reads the call in an event. In code mode each call that a script makes
// comes by itself, in the same form.
func codexCall(event object, dir string) Call {
	c := Call{ID: event.name("tool_use_id"), Name: event.required("tool_name"), Params: event.members["tool_input"]}
	c.Tool = c.Name
	// The name of a tool in a namespace follows that, with nothing between.
	switch strings.TrimPrefix(strings.TrimPrefix(c.Name, "collaboration"), "clock") {
	case "Bash":
		c.asShell(event.inner("tool_input"))
	case "apply_patch":
		c.asPatch(event.inner("tool_input"), "command", dir)
	case "view_image":
		c.onFiles(Read, "view", dir, event.inner("tool_input").required("path"))
	case "list_mcp_resources", "list_mcp_resource_templates", "read_mcp_resource":
		c.Server, c.Inert = event.inner("tool_input").name("server"), true
	case "update_plan", "request_user_input", "tool_search", "web_search", "sleep", "create_goal", "get_goal", "update_goal",
		"spawn_agent", "send_input", "send_message", "resume_agent", "wait_agent", "close_agent", "list_agents", "list_agent_models",
		"followup_task", "interrupt_agent", "request_user_input_async", "send_message_to_user_async":
		c.Inert = true
	default:
		if rest, ok := strings.CutPrefix(c.Name, "mcp__"); ok {
			c.Server, c.Tool = claudeServer(event, rest)
		}
	}
	// A review runs nothing, and has no result.
	c.Inert = c.Inert || event.flag("review_only")
	return c
}

// A codexReply has only keys that Codex knows. It takes any other for a failure of
// the hook, as it does the decision "ask", and then runs the tool.
type codexReply struct {
	Decision string `json:"decision,omitempty"`
	Reason   string `json:"reason,omitempty"`
	Notice   string `json:"systemMessage,omitempty"`
	Specific struct {
		Event    string `json:"hookEventName"`
		Decision string `json:"permissionDecision,omitempty"`
		Reason   string `json:"permissionDecisionReason,omitempty"`
		Context  string `json:"additionalContext,omitempty"`
	} `json:"hookSpecificOutput,omitzero"`
}

func formatCodex(e Event, r Reply) []byte {
	r = keepingPrompt("Codex", e, r)
	out := codexReply{Notice: r.Notice}
	switch ends := e.Kind == SessionEnd || e.Kind == Other; {
	case r.Refusal != "" && e.Kind == BeforeTool:
		out.Specific.Event, out.Specific.Decision, out.Specific.Reason = e.Name, "deny", r.Refusal
	case r.Refusal != "" && !ends:
		out.Decision, out.Reason = "block", r.Refusal
	case r.Context != "" && !ends && e.Kind != TurnEnd:
		out.Specific.Event, out.Specific.Context = e.Name, r.Context
	}
	return line(out)
}
