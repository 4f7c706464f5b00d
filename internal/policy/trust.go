package policy

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// ErrNoProjectFile is what [Trust] returns when there is nothing to trust.
var ErrNoProjectFile error = noProjectFile{}

// noProjectFile is a type so that the variable needs no work at start-up.
type noProjectFile struct{}

func (noProjectFile) Error() string {
	return "the workspace has no " + projectFileName + ", so there is nothing to trust"
}

// Trust records that the user accepts the present content of the project's
// file, and returns the settings in it that need trust. With dryRun it records
// nothing. A file that [Load] would refuse once trusted is not trusted.
//
// Trust in any earlier content ends, so that an agent cannot bring back a grant
// that the user has withdrawn.
func Trust(env Env, workspace string, dryRun bool) ([]Setting, error) {
	b, err := newBuilder(env, workspace)
	if err != nil {
		return nil, err
	}
	project, err := readProjectFile(b.workspace)
	if err != nil {
		return nil, err
	}
	if project == nil {
		return nil, ErrNoProjectFile
	}
	settings, err := b.addProject(project, true)
	if err != nil {
		return nil, err
	}
	if !dryRun {
		path, content := trustRecord(env, b.workspace, project)
		if err := writeDurably(path, content); err != nil {
			return nil, fmt.Errorf("record trust: %w; check that %s is writable and has room", err, printable(env.StateDir))
		}
	}
	return settings, nil
}

// trustRecord returns the workspace's one record, as it is when project is trusted.
func trustRecord(env Env, workspace string, project *file) (path, content string) {
	path = filepath.Join(env.StateDir, "trust", fmt.Sprintf("%x", sha256.Sum256([]byte(workspace))))
	return path, fmt.Sprintf("belay trust 1\nworkspace %q\nsha256 %x\n", workspace, sha256.Sum256([]byte(project.text)))
}

func isTrusted(env Env, workspace string, project *file) (bool, error) {
	path, want := trustRecord(env, workspace, project)
	content, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, &Error{File: path, Cause: "the record of trust cannot be read: " + reason(err), Suggestion: "remove it and run belay trust"}
	}
	return string(content) == want, nil
}

func writeDurably(path, content string) error {
	dir := filepath.Dir(path)
	if err := makeDirDurably(dir); err != nil {
		return err
	}
	f, err := os.CreateTemp(dir, ".new-")
	if err != nil {
		return err
	}
	_, err = f.WriteString(content)
	if err = errors.Join(err, f.Sync(), f.Close()); err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(f.Name()))
	}
	return syncDir(dir)
}

func makeDirDurably(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(dir)
	if err := makeDirDurably(parent); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncDir(parent)
}

func syncDir(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
