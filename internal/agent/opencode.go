package agent

import (
	_ "embed" // for the plugin
	"encoding/json"
	"strings"
)

// opencode has no hooks that are commands. Its events are those that belay's plugin
// sends, which hold the arguments of the plugin's own hooks as input and output.
func opencode() Dialect {
	return Dialect{Name: "opencode", ProjectVariable: "OPENCODE_PROJECT_DIR", Parse: parseOpencode, Format: formatOpencode}
}

//go:embed opencode.js
var opencodeSource string

// OpencodePlugin returns the source of the plugin, which runs hook for each event.
func OpencodePlugin(hook []string) string {
	words, _ := json.Marshal(hook) // strings always encode
	return strings.Replace(opencodeSource, `["belay","hook","opencode"]`, string(words), 1)
}

func parseOpencode(data []byte) (Event, error) {
	return parseWith("opencode", data, func(o object, e *Event) {
		e.Name = o.required("event")
		e.Session, e.Dir = o.required("session"), o.folder("directory")
		e.Subagent, e.SubagentType = o.name("subagent"), o.name("subagent_type")
		switch e.Name {
		case "session.start":
			if e.Kind = SessionStart; e.Subagent != "" {
				e.Kind = SubagentStart
			}
		case "chat.message":
			e.Kind, e.Text = Prompt, o.text("text")
		case "tool.execute.before":
			e.Kind = BeforeTool
			opencodeCall(o, o.inner("output"), e)
		case "tool.execute.after":
			e.Kind = AfterTool
			opencodeCall(o, o.inner("input"), e)
			opencodeResult(o.inner("output"), e)
		case "tool.error":
			e.Kind, e.Text, e.Failed = AfterTool, o.text("text"), true
			opencodeCall(o, o.inner("input"), e)
		case "session.idle":
			e.Kind, e.Text, e.Continued = TurnEnd, o.text("text"), o.flag("continued")
		case "session.interrupted":
			e.Kind = SessionEnd
		}
	})
}

// opencodeCall reads the call whose arguments are in holder, and the folder that it runs in.
func opencodeCall(event, holder object, e *Event) {
	c, about, in := &e.Call, event.inner("input"), holder.inner("args")
	*c = Call{ID: about.name("callID"), Name: about.required("tool"), Params: holder.members["args"], Deaf: true}
	switch c.Tool = c.Name; c.Name {
	case "bash":
		c.asShell(in)
		e.Dir = within(e.Dir, in.name("workdir"))
	case "read", "lsp":
		c.onFiles(Read, "view", e.Dir, in.required("filePath"))
	case "grep":
		c.asSearch(e.Dir, in.name("path"), in.name("include"))
	case "glob", "list":
		c.onFiles(Read, "view", e.Dir, in.name("path"))
		c.Lists = true
	case "write", "edit":
		c.onFiles(Write, "text_editor", e.Dir, in.required("filePath"))
	case "apply_patch":
		c.asPatch(in, "patchText", e.Dir)
	case "list_mcp_resources", "list_mcp_resource_templates", "read_mcp_resource":
		c.Server, c.Inert = in.name("server"), true
	case "invalid", "plan_enter", "plan_exit", "question", "skill", "task", "todoread", "todowrite", "webfetch", "websearch":
		c.Inert = true
	default:
		c.Server, c.Tool = opencodeServer(c.Name, event.names("servers"))
	}
}

// opencodeServer splits SERVER_TOOL by the longest name that fits. A tool of no
// server's is a plugin's, and roles know it as one of the server "plugin".
func opencodeServer(name string, servers []string) (server, tool string) {
	server, tool = "plugin", name
	for _, s := range servers {
		spelt := strings.Map(func(r rune) rune {
			if r|0x20 >= 'a' && r|0x20 <= 'z' || r >= '0' && r <= '9' || r == '-' {
				return r
			}
			return '_'
		}, s)
		if rest, ok := strings.CutPrefix(name, spelt+"_"); ok && len(rest) < len(tool) {
			server, tool = s, rest
		}
	}
	return server, tool
}

func opencodeResult(output object, e *Event) {
	if e.Text = output.text("output"); output.has("content") {
		e.Text = claudeResult(output.members["content"])
	}
	// The status of a command that was killed is null.
	exit := parseObject("", output.members["metadata"], new(error)).members["exit"]
	e.Failed = output.flag("isError") || exit != nil && string(exit) != "0"
}

func formatOpencode(_ Event, r Reply) []byte { return line(r) }
