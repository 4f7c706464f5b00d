package run

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/belay-sh/belay/internal/agent"
	"github.com/belay-sh/belay/internal/agentstate"
	"github.com/belay-sh/belay/internal/audit"
	"github.com/belay-sh/belay/internal/cage"
	"github.com/belay-sh/belay/internal/cage/plan"
)

// An agentRun is a profile as one run applies it.
type agentRun struct {
	agent.Profile
	command agent.Command
	// named is set if the command is the agent's own, and so takes its arguments.
	named bool
	place agent.Place
	state *agentstate.State
	view  agentstate.View
	// args and env are the command's, with what the profile adds.
	args, env []string
	hook      []string
	// guest is set if a session starts the command later.
	guest *guest
	// heard is set once a hook has reported.
	heard atomic.Bool
	// approved holds the hosts that the user has opened since the start.
	approved  atomic.Pointer[[]string]
	questions questions
	// missed holds the unneeded hosts that a tool call may have wanted.
	missed sync.Map
}

// openAgent applies the command's profile, if it has one, to the run's policy.
func (s *supervisor) openAgent(cmd Command) (err error) {
	if cmd.guest != nil {
		cmd.Args = cmd.guest
	}
	a, err := chooseAgent(&s.Policy, cmd.Args)
	if err != nil {
		return err
	}
	if s.Policy.Unattended && slices.Contains(s.Policy.ByFlag, "unattended") && (a == nil || !a.named || len(a.Unattended) == 0) {
		return fmt.Errorf("--unattended: belay knows no flag that stops the prompts of %q; pass the agent's own, or add its commands and unattended_args under [[agents]] in the policy", cmd.Args[0])
	}
	if a == nil {
		return nil
	}
	if cmd.guest != nil {
		a.guest = new(guest)
	}
	// The caller's workspace may serve other commands.
	own := *s.Workspace
	s.Workspace = &own
	if err := s.prepareAgent(a, cmd); err != nil {
		return fmt.Errorf("prepare the cage for %s: %w", a.Name, err)
	}
	s.agent = a
	return nil
}

func (s *supervisor) prepareAgent(a *agentRun, cmd Command) (err error) {
	p := &s.Policy
	if err := addOwnProfile(p, a.Name); err != nil {
		return err
	}
	p.Env = slices.Concat(p.Env, a.command.Env)
	set := cage.Spec{Env: os.Environ()}
	setEnv(&set, slices.DeleteFunc(slices.Clone(p.Env), func(entry string) bool { return !strings.Contains(entry, "=") }))
	a.place = agent.Place{Home: s.Env.Home, Workspace: s.workDir(), Dir: s.inCage(cmd.Dir), Env: set.Env, ReadFile: s.readForAgent}
	if a.place.Dir == "" {
		a.place.Dir = s.workDir()
	}
	base := s.Env.StateDir + "-agents"
	config := agentstate.Config{
		Base: base, Kept: filepath.Join(base, "kept", filepath.Base(s.storeDir()), a.Name), Memory: filepath.Join(s.storeDir(), "agents", a.Name),
		Mounts: p.Mounts(), Workspace: s.Path, Write: p.Write, Hide: p.Hide, Notify: s.notify,
	}
	if a.Folders != nil {
		config.Folders = a.Folders(a.place)
	}
	if a.state, err = agentstate.Open(config); err != nil {
		return err
	}
	s.onClose(a.state.Close)

	a.hook = []string{plan.ProgramPath, "hook", a.Name}
	if !config.Mounts {
		a.hook[0] = filepath.Join(a.state.Fixed(), plan.BinName, "belay")
	}
	var in agent.Injection
	if a.Inject != nil {
		in, err = a.Inject(agent.Launch{
			Place: a.place, Args: a.command.Args, Named: a.named, Unattended: p.Unattended, Mounts: config.Mounts,
			ResultHooks: len(p.Guard.Hooks) > 0,
			Hook:        a.hook, Fixed: a.state.Fixed(), Note: s.note(), At: a.state.At, List: listNames,
		})
		if err != nil {
			return err
		}
	}
	for _, notice := range in.Notices {
		s.notify(notice)
	}
	a.args, a.env = a.arguments(in.Args, p.Unattended), slices.Concat(a.Env, in.Env)
	s.lendKeys(a, in)
	p.AllowHosts = slices.Concat(p.AllowHosts, a.Hosts, s.baseHosts(a, in.URLs))
	a.view, err = a.state.Fill(in.Files)
	a.view.Read = append(a.view.Read, s.installation(a)...)
	return err
}

