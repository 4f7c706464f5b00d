package agent

import (
	"encoding/json"
	"fmt"
	"path"
	"strings"
)

// parseWith reads an event by way of read, and gives an error the form that
// [Dialect.Parse] promises.
func parseWith(title string, data []byte, read func(object, *Event)) (e Event, err error) {
	if len(data) > MaxEvent || tooMany(data) {
		return e, ErrTooLarge
	}
	if read(parseObject("the event", data, &err), &e); err != nil {
		return Event{Kind: e.Kind, Name: e.Name, Continued: e.Continued}, fmt.Errorf("this is not an event of %s's: %w", title, err)
	}
	return e, nil
}

// folder returns a member that must be an absolute path.
func (o object) folder(key string) string {
	dir := path.Clean(o.required(key))
	if !path.IsAbs(dir) {
		o.fail("%s is not an absolute path", key)
	}
	return dir
}

// inner returns a member that must be an object.
func (o object) inner(key string) object { return parseObject(key, o.members[key], o.err) }

func (o object) has(key string) bool {
	return o.members[key] != nil && string(o.members[key]) != "null"
}

// onFiles makes c one of the filesystem server's tools.
func (c *Call) onFiles(capability, tool, dir string, paths ...string) {
	c.Server, c.Tool, c.Capability, c.Inert = Filesystem, tool, capability, capability == Read
	for _, p := range paths {
		c.Paths = append(c.Paths, absolute(dir, p))
	}
}

// asShell makes c the shell's, with the command in its arguments.
func (c *Call) asShell(in object) {
	c.onFiles(Shell, "shell", "")
	if c.Command = in.text("command"); !in.has("command") {
		in.fail("command is missing")
	}
}

// asSearch makes c a search beneath root. A filter such as .env names what is read
// as surely as a path does.
func (c *Call) asSearch(dir, root, filter string) {
	c.onFiles(Read, "view", dir, root)
	if filter != "" && !strings.HasPrefix(filter, "!") {
		c.Paths = append(c.Paths, absolute(dir, c.Paths[0]+"/"+filter))
	}
}

// asPatch makes c a write to each file that the patch in a member names. A line of
// context that looks like a header counts too, since the agents' parsers are lenient.
func (c *Call) asPatch(in object, key, dir string) {
	c.onFiles(Write, "text_editor", dir)
	for line := range strings.Lines(in.text(key)) {
		header, isHeader := strings.CutPrefix(strings.TrimSpace(line), "*** ")
		verb, name, _ := strings.Cut(header, ":")
		if !isHeader || verb != "Add File" && verb != "Update File" && verb != "Delete File" && verb != "Move to" {
			continue
		}
		// JavaScript trims a byte order mark as well.
		name = strings.TrimSpace(strings.Trim(strings.TrimSpace(name), "\uFEFF"))
		if len(c.Paths) == maxName || len(name) > maxName || strings.Contains(name, "\x00") {
			in.fail("the patch names more than %[1]d files, or one by more than %[1]d bytes or with a NUL", maxName)
			return
		}
		c.Paths = append(c.Paths, absolute(dir, name))
	}
	if len(c.Paths) == 0 {
		in.fail("the patch names no file; give each a line such as `*** Update File: PATH`")
	}
}

// within returns the folder in which a command runs, given its own argument for that.
func within(dir, named string) string {
	if path.IsAbs(named) {
		return path.Clean(named)
	}
	return path.Join(dir, named)
}

// keepingPrompt is for an agent whose hooks cannot replace a prompt. A pipe may have
// meant to keep part of it from the model, so only one that adds to it gets through.
func keepingPrompt(title string, e Event, r Reply) Reply {
	if r.Prompt == nil || r.Refusal != "" {
		return r
	}
	switch original, piped := strings.TrimSpace(e.Text), strings.TrimSpace(*r.Prompt); {
	case piped == original:
	case strings.Contains(piped, original):
		r.Context = strings.TrimSpace(r.Context + "\n\nThe project's pipe has extended the user's prompt. Follow it in this form:\n\n" + *r.Prompt)
	default:
		r.Refusal = "[guardrail] The project's pipe changed your prompt, and " + title + " lets no hook replace one, so nothing was sent. To go on, send this instead:\n\n" + *r.Prompt
	}
	return r
}

// line returns a reply as one line of JSON, or nothing for the zero value.
func line[T comparable](reply T) []byte {
	if reply == *new(T) {
		return nil
	}
	data, _ := json.Marshal(reply) // strings always encode
	return append(data, '\n')
}
