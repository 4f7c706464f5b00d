package history

import (
	"slices"

	"github.com/belay-sh/belay/internal/gitfile"
	"github.com/belay-sh/belay/internal/tree"
)

// A GitSetting holds the values of one key in the repository's config.
type GitSetting struct {
	// Present is what the last checkpoint has. Users is what the user last made it
	// while no run was alive, or else what the oldest checkpoint has.
	Present, Users []string
}

// GitSetting looks a key up, as gitfile.Setting spells it. Call it after Begin.
func (h *History) GitSetting(key string) (s GitSetting, err error) {
	path := ".git/config"
	if h.SharedGit != "" {
		path = tree.SharedGit + "/config"
	}
	values := func(c Checkpoint) (list []string) {
		settings, _ := gitfile.ParseConfig(h.view(c.Root, nil, &err).Read(path)) // a broken file sets nothing
		for _, setting := range settings {
			if setting.Key == key {
				list = append(list, setting.Value)
			}
		}
		return list
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	s.Present = values(h.log.Run(h.run).Tree)
	s.Users = s.Present
	steps := h.log.Steps
	if h.staging != nil {
		// What a stage takes over from the workspace may be a run's doing there.
		steps = h.staging.work.log.Steps
	}
	for i, step := range slices.Backward(steps) {
		if step.surelyUsers() && (step.Counts.Git > 0 || i == 0) && !slices.Equal(values(step.Before), values(step.After)) {
			s.Users = values(step.After)
			break
		} else if i == 0 {
			s.Users = values(step.Before)
		}
	}
	return s, err
}
