package agent

import (
	"fmt"
	"hash/fnv"
	"net/url"
	"strings"
)

func gemini() Dialect {
	return Dialect{Name: "gemini", ProjectVariable: "GEMINI_PROJECT_DIR", Parse: parseGemini, Format: formatGemini}
}

// GeminiEvents returns the events for which Gemini CLI should call the hook.
func GeminiEvents() []string {
	return strings.Fields("SessionStart BeforeAgent BeforeTool AfterTool AfterAgent SessionEnd")
}

// geminiFeedback starts what keeps a turn from ending. Gemini CLI reports that as a
// prompt, which would start a new turn.
const geminiFeedback = "belay checked your work, and the turn is not over:\n\n"

func parseGemini(data []byte) (Event, error) {
	return parseWith("Gemini CLI", data, func(o object, e *Event) {
		e.Name = o.required("hook_event_name")
		e.Session, e.Transcript, e.Dir = o.required("session_id"), o.name("transcript_path"), o.folder("cwd")
		switch e.Name {
		case "SessionStart":
			// It would put context before the prompt, and leave both out when it resumes.
			e.Kind, e.Call.Deaf = SessionStart, true
		case "BeforeAgent":
			e.Kind, e.Text = Prompt, o.text("prompt")
			// With no terminal, the context from SessionStart comes before the user's words.
			if strings.HasPrefix(e.Text, "<hook_context>") {
				if _, prompt, ok := strings.Cut(e.Text, "</hook_context>\n\n"); ok {
					e.Text = prompt
				}
			}
			if strings.HasPrefix(e.Text, geminiFeedback) {
				e.Kind, e.Text = Other, ""
			}
		case "BeforeTool":
			e.Kind = BeforeTool
			geminiCall(o, e)
		case "AfterTool":
			e.Kind = AfterTool
			geminiCall(o, e)
			geminiResult(o.inner("tool_response"), e)
		case "AfterAgent":
			e.Kind, e.Text, e.Continued = TurnEnd, o.text("prompt_response"), o.flag("stop_hook_active")
		case "SessionEnd":
			e.Kind = SessionEnd
		}
	})
}

// geminiCall reads the call in an event, and the folder that it runs in.
func geminiCall(event object, e *Event) {
	c, in := &e.Call, event.inner("tool_input")
	*c = Call{Name: event.required("tool_name"), Params: event.members["tool_input"], Deaf: true}
	c.Tool = c.Name
	// The rest of an edit's arguments may be corrected, or changed by the user, before its result.
	identity := string(c.Params)
	switch c.Name {
	case "run_shell_command":
		c.asShell(in)
		c.Background, e.Dir, identity = in.flag("is_background"), within(e.Dir, in.name("dir_path")), c.Command
	case "read_file":
		c.onFiles(Read, "view", e.Dir, geminiSpellings(in.required("file_path"))...)
	case "read_many_files":
		c.onFiles(Read, "view", e.Dir, in.names("include", "paths")...)
	case "grep_search", "search_file_content":
		c.asSearch(e.Dir, in.name("dir_path"), in.name("include_pattern"))
		c.Lists = in.flag("names_only")
	case "glob", "list_directory":
		c.onFiles(Read, "view", e.Dir, in.name("dir_path"))
		c.Lists = true
	case "write_file", "replace":
		c.onFiles(Write, "text_editor", e.Dir, geminiSpellings(in.required("file_path"))...)
		identity = c.Paths[len(c.Paths)-1]
	case "list_mcp_resources", "read_mcp_resource":
		c.Server, c.Inert = in.name("serverName"), true
	case "activate_skill", "ask_user", "complete_task", "enter_plan_mode", "exit_plan_mode", "get_internal_docs",
		"google_web_search", "invoke_agent", "list_background_processes", "read_background_output", "update_topic", "web_fetch", "write_todos":
		c.Inert = true
	}
	if event.has("mcp_context") {
		mcp := event.inner("mcp_context")
		*c = Call{Name: c.Name, Params: c.Params, Server: mcp.required("server_name"), Tool: mcp.required("tool_name"), Deaf: true}
	}
	// Gemini CLI gives a call no id, so this one only pairs it with its result.
	sum := fnv.New64a()
	_, _ = sum.Write([]byte(identity))
	c.ID = fmt.Sprintf("%.200s:%x", c.Name, sum.Sum64())
}

// geminiSpellings returns the files that a path may come to mean, the literal one
// last. Gemini CLI drops a leading @ or file://, and decodes as in a URL.
func geminiSpellings(name string) []string {
	other := strings.TrimPrefix(strings.TrimPrefix(name, "@"), "file://")
	if decoded, err := url.PathUnescape(other); err == nil && !strings.Contains(decoded, "\x00") {
		other = decoded
	}
	if other == name {
		return []string{name}
	}
	return []string{other, name}
}

func geminiResult(response object, e *Event) {
	text := claudeResult(response.members["llmContent"])
	if inner, ok := strings.CutPrefix(text, "<untrusted_context"); ok {
		_, inner, _ = strings.Cut(inner, ">\n")
		text = strings.TrimSuffix(inner, "\n</untrusted_context>")
	}
	e.Text, e.Failed = text, response.has("error")
	if e.Call.Capability != Shell {
		return
	}
	// The output is followed by a line for each fact that is worth telling.
	for text != "" {
		i := strings.LastIndexByte(text, '\n')
		switch key, _, _ := strings.Cut(text[i+1:], ": "); key {
		case "Exit Code", "Signal":
			e.Failed = true
			return
		case "Process Group PGID", "Background PIDs":
			text = text[:max(i, 0)]
		default:
			return
		}
	}
}

// A geminiReply never says "ask", on which Gemini CLI hangs if it has no terminal.
type geminiReply struct {
	Decision string `json:"decision,omitempty"`
	Reason   string `json:"reason,omitempty"`
	Notice   string `json:"systemMessage,omitempty"`
	Specific struct {
		Event   string `json:"hookEventName"`
		Context string `json:"additionalContext"`
	} `json:"hookSpecificOutput,omitzero"`
}

func formatGemini(e Event, r Reply) []byte {
	r = keepingPrompt("Gemini CLI", e, r)
	out := geminiReply{Notice: r.Notice}
	switch {
	case r.Refusal != "" && e.Kind == TurnEnd:
		out.Decision, out.Reason = "block", geminiFeedback+r.Refusal
	case r.Refusal != "":
		out.Decision, out.Reason = "deny", r.Refusal
	case r.Context != "" && (e.Kind == SessionStart || e.Kind == Prompt || e.Kind == AfterTool):
		out.Specific.Event, out.Specific.Context = e.Name, r.Context
	}
	return line(out)
}
