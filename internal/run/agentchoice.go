package run

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-sh/belay/internal/agent"
	"github.com/belay-sh/belay/internal/cage/plan"
	"github.com/belay-sh/belay/internal/egress/hosts"
	"github.com/belay-sh/belay/internal/policy"
	"github.com/belay-sh/belay/internal/tree"
)

// profiles returns the built-in profiles with what the policy adds, the user's own first.
func profiles(p *policy.Policy) []agent.Profile {
	all := agent.Profiles()
	for _, own := range p.Agents {
		profile := agent.Profile{Name: own.Name, Commands: []string{own.Name}}
		if i := slices.IndexFunc(all, func(other agent.Profile) bool { return other.Name == own.Name }); i >= 0 {
			profile = all[i]
			all = slices.Delete(all, i, i+1)
		}
		profile.Commands = slices.Concat(profile.Commands, own.Commands)
		profile.Hosts = slices.Concat(profile.Hosts, own.AllowHosts)
		profile.URLVariables = slices.Concat(profile.URLVariables, own.URLVariables)
		profile.Args = slices.Concat(profile.Args, own.Args)
		if len(own.Unattended) > 0 {
			profile.Unattended = own.Unattended
		}
		all = slices.Insert(all, 0, profile)
	}
	return all
}

// chooseAgent returns nil if a command has no profile. A policy file's choice is only
// for commands that name no agent.
func chooseAgent(p *policy.Policy, words []string) (*agentRun, error) {
	if p.Agent == policy.NoAgent {
		return nil, nil
	}
	all := profiles(p)
	chosen := slices.IndexFunc(all, func(profile agent.Profile) bool { return profile.Name == p.Agent })
	if chosen < 0 && p.Agent != "" {
		var names []string
		for _, profile := range all {
			names = append(names, profile.Name)
		}
		return nil, fmt.Errorf("there is no profile for the agent %q; choose from %s or %s, or add one under [[agents]] in the policy", p.Agent, strings.Join(names, ", "), policy.NoAgent)
	}
	for i, profile := range all {
		if command, ok := profile.Starts(words); ok && (i == chosen || !slices.Contains(p.ByFlag, "agent")) {
			return &agentRun{Profile: profile, command: command, named: true}, nil
		}
	}
	if chosen < 0 {
		return nil, nil
	}
	return &agentRun{Profile: all[chosen], command: agent.Command{Program: words}}, nil
}

// addOwnProfile adds to the policy the variables and paths of the user's own profile.
// The run's own rules come first.
func addOwnProfile(p *policy.Policy, name string) error {
	i := slices.IndexFunc(p.Agents, func(own policy.Agent) bool { return own.Name == name })
	if i < 0 {
		return nil
	}
	own, ruled := p.Agents[i], slices.Concat(p.Read, p.Write, p.Hide)
	skipped := func(path string) bool {
		_, err := os.Stat(path)
		return errors.Is(err, fs.ErrNotExist) || slices.Contains(ruled, path) ||
			slices.ContainsFunc(p.Hide, func(dir string) bool { return tree.Within(path, dir) })
	}
	for _, path := range own.Write {
		// An agent cannot make its own folder in a home that is read-only.
		if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
			if err := os.MkdirAll(path, 0o700); err != nil {
				return err
			}
		}
	}
	p.Env = slices.Concat(own.Env, p.Env)
	p.Read = slices.Concat(p.Read, slices.DeleteFunc(slices.Clone(own.Read), skipped))
	p.Write = slices.Concat(p.Write, slices.DeleteFunc(slices.Clone(own.Write), skipped))
	return nil
}

// installation returns what the cage must be given to start an agent that is installed
// where it would not see it: in a temporary folder, or in a strict home.
func (s *supervisor) installation(a *agentRun) (paths []string) {
	candidates := []string{a.command.Program[0]}
	if !strings.Contains(candidates[0], "/") {
		candidates = filepath.SplitList(a.place.Getenv("PATH"))
		for i := range candidates {
			candidates[i] = filepath.Join(candidates[i], a.command.Program[0])
		}
	}
	i := slices.IndexFunc(candidates, func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
	})
	if !a.named || i < 0 || !filepath.IsAbs(candidates[i]) || s.isWritable(realPath(filepath.Dir(candidates[i]))) {
		return nil
	}
	unseen := plan.SharedTemp()
	if s.Policy.StrictHome {
		unseen = append(unseen, s.Env.Home)
	}
	for _, path := range []string{candidates[i], realPath(candidates[i])} {
		if before, _, ok := strings.Cut(path, "/node_modules/"); ok {
			path = before + "/node_modules"
		}
		isIn := func(dir string) bool { return tree.Within(path, dir) }
		if slices.ContainsFunc(unseen, isIn) && !slices.ContainsFunc(s.Policy.Hide, isIn) && !s.isWritable(realPath(path)) {
			paths = append(paths, path)
		}
	}
	return paths
}

// urlHost returns the host and port of an http or https URL.
func urlHost(url string) (host hosts.Host, port int, ok bool) {
	scheme, rest, _ := strings.Cut(strings.TrimSpace(url), "://")
	usual := map[string]int{"http": 80, "https": 443}[strings.ToLower(scheme)]
	if i := strings.IndexAny(rest, `/\?#`); i >= 0 {
		rest = rest[:i]
	}
	host, port, bad := hosts.ParseAuthority(rest[strings.LastIndexByte(rest, '@')+1:])
	if port == 0 {
		port = usual
	}
	return host, port, bad == nil && usual != 0
}

// urlRule returns the rule that allows a base URL, or "".
func urlRule(url string) string {
	host, port, ok := urlHost(url)
	if !ok {
		return ""
	}
	return hosts.RuleFor(host, port)
}
