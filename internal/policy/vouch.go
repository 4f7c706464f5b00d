package policy

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
)

// The project's files, from the workspace.
const (
	ProjectFileName = projectFileName
	RailsFileName   = railsFileName
)

// CheckText returns what is wrong with data as the content of the project's file
// of that name. It does not look at the paths and scripts that the file names.
func CheckText(name string, data []byte) (err error) {
	if name == railsFileName {
		_, err = parseRailsFile(name, data, false)
	} else {
		_, err = parseFile(name, data, false)
	}
	return err
}

// IsTrusted reports whether data is the content of the project's policy file
// that the user last trusted.
func IsTrusted(env Env, workspace string, data []byte) bool {
	line, err := lineFor(data)
	content, _ := os.ReadFile(recordPath(env, resolve(workspace).target))
	return err == nil && strings.HasPrefix(string(content), "belay trust 1\n") && record(content).has(line)
}

// TrustText makes data the trusted content of the project's policy file, whatever
// that file holds now; with nil, no content is. Trust in the scripts stays as it is.
func TrustText(env Env, workspace string, data []byte) error {
	workspace = resolve(workspace).target
	path := recordPath(env, workspace)
	old, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("read the record of trust: %w", err)
	}
	var lines string
	if data != nil {
		if lines, err = lineFor(data); err != nil {
			return err
		}
	}
	for line := range strings.Lines(string(old)) {
		if strings.HasPrefix(line, "scripts ") && strings.HasPrefix(string(old), "belay trust 1\n") {
			lines += line
		}
	}
	if err := writeDurably(path, fmt.Sprintf("belay trust 1\nworkspace %q\n%s", workspace, lines)); err != nil {
		return fmt.Errorf("record trust: %w; check that %s is writable and has room", err, printable(env.StateDir))
	}
	return nil
}

func lineFor(data []byte) (string, error) {
	f, err := parseFile(projectFileName, data, false)
	return project{policy: f}.policyLine(), err
}
