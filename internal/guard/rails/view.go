package rails

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/belay-sh/belay/internal/guard/builtin"
	"github.com/belay-sh/belay/internal/guard/shell"
)

// A View is one way for a target to see a call: the call as it came, one simple
// command within it, or the reading that such a command does.
type View struct {
	Capability, Server, Tool string
	// Spellings are arguments that mean the same. A target may match any.
	Spellings []map[string]any
	// Incidental marks the reading done by a command that does more than read.
	// Guards see it, but history and hooks do not count it as a read.
	Incidental bool

	// spell, if set, gives the spellings once a pattern needs them.
	spell func() []map[string]any
	cache map[string][]string
}

// texts returns what a pattern for an argument searches, for each spelling.
func (v *View) texts(argument string) []string {
	if texts, ok := v.cache[argument]; ok {
		return texts
	}
	if v.spell != nil {
		v.Spellings, v.spell = v.spell(), nil
	}
	var texts []string
	for _, params := range v.Spellings {
		value, present := params[argument]
		text, isString := value.(string)
		if argument == "" {
			text = JSON(params)
		} else if present && !isString {
			text = JSON(value)
		}
		if !slices.Contains(texts, text) {
			texts = append(texts, text)
		}
	}
	if v.cache == nil {
		v.cache = map[string][]string{}
	}
	v.cache[argument] = texts
	return texts
}

// JSON gives a value as patterns and scripts see it: compact, with keys sorted,
// and with &, < and > as they are.
func JSON(value any) string {
	if params, ok := value.(map[string]any); ok && params == nil {
		return "{}"
	}
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if encoder.Encode(value) != nil {
		return JSON(fmt.Sprint(value))
	}
	return strings.TrimSuffix(out.String(), "\n")
}

// listers look at files without reading what they hold.
const listers = "ls du df tree eza find fd stat realpath readlink"

// CommandViews returns a view of each simple command, and of what each reads.
// The commands of scripts on disk are left out.
func CommandViews(commands []shell.Command, ctx shell.Context) []*View {
	var views []*View
	for _, c := range commands {
		if len(c.Words) > 0 {
			v := &View{Capability: Shell, Server: Filesystem, Tool: ToolShell}
			for _, text := range spell(c) {
				v.Spellings = append(v.Spellings, map[string]any{"command": text})
			}
			views = append(views, v)
		}
		if paths, onlyReads := builtin.Reads(c); len(paths) > 0 && !shell.Listed(listers, c.Program) {
			views = append(views, &View{
				Capability: Read, Server: Filesystem, Tool: ToolView, Incidental: !onlyReads,
				spell: func() []map[string]any { return spellPaths(nil, expand(paths, ctx), ctx) },
			})
		}
	}
	return views
}

// expand adds to each glob what it matches.
func expand(paths []string, ctx shell.Context) []string {
	all := slices.Clip(paths)
	for _, path := range paths {
		if shell.IsPattern(path) {
			all = append(all, ctx.Glob(shell.Abs(ctx.Dir, path))...)
		}
	}
	return all
}

// spell writes a command with its program's base name, with the program as it
// was given, and for git without the options before the verb.
func spell(c shell.Command) []string {
	text := c.Text()
	texts := []string{text}
	if given := c.Words[0].String(); c.Program != "" && given != c.Program {
		texts = append(texts, given+text[len(c.Program):])
	}
	if c.Program == "git" {
		if o := shell.Leading(c.Args(), shell.GitValued); len(o.Flags) > 0 && len(o.Operands) > 0 {
			c.Words = append(c.Words[:1:1], o.Operands...)
			texts = append(texts, c.Text())
		}
	}
	return texts
}

// FileView returns the view of a call on files.
func FileView(capability, tool string, params map[string]any, paths []string, ctx shell.Context) *View {
	return &View{Capability: capability, Server: Filesystem, Tool: tool, spell: func() []map[string]any { return spellPaths(params, paths, ctx) }}
}

// spellPaths gives paths as they came, absolute, from the workspace, and with
// symlinks followed, since agents differ.
func spellPaths(params map[string]any, paths []string, ctx shell.Context) (spellings []map[string]any) {
	var lists [][]string
	add := func(list []string) {
		if slices.ContainsFunc(lists, func(have []string) bool { return slices.Equal(have, list) }) {
			return
		}
		spelling := map[string]any{"paths": list}
		if lists = append(lists, list); len(lists) == 1 {
			// The other arguments may be bulky, and one search of them is enough.
			maps.Copy(spelling, params)
			spelling["paths"] = list
		}
		spellings = append(spellings, spelling)
	}
	each := func(list []string, change func(string) string) []string {
		changed := make([]string, len(list))
		for i, path := range list {
			changed[i] = change(path)
		}
		return changed
	}
	add(append([]string{}, paths...))
	absolute := each(paths, func(path string) string { return shell.Abs(ctx.Dir, path) })
	for _, list := range [][]string{absolute, each(absolute, ctx.Resolve)} {
		add(list)
		add(each(list, func(path string) string { return strings.TrimPrefix(path, ctx.Workspace+"/") }))
	}
	return spellings
}
