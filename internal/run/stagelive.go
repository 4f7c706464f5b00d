package run

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/belay-sh/belay/internal/agent"
	"github.com/belay-sh/belay/internal/cage"
	"github.com/belay-sh/belay/internal/history"
	"github.com/belay-sh/belay/internal/tree"
)

// A follower keeps a running stage up with the workspace.
type follower struct {
	view    View
	overlay bool
	wake    chan struct{}

	mu sync.Mutex
	// changed holds the workspace's paths that have changed during the run, and untold those
	// that the agent has not heard of.
	changed, untold []string
}

const (
	// followEvery is for the folders that raise no events.
	followEvery = 5 * time.Second
	// followPause is the least rest after a look that found something, and the first after
	// one that did not.
	followPause    = 5 * time.Millisecond
	maxFollowPause = time.Second
	maxTold        = 20
)

func (f *follower) nudge() {
	select {
	case f.wake <- struct{}{}:
	default:
	}
}

// enterStage opens the history of the run's stage.
func (s *supervisor) enterStage(config history.Config) (err error) {
	f := &follower{wake: make(chan struct{}, 1)}
	s.history, err = history.EnterStage(config, s.mounter(), f.nudge)
	if err != nil {
		return err
	}
	f.view = View{s.history.StageFolder()}
	f.overlay, s.follower = !f.view.folder.IsCopy(), f
	return nil
}

// workDir returns where the command finds the workspace.
func (s *supervisor) workDir() string { return s.inCage(s.Path) }

// inCage returns where the command finds a path of the host's.
func (s *supervisor) inCage(path string) string {
	if s.follower != nil && !s.Policy.Mounts() {
		return s.follower.view.moved(path)
	}
	return path
}

// applyStage is View.Apply for the run's stage, if it has one.
func (s *supervisor) applyStage(spec *cage.Spec) error {
	if s.follower == nil {
		return nil
	}
	return s.follower.view.Apply(spec)
}

// followWorkspace goes on until stop is called, which is when the cage has ended.
func (s *supervisor) followWorkspace() (stop func()) {
	f := s.follower
	if f == nil {
		return func() {}
	}
	if sharedGit(s.Path) != "" {
		s.notify("this worktree's git folder lies outside the workspace, so in a stage it is read-only")
	}
	if f.overlay {
		s.history.Mounted(s.cage.Root() + s.Path)
	}
	stopped := make(chan struct{})
	go func() {
		for pause := followPause; ; {
			idle := time.Now()
			select {
			case <-f.wake:
			case <-time.After(followEvery):
			case <-stopped:
				return
			}
			began, found := time.Now(), false
			s.serve(func() { found = s.catchUp(true) })
			// A scan can raise events of its own, by lending itself a permission.
			if pause = min(2*pause, maxFollowPause); found || began.Sub(idle) > followPause {
				pause = followPause
			}
			time.Sleep(max(pause, time.Since(began)))
		}
	}()
	return func() {
		close(stopped)
		s.history.Mounted("")
		if s.catchUp(false); len(f.changed) > 0 {
			s.notify("changed in the workspace while the stage ran: " + listPaths(f.changed))
		}
	}
}

// catchUp reports whether anything had changed.
func (s *supervisor) catchUp(running bool) bool {
	f, refused := s.follower, false
	paths, behind, err := s.history.FollowWorkspace(func() (err error) {
		if running && f.overlay {
			err = s.cage.Refresh()
		}
		refused = err != nil
		return err
	})
	if behind {
		f.nudge()
	}
	// The cage refuses when it has just ended.
	if err != nil && !refused {
		s.notify(fmt.Sprintf("the stage could not follow the workspace: %v", err))
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, path := range paths {
		for i := strings.LastIndexByte(path, '/'); i > 0 && tree.InGit(path[:i]); i = strings.LastIndexByte(path, '/') {
			path = path[:i]
		}
		f.changed, f.untold = note(f.changed, path), note(f.untold, path)
	}
	return len(paths) > 0
}

// note adds a path to a list that is only long enough to show that there are more.
func note(list []string, path string) []string {
	if len(list) > maxTold || slices.Contains(list, path) {
		return list
	}
	return append(list, path)
}

func listPaths(paths []string) string {
	var quoted []string
	for _, path := range paths[:min(len(paths), maxTold)] {
		quoted = append(quoted, strconv.Quote(path))
	}
	if len(paths) > maxTold {
		return strings.Join(quoted, ", ") + " and more"
	}
	return strings.Join(quoted, ", ")
}

// workspaceNews returns what to tell the agent of a stage, at an event that can carry it.
func (s *supervisor) workspaceNews(e agent.Event) string {
	f := s.follower
	if f == nil || e.Kind != agent.Prompt && e.Kind != agent.BeforeTool && e.Kind != agent.AfterTool {
		return ""
	}
	s.catchUp(true)
	f.mu.Lock()
	defer f.mu.Unlock()
	// The cage must not learn even the names in a hidden folder.
	paths := slices.DeleteFunc(f.untold, func(path string) bool {
		return slices.ContainsFunc(s.Policy.Hide, func(hidden string) bool { return tree.Within(s.Path+"/"+path, realPath(hidden)) })
	})
	if f.untold = nil; len(paths) == 0 {
		return ""
	}
	git := ""
	if slices.Contains(paths, ".git") {
		git = " If you have staged changes in git, HEAD may have moved from under them: run `git reset` and stage them again before you commit."
	}
	return "[belay] You are working in a stage, and someone has changed the real workspace: " + listPaths(paths) + ". " +
		"The files that you have not written show the new content, so read them again before you rely on them. " +
		"The others are merged when the stage is committed." + git
}
