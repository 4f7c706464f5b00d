// Package run is the supervisor: it joins the cage and the history around one
// command, and answers other belay processes for as long as that lives.
package run

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/belay-sh/belay/internal/history"
	"github.com/belay-sh/belay/internal/ignore"
	"github.com/belay-sh/belay/internal/policy"
	"github.com/belay-sh/belay/internal/secret"
	"github.com/belay-sh/belay/internal/store"
	"github.com/belay-sh/belay/internal/transcript"
	"github.com/belay-sh/belay/internal/tree"
)

// A Workspace is a folder under protection, with its policy.
type Workspace struct {
	Path   string
	Env    policy.Env
	Policy policy.Policy
	// Stage names the stage whose steps are meant, if not the workspace's own.
	Stage string

	// These are as in history.Config, and may be nil.
	Notify   func(message string)
	Waiting  func()
	Progress *tree.Progress
}

// WithHistory returns the folder whose history is meant when path is the
// workspace: path itself if it has one, else the nearest above that has. So an
// agent cannot hide its steps from someone in a subfolder by deleting or
// planting a .git.
func WithHistory(env policy.Env, path string) string {
	for dir := path; dir != "/"; dir = filepath.Dir(dir) {
		if store.Exists(env.StateDir, dir) {
			return dir
		}
	}
	return path
}

func (w *Workspace) config() (history.Config, error) {
	p, shared := &w.Policy, sharedGit(w.Path)
	config := history.Config{
		State: w.Env.StateDir, Workspace: w.Path, SharedGit: shared, Stage: w.Stage,
		Rules:     tree.Rules{Limits: tree.Limits{MaxFileSize: p.MaxFileSize, MaxRebuildableSize: p.MaxRebuildableSize}},
		Retention: history.Retention{Keep: p.Keep, KeepRebuildable: p.KeepRebuildable, MaxSize: p.MaxStoreSize},
		Pause:     func(live []history.RunID) (func(), error) { return pauseAll(live, w.pauseOther) },
		Protect:   true, Unprotected: w.grantedByName(shared), AlsoProtected: p.Protect,
		// A run that was killed has its files held by whoever comes next.
		Holding: func(f history.HeldFile) { _, _ = w.Audit().Append(HeldRecord(f)) },
		Publish: transcript.Publish,
		Notify:  w.Notify, Waiting: w.Waiting, Progress: w.Progress,
	}
	var err error
	if p.ProjectFile != "" {
		user, err := policy.LoadUser(w.Env, w.Path)
		if err != nil {
			return config, err
		}
		config.Raised = history.Retention{
			Keep: above(p.Keep, user.Keep), KeepRebuildable: above(p.KeepRebuildable, user.KeepRebuildable),
			MaxSize: above(p.MaxStoreSize, user.MaxStoreSize),
		}
	}
	if len(p.Exclude) > 0 {
		config.Rules.Exclude, err = ignore.Compile(p.Exclude)
	}
	return config, err
}

// Redactor returns what takes this process's credentials out of text.
func (w *Workspace) Redactor() secret.Redactor {
	return secret.NewRedactor(os.Environ(), w.secretVariables())
}

// above returns value if it is above base, and otherwise 0.
func above[T ~int64](value, base T) T {
	if value > base {
		return value
	}
	return 0
}

// Open opens the workspace's history in this process.
func (w *Workspace) Open() (*history.History, error) { return w.open(history.Open) }

func (w *Workspace) open(open func(history.Config) (*history.History, error)) (*history.History, error) {
	config, err := w.config()
	if err != nil {
		return nil, err
	}
	return open(config)
}

func (w *Workspace) mustExist() error {
	_, err := os.Stat(w.Path)
	if errors.Is(err, os.ErrNotExist) {
		return &MissingError{Path: w.Path, HasHistory: store.Exists(w.Env.StateDir, w.Path)}
	}
	return err
}

// A MissingError says that the workspace does not exist.
type MissingError struct {
	Path       string
	HasHistory bool
}

func (e *MissingError) Error() string { return "the workspace does not exist" }
