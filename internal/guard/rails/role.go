package rails

import (
	"cmp"
	"slices"
	"strings"
)

// DefaultRole is in force when no other is chosen.
const DefaultRole = "developer"

// BuiltIn is the source of what no file defines.
const BuiltIn = "built-in"

// A Role says which tools an agent may call.
type Role struct {
	Source, Name string
	// System is context for the agent, and Welcome is for the user.
	System, Welcome string
	// Servers holds names, or "*" for all.
	Servers []string
	// Tools holds patterns: server:tool, server:prefix*, or either without the
	// server. An empty list allows every tool of the servers.
	Tools []string
	// Careful turns on the rules that ask before anything destructive.
	Careful bool
	// SubAgents are the types of sub-agent that are held to this role, as well as
	// to the run's.
	SubAgents []string
	// ReadOnly is set by [Config.Find] if no tool that writes files is allowed.
	ReadOnly bool
}

func builtInRoles() []Role {
	return []Role{
		{Source: BuiltIn, Name: DefaultRole, Servers: []string{"*"}},
		{Source: BuiltIn, Name: "careful", Servers: []string{"*"}, Careful: true},
		{
			Source: BuiltIn, Name: "analyst", Servers: []string{Filesystem}, Tools: []string{Filesystem + ":" + ToolView},
			System: "The workspace is read-only. Read, search and report; do not try to change files or run builds.",
		},
	}
}

// RoleNames returns the names of all roles.
func (c *Config) RoleNames() []string {
	var names []string
	for _, r := range append(builtInRoles(), c.Roles...) {
		if !slices.Contains(names, r.Name) {
			names = append(names, r.Name)
		}
	}
	return names
}

// Find returns the role with a name. A name such as developer:rust that has no
// role of its own is given that of its part before the colon. If there is no
// such role, the result allows nothing.
func (c *Config) Find(name string) (role Role, found bool) {
	name = cmp.Or(name, DefaultRole)
	domain, _, _ := strings.Cut(name, ":")
	all := slices.Concat(c.Roles, builtInRoles())
	for _, wanted := range []string{name, domain} {
		if i := slices.IndexFunc(all, func(r Role) bool { return r.Name == wanted }); i >= 0 && !found {
			role, found = all[i], true
		}
	}
	role.Name = name
	role.ReadOnly = !role.Allows(Filesystem, ToolEditor) && !role.Allows(Filesystem, ToolBatchEdit) && !role.Allows(Filesystem, ToolShell)
	return role, found
}

// Allows reports whether the role may call a server's tool.
func (r Role) Allows(server, tool string) bool {
	return r.Refers(server) && (len(r.Tools) == 0 || slices.ContainsFunc(r.Tools, func(pattern string) bool {
		of, name := SplitTool(pattern)
		return (of == "*" || of == server) && matchName(name, tool)
	}))
}

// Refers reports whether a server is among the role's.
func (r Role) Refers(server string) bool {
	return slices.Contains(r.Servers, server) || slices.Contains(r.Servers, "*")
}

// Uses reports whether the role may call any of a server's tools.
func (r Role) Uses(server string) bool { return len(r.toolsOf(server)) > 0 }

// toolsOf returns the patterns of the tools that the role may call on a server.
func (r Role) toolsOf(server string) (patterns []string) {
	switch {
	case server == Filesystem:
		return slices.DeleteFunc(Tools(), func(tool string) bool { return !r.Allows(server, tool) })
	case !r.Refers(server):
		return nil
	case len(r.Tools) == 0:
		return []string{"*"}
	}
	for _, pattern := range r.Tools {
		if of, name := SplitTool(pattern); of == "*" || of == server {
			patterns = append(patterns, name)
		}
	}
	return patterns
}

// Within reports whether r allows nothing that other would refuse or ask about.
func (r Role) Within(other Role) bool {
	if other.Careful && !r.Careful && !r.ReadOnly {
		return false
	}
	// "*" stands for the servers that neither names. A pattern can stand for its
	// tools, since only a pattern with a shorter prefix matches its star.
	servers := append([]string{Filesystem}, r.Servers...)
	for _, pattern := range r.Tools {
		of, _ := SplitTool(pattern)
		servers = append(servers, of)
	}
	slices.Sort(servers)
	for _, server := range slices.Compact(servers) {
		for _, tool := range r.toolsOf(server) {
			if !other.Allows(server, tool) {
				return false
			}
		}
	}
	return true
}

// In reports whether a table with this list of roles applies. An entry matches
// the whole name or its part before a colon, and an empty list matches all.
func (r Role) In(names []string) bool {
	domain, _, _ := strings.Cut(r.Name, ":")
	return len(names) == 0 || slices.Contains(names, r.Name) || slices.Contains(names, domain)
}

// SplitTool returns the parts of a tool's pattern. With no server named, it is "*".
func SplitTool(pattern string) (server, tool string) {
	if server, tool, ok := strings.Cut(pattern, ":"); ok {
		return server, tool
	}
	return "*", pattern
}

func matchName(pattern, name string) bool {
	prefix, open := strings.CutSuffix(pattern, "*")
	return name == pattern || open && strings.HasPrefix(name, prefix)
}