// arguments returns the whole command. injected, if not nil, replaces the user's arguments.
func (a *agentRun) arguments(injected []string, unattended bool) []string {
	if !a.named {
		return a.command.Program
	}
	args, added := a.command.Args, a.Args
	if injected != nil {
		args = injected
	}
	// Some agents refuse a flag that is given twice.
	if unattended && !a.IsChore(a.command.Args) && (len(a.Unattended) != 1 || !slices.Contains(args, a.Unattended[0])) {
		added = slices.Concat(added, a.Unattended)
	}
	return slices.Concat(a.command.Program, added, args)
}

// baseHosts returns the rules for the base URLs in the agent's variables, and for more.
func (s *supervisor) baseHosts(a *agentRun, more []string) (rules []string) {
	add := func(where, url string) {
		if rule := urlRule(url); rule != "" {
			rules = append(rules, rule)
		} else if url != "" {
			s.notify(where + " is not an http or https URL of one host, so no host is allowed for it")
		}
	}
	for _, name := range a.URLVariables {
		add(name, a.place.Getenv(name))
	}
	for _, url := range more {
		add("a base URL in the agent's settings", url)
	}
	return rules
}

// readForAgent reads a file whose content the cage will get, so it follows no link that
// a cage can have planted.
func (s *supervisor) readForAgent(path string) ([]byte, error) {
	for _, dir := range append([]string{s.Path, s.workDir()}, s.Policy.Write...) {
		if name, ok := strings.CutPrefix(path, dir+"/"); ok {
			return agentstate.ReadBeneath(dir, name)
		}
	}
	return agentstate.ReadFile(path)
}

func listNames(dir string) (names []string) {
	entries, _ := os.ReadDir(dir) // the agent could not list it either
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names
}

// completeSpec adds the profile to a cage. Like the methods below, it may be called on nil.
func (a *agentRun) completeSpec(spec *cage.Spec) {
	if a == nil {
		return
	}
	if a.guest == nil {
		spec.Args = a.args
	}
	spec.Read, spec.Write = slices.Concat(spec.Read, a.view.Read), slices.Concat(spec.Write, a.view.Write)
	for _, m := range a.view.Mounts {
		spec.Mounts = append(spec.Mounts, plan.Mount(m))
	}
	setEnv(spec, a.env)
}

// linkHook leads the hook's path to a cage with no mounts, whose own folder had no name
// when the agent's settings were written.
func (a *agentRun) linkHook(c *cage.Cage) error {
	if a == nil || a.state.Mounts {
		return nil
	}
	for _, name := range []string{plan.BinName, plan.SocketName} {
		if err := os.Symlink(filepath.Join(c.TempDirs()[0], name), filepath.Join(a.state.Fixed(), name)); err != nil {
			return fmt.Errorf("put the hook in place: %w", err)
		}
	}
	return nil
}

// reportAgent leaves the refusals that the agent does not mind to the audit log.
func (s *supervisor) reportAgent(outcome *Outcome) {
	a := s.agent
	if a == nil {
		return
	}
	outcome.Refused = slices.DeleteFunc(outcome.Refused, func(r audit.Record) bool {
		host, _, _ := strings.Cut(r.Subject, ":")
		_, missed := a.missed.Load(host)
		return r.Kind == audit.Network && !missed && slices.Contains(a.Unneeded, host)
	})
}

// checkHeard says so if no hook has reported. The audit log must still be open.
func (s *supervisor) checkHeard(status int) {
	a := s.agent
	if a == nil || a.guest != nil || a.Inject == nil || a.heard.Load() || a.IsChore(a.command.Args) || status >= StatusFailed && status <= StatusNotFound {
		return
	}
	s.audit.Add(audit.Record{Kind: audit.Guard, Verdict: audit.Warn, Via: viaHook, Subject: a.Name, Reason: "no hook reported"})
	s.notify(fmt.Sprintf("warning: no hook of %s reported in. If it got as far as a conversation, the cage and the guard at exec held, "+
		"but its tool calls were not judged or made steps; update it, and see that no setting turns hooks off", a.Name))
}
