package run

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-sh/belay/internal/cage"
	"github.com/belay-sh/belay/internal/policy"
	"github.com/belay-sh/belay/internal/secret"
	"github.com/belay-sh/belay/internal/tree"
)

// spec translates the policy for the cage.
func (s *supervisor) spec(cmd Command) (cage.Spec, error) {
	p := &s.Policy
	spec := cage.Spec{
		Workspace: s.Path, Dir: cmd.Dir, Home: s.Env.Home, Private: []string{s.Env.StateDir, s.Env.ConfigDir},
		Read: p.Read, Write: p.Write, Hide: p.Hide, Sockets: p.Sockets,
		User: p.User, Network: network{s.egress}, Args: cmd.Args, Suspend: s.suspend, Rewrite: s.rewriteConfig,
	}
	spec.Guard = cage.Guard{Programs: shells(), Judge: s.judgeLaunch}
	if p.Cage == policy.CageLandlock {
		spec.Tier = cage.Landlock
	}
	spec.HostEnv = os.Environ()
	spec.Env, s.withheld = secret.Filter(s.egress.Env(withPWD(os.Environ(), cmd.Dir)), p.Env)
	named := tree.Paths(slices.Concat(p.Read, p.Write, p.Hide))
	if shared := s.history.SharedGit; shared != "" && (len(named) == 0 || !named.Covers(shared)) {
		guarded := slices.DeleteFunc(othersInSharedGit(shared, s.Path), func(path string) bool { return slices.Contains(named, path) })
		spec.Write, spec.Read = slices.Concat(p.Write, []string{shared}), slices.Concat(p.Read, guarded)
	}
	if err := s.prepareHome(&spec); err != nil {
		return spec, err
	}
	err := s.prepareLimits(&spec)
	return spec, err
}

// othersInSharedGit lists what a linked worktree has no business writing in the
// git folder that it shares: other worktrees' state. Hooks and config are sealed.
func othersInSharedGit(shared, workspace string) (paths []string) {
	own := pointer(filepath.Join(workspace, ".git"), "gitdir: ")
	names := []string{"config.worktree", "modules", "HEAD", "index"}
	worktrees, _ := os.ReadDir(filepath.Join(shared, "worktrees"))
	for _, e := range worktrees {
		names = append(names, filepath.Join("worktrees", e.Name()))
	}
	for _, name := range names {
		path := filepath.Join(shared, name)
		// A grant follows symlinks, and an earlier run could have made this one.
		if info, err := os.Lstat(path); err == nil && path != own && (info.IsDir() || info.Mode().IsRegular()) {
			paths = append(paths, path)
		}
	}
	return paths
}

// withPWD corrects PWD if the command starts in another folder than belay did.
func withPWD(env []string, dir string) []string {
	i := slices.IndexFunc(env, func(v string) bool { return strings.HasPrefix(v, "PWD=") })
	if i >= 0 {
		if real, _ := filepath.EvalSymlinks(env[i][len("PWD="):]); real != dir {
			env[i] = "PWD=" + dir
		}
	}
	return env
}
