package run

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-sh/belay/internal/cage"
	"github.com/belay-sh/belay/internal/guard"
	"github.com/belay-sh/belay/internal/secret"
	"github.com/belay-sh/belay/internal/tree"
)

// beginCage starts to build the cage that the policy describes.
func (s *supervisor) beginCage(cmd Command) (err error) {
	spec := s.baseSpec(cmd.Args, cmd.Dir)
	spec.Suspend, spec.Rewrite = s.suspend, s.rewriteConfig
	spec.Stdin, spec.Stdout, spec.Stderr = cmd.stdin, cmd.output, cmd.output
	if err := s.applyStage(&spec); err != nil {
		return err
	}
	// Limits come first: they may move this process to another cgroup, or make it root for a moment.
	if err := s.prepareLimits(&spec); err != nil {
		return err
	}
	if s.cage, err = cage.Begin(spec, s.completeSpec); err != nil {
		return err
	}
	if err = s.agent.linkHook(s.cage); err != nil {
		_ = s.cage.Close()
	}
	return err
}

func (s *supervisor) completeSpec(spec *cage.Spec) error {
	p := &s.Policy
	spec.Guard = cage.Guard{Programs: append(shells(), s.guard.programs()...), Noted: guard.DestructivePrograms(), Judge: s.judgeLaunch}
	s.hideSnapshots(spec)
	spec.HostEnv = os.Environ()
	spec.Env, s.withheld = secret.Filter(s.egress.Env(withPWD(os.Environ(), spec.Dir)), p.Env)
	named := tree.Paths(slices.Concat(p.Read, p.Write, p.Hide))
	if s.guard.role().ReadOnly {
		// Of two rules for one path the tighter wins, and none may lie beneath it.
		spec.Read = slices.Concat(p.Read, []string{s.Path})
		spec.Write = slices.DeleteFunc(slices.Clone(p.Write), func(path string) bool { return tree.Within(realPath(path), s.Path) })
	} else if shared := s.history.SharedGit; shared != "" && (len(named) == 0 || !named.Covers(shared)) {
		spec.Write = slices.Concat(p.Write, []string{shared})
		spec.ReadOnlyIfAble = slices.DeleteFunc(othersInSharedGit(shared, s.Path), func(path string) bool { return slices.Contains(named, path) })
	}
	if err := s.leadGit(spec); err != nil {
		return err
	}
	s.agent.completeSpec(spec)
	if err := s.applyStage(spec); err != nil {
		return err
	}
	s.hideSources(spec)
	return s.prepareHome(spec)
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
