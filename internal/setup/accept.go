package setup

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/belay-sh/belay/internal/setup/edit"
)

// accepts returns why an agent would not load a file of settings that belay can read.
// Claude Code and Codex then go on without it, so a hook in it would guard nothing.
func accepts(agent, name, mark, text string) error {
	isJSON := filepath.Ext(name) == ".json"
	var err error
	switch {
	case agent != Claude && byteOrder(mark) != nil:
		err = errors.New("it is in UTF-16")
	case agent != Claude && isJSON && mark != "":
		err = errors.New("it starts with a byte order mark")
	case isJSON:
		err = edit.PlainJSON(text, agent == Gemini)
	}
	if err != nil {
		return fmt.Errorf("%w, so %s does not load the file", err, agent)
	}
	return nil
}

// readSettings parses one of an agent's files, as the agent would.
func readSettings(agent, path string) (edit.Table, error) {
	mark, text, err := readText(path)
	if err == nil {
		err = accepts(agent, path, mark, text)
	}
	if err != nil {
		return nil, err
	}
	return edit.Parse(formatOf(path), text)
}

// addSettings is addTo for one of an agent's files.
func (p *Plan) addSettings(agent, name, reason string, items ...edit.Item) error {
	if f, err := p.open(p.Root, name); err == nil {
		if err := accepts(agent, name, f.mark, f.text); err != nil {
			return fmt.Errorf("%s: %w; correct it, and run `belay init` again", name, err)
		}
	}
	return p.addTo(name, reason, items...)
}
