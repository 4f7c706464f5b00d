package run

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"

	"github.com/belay-sh/belay/internal/audit"
	"github.com/belay-sh/belay/internal/cage"
	"github.com/belay-sh/belay/internal/history"
	"github.com/belay-sh/belay/internal/policy"
	"github.com/belay-sh/belay/internal/secret"
)

// An aside is a command that belay runs for its own ends, in a cage of its own. It has
// the policy's grants, credentials, guard and limits, and no agent's profile, terminal, published
// port, socket or history.
type aside struct {
	args  []string
	dir   string
	audit *audit.Recorder
	// view, if not zero, takes the place of the workspace.
	view View
	// adjust, if set, has the last word on the cage. It may be called more than once.
	adjust         func(*cage.Spec) error
	stdout, stderr io.Writer
}

// runAside returns the command's status. It kills the command when ctx is done.
func (w *Workspace) runAside(ctx context.Context, a aside) (status int, err error) {
	own := *w
	own.Policy.Publish, own.Notify = nil, nil
	s := &supervisor{Workspace: &own, audit: a.audit, history: new(history.History)}
	if a.view != (View{}) {
		s.follower = &follower{view: a.view}
	}
	defer func() {
		for _, closer := range slices.Backward(s.closers) {
			closer()
		}
	}()
	s.openGuard()
	if err := s.openNetwork(); err != nil {
		return 0, err
	}
	if s.origin != "" {
		if s.history, err = w.Open(); err != nil {
			return 0, err
		}
		if err := errors.Join(s.checkOrigin(), s.history.Close()); err != nil {
			return 0, err
		}
	}
	spec := s.baseSpec(a.args, a.dir)
	spec.Background = true
	if spec.Stdin, err = os.Open(os.DevNull); err != nil {
		return 0, err
	}
	s.onClose(func() { _ = spec.Stdin.Close() })
	if spec.Stdout, err = s.pipeTo(a.stdout); err != nil {
		return 0, err
	}
	if spec.Stderr, err = s.pipeTo(a.stderr); err != nil {
		return 0, err
	}
	if err := s.adjustAside(&spec, a); err != nil {
		return 0, err
	}
	if err := s.prepareLimits(&spec); err != nil {
		return 0, err
	}
	if s.cage, err = cage.Begin(spec, func(spec *cage.Spec) error { return s.completeAside(spec, a) }); err != nil {
		return 0, err
	}
	s.onClose(func() { _ = s.cage.Close() })
	if err := s.cage.Finish(); err != nil {
		return 0, err
	}
	_ = s.cage.Listener().Close()
	s.allowApproved(false)
	for _, start := range s.onStart {
		start()
	}
	defer context.AfterFunc(ctx, func() { _ = s.cage.Close() })()
	return s.cage.Run()
}

// baseSpec is what every cage of the policy starts from.
func (s *supervisor) baseSpec(args []string, dir string) cage.Spec {
	p := &s.Policy
	return cage.Spec{
		Workspace: s.Path, Dir: dir, Home: s.Env.Home, Private: []string{s.Env.StateDir, s.Env.ConfigDir},
		Read: p.Read, Write: p.Write, Hide: p.Hide, Sockets: p.Sockets,
		User: p.User, Network: network{s.egress}, Args: args, Tier: tierOf(p.Cage), Ports: portsOf(p),
	}
}

func tierOf(name string) cage.Tier {
	return map[string]cage.Tier{policy.CageLandlock: cage.Landlock, policy.CageSeatbelt: cage.Seatbelt}[name]
}

func (s *supervisor) completeAside(spec *cage.Spec, a aside) error {
	spec.Guard = cage.Guard{Programs: s.guard.programs(), Judge: func(l cage.Launch) (cage.Lull, error) {
		_, refusal := s.guard.judgeLaunch(l)
		return cage.Lull{}, refusal
	}}
	s.hideSnapshots(spec)
	spec.HostEnv = os.Environ()
	spec.Env, _ = secret.Filter(s.egress.Env(withPWD(os.Environ(), spec.Dir)), s.Policy.Env)
	if shared := sharedGit(s.Path); shared != "" && s.follower != nil {
		spec.Read = append(slices.Clip(spec.Read), shared)
	}
	if err := s.adjustAside(spec, a); err != nil {
		return err
	}
	s.hideSources(spec)
	return s.prepareHome(spec)
}

func (s *supervisor) adjustAside(spec *cage.Spec, a aside) error {
	if err := s.applyStage(spec); err != nil || a.adjust == nil {
		return err
	}
	return a.adjust(spec)
}

// pipeTo returns a file whose content has all gone to w once the run is closed.
func (s *supervisor) pipeTo(w io.Writer) (*os.File, error) {
	r, f, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	var copying sync.WaitGroup
	copying.Go(func() {
		_, _ = io.Copy(w, r) // the command finds its output closed
		_ = r.Close()
	})
	s.onClose(func() {
		_ = f.Close()
		copying.Wait()
	})
	return f, nil
}

var errInterrupted = errors.New("interrupted")

// endingSignals is never empty, which would mean all: Go does not inherit an ignored SIGTERM.
func endingSignals() []os.Signal {
	return append(slices.DeleteFunc([]os.Signal{syscall.SIGINT, syscall.SIGHUP}, signal.Ignored), syscall.SIGTERM)
}

// interruptibly gives work a context that a signal ends, since an aside gets none itself.
func interruptibly(ctx context.Context, work func(context.Context) error) error {
	inner, stop := signal.NotifyContext(ctx, endingSignals()...)
	defer stop()
	err := work(inner)
	if inner.Err() != nil && ctx.Err() == nil {
		return errInterrupted
	}
	return err
}
