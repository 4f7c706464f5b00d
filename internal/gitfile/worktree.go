package gitfile

import "path"

// WorkTree returns the work tree that the config of the git folder dir names, as a
// submodule's does, or "". bare is set if it says that there is none.
func WorkTree(dir string, config []byte) (tree string, bare bool) {
	settings, _ := ParseConfig(config) // git does nothing with a broken one
	for _, s := range settings {
		if s.Key == "core.bare" {
			bare = s.Bare || s.Value == "true"
		} else if s.Key == "core.worktree" && s.Value != "" {
			if tree = path.Clean(s.Value); !path.IsAbs(tree) {
				tree = path.Join(dir, tree)
			}
		}
	}
	return tree, bare
}
