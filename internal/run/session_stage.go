package run

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/belay-sh/belay/internal/history"
	"github.com/belay-sh/belay/internal/tree"
)

// absolute returns the host's name for a path that is the cage's, the host's, or
// relative to the workspace.
func (s *Session) absolute(path string) string {
	if !filepath.IsAbs(path) {
		return filepath.Join(s.w.Path, path)
	}
	return rebased(filepath.Clean(path), *s.workDir.Load(), s.w.Path)
}

// Caged returns the cage's name for such a path. It differs from the host's only in a
// stage of the landlock tier, which is a copy at a path of its own.
func (s *Session) Caged(path string) string {
	return rebased(s.absolute(path), s.w.Path, *s.workDir.Load())
}

func rebased(path, from, to string) string {
	if tree.Within(path, from) {
		return to + path[len(from):]
	}
	return path
}

// Hidden reports whether the policy hides a path, which no reply may then show.
func (s *Session) Hidden(path string) bool {
	path = s.absolute(path)
	return slices.ContainsFunc(s.hidden, func(hidden string) bool { return tree.Within(path, hidden) })
}

// commitStage is called with the session's lock, and outside serve, since it asks the
// run to pause.
func (s *Session) commitStage() (Changes, error) {
	result, err := s.w.CommitStage(s.w.Stage, history.Options{})
	changes, err := s.changesOf(result, err)
	if err != nil {
		return changes, fmt.Errorf("commit stage %s, which keeps the work: %w", s.w.Stage, err)
	}
	for _, f := range result.Held {
		s.warm.notify(fmt.Sprintf("%q was not committed, since the host would execute it; `belay approve` lists what is held", f.Path))
	}
	s.warm.serve(func() { s.warm.ownNews(result.Edits) })
	return changes, nil
}

// ownNews keeps a stage's own commit from being told to it as someone else's change.
func (r *warm) ownNews(edits []history.Edit) {
	r.catchUp(true)
	f, own := r.follower, map[string]bool{}
	for _, e := range edits {
		own[e.Path] = true
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	isOwn := func(path string) bool { return own[path] || tree.InGit(path) }
	f.changed, f.untold = slices.DeleteFunc(f.changed, isOwn), slices.DeleteFunc(f.untold, isOwn)
}
