package agent

import (
	"strings"
)

// claudeCall reads the call in an event. A tool that is not known here may
// change files.
func claudeCall(event object, dir string) Call {
	c := Call{ID: event.name("tool_use_id"), Name: event.required("tool_name"), Params: event.members["tool_input"]}
	c.Tool = c.Name
	in := parseObject("tool_input", c.Params, event.err)
	onFiles := func(capability, tool string, paths ...string) {
		c.Server, c.Tool, c.Capability, c.Inert = Filesystem, tool, capability, capability == Read
		for _, p := range paths {
			c.Paths = append(c.Paths, absolute(dir, p))
		}
	}
	switch c.Name {
	case "Monitor":
		// Without a command it listens to a WebSocket.
		if c.Inert = in.text("command") == ""; c.Inert {
			break
		}
		fallthrough
	case "Bash", "PowerShell":
		onFiles(Shell, "shell")
		c.Command, c.Background = in.text("command"), c.Name == "Monitor" || in.flag("run_in_background")
		if in.members["command"] == nil {
			in.fail("command is missing")
		}
	case "Read":
		onFiles(Read, "view", in.required("file_path"))
	case "NotebookRead":
		onFiles(Read, "view", in.required("notebook_path"))
	case "LSP":
		onFiles(Read, "view", in.name("filePath"))
	case "Grep":
		onFiles(Read, "view", in.name("path"))
		// A filter such as .env names what is read as surely as a path does.
		if glob := in.name("glob"); glob != "" && !strings.HasPrefix(glob, "!") {
			c.Paths = append(c.Paths, absolute(dir, c.Paths[0]+"/"+glob))
		}
		mode := in.name("output_mode")
		c.Lists = mode == "files_with_matches" || mode == "count"
	case "Glob", "LS":
		onFiles(Read, "view", in.name("path"))
		c.Lists = true
	case "Write", "Edit":
		onFiles(Write, "text_editor", in.required("file_path"))
	case "NotebookEdit":
		onFiles(Write, "text_editor", in.required("notebook_path"))
	case "MultiEdit":
		onFiles(Write, "batch_edit", in.required("file_path"))
	case "Artifact", "Projects":
		// These can send a file away, or fetch some into a folder.
		if out := in.name("out_dir"); out != "" {
			onFiles(Write, "text_editor", out)
		} else if files := in.names("file_path", "local_path", "file_paths"); len(files) > 0 {
			onFiles(Read, "view", files...)
		}
	case "EnterWorktree", "ExitWorktree":
		onFiles(Write, "text_editor", in.name("path"))
	case "Agent", "Task":
		// A sub-agent's calls come to the hook one by one.
		c.Inert = in.name("isolation") == ""
	case "ListMcpResourcesTool", "ReadMcpResourceTool", "ReadMcpResourceDirTool":
		c.Server, c.Inert = in.name("server"), true
	case "AskUserQuestion", "BashOutput", "CronList", "EnterPlanMode", "ExitPlanMode", "KillShell", "ListAgents",
		"OfferChromeSetup", "ProposeGoal", "PushNotification", "ReadNotifications", "RefreshMcpTools", "RemoteTrigger",
		"ReportFindings", "ScheduleWakeup", "SendMessage", "StructuredOutput", "TaskCreate", "TaskGet", "TaskList",
		"TaskOutput", "TaskStop", "TaskUpdate", "TodoWrite", "ToolSearch", "WebFetch", "WebSearch", "Workflow":
		c.Inert = true
	default:
		if rest, ok := strings.CutPrefix(c.Name, "mcp__"); ok {
			c.Server, c.Tool = claudeServer(event, rest)
		}
	}
	return c
}

// claudeServer splits SERVER__TOOL, in which either part may itself hold __.
func claudeServer(event object, name string) (server, tool string) {
	if raw := event.members["mcp_server"]; raw != nil {
		server = parseObject("mcp_server", raw, new(error)).name("name")
	}
	if tool, ok := strings.CutPrefix(name, server+"__"); ok && server != "" {
		return server, tool
	}
	// In a tool's name, a server's is spelt with fewer characters.
	spelt, tool, _ := strings.Cut(name, "__")
	if server == "" {
		server = spelt
	}
	if server == "" || tool == "" {
		event.fail("the tool's name is not mcp__SERVER__TOOL")
	}
	return server, tool
}
