package run

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/belay-sh/belay/internal/cage"
	"github.com/belay-sh/belay/internal/cage/account"
	"github.com/belay-sh/belay/internal/limit"
)

// countEvery is how often processes are counted against RLIMIT_NPROC, whose
// refusals the kernel does not record.
const countEvery = 250 * time.Millisecond

const sweepAfter = 20 * time.Millisecond

// limits is what a run keeps about them.
type limits struct {
	group *limit.Group
	// rlimit is the cap on processes, if RLIMIT_NPROC rather than the group enforces it.
	rlimit int
	// exact is the kernel's figure for --procs, which counts the init's threads too.
	exact atomic.Uint64
}

// prepareLimits adds the policy's limits to the cage that is about to be built.
func (s *supervisor) prepareLimits(spec *cage.Spec) error {
	asked := limit.Limits{Memory: s.Policy.Memory, Procs: s.Policy.Procs, CPUs: s.Policy.CPUs}
	// Without a user namespace, the rlimit would count all of the user's programs.
	perCage := spec.Tier == cage.Full
	if perCage && asked.Procs == 0 {
		s.limits.rlimit = limit.DefaultProcs()
		spec.Procs = s.limits.rlimit
	}
	if asked == (limit.Limits{}) {
		return nil
	}

	err := account.AsRoot(func() (err error) {
		s.limits.group, err = limit.Create(asked)
		if failure, ok := errors.AsType[*limit.Error](err); ok && failure.OfProcs() && perCage {
			s.limits.rlimit, asked.Procs = asked.Procs, 0
			s.limits.group, err = limit.Create(asked)
		}
		return err
	})
	if err != nil {
		return err
	}
	s.onClose(func() {
		if err := account.AsRoot(s.limits.group.Close); err != nil {
			s.notify(fmt.Sprintf("%v; the next run will try again", err))
		}
	})
	for _, path := range append([]string{spec.Workspace}, spec.Write...) {
		if real, err := filepath.EvalSymlinks(path); err == nil && s.limits.group.Exposed(real) {
			return fmt.Errorf("with %q writable, the command could lift its own limits; grant only the folders that it needs", path)
		}
	}
	spec.Admit = s.admit
	return nil
}

// watchLimits is called as the command starts, and its result once every caged
// process is gone. That fills in Limits, and Status after a timeout.
func (s *supervisor) watchLimits() (finish func(*Outcome)) {
	kill := func() { _ = s.cage.Close() }
	var timeout *limit.Timeout
	if s.Policy.Timeout > 0 {
		var err error
		if timeout, err = limit.NewTimeout(limit.Tree{Root: s.cage.PID(), Pause: s.cage.Pause, Kill: kill}, s.Policy.Timeout, limit.Grace); err != nil {
			s.notify(err.Error())
			kill() // so the command never starts
		}
	}

	var aside sync.WaitGroup
	over, reached := make(chan struct{}), false
	aside.Go(func() {
		if s.limits.group == nil {
			// A short run with no limits has no time to spare for others' cgroups.
			select {
			case <-over:
				return
			case <-time.After(sweepAfter):
			}
		}
		_ = account.AsRoot(func() error { limit.Sweep(); return nil })
		reached = s.limits.rlimit > 0 && s.awaitCap(over)
	})
	return func(outcome *Outcome) {
		expired := timeout != nil && timeout.Stop()
		close(over)
		aside.Wait()
		if expired {
			outcome.Status, outcome.Signal = StatusTimedOut, 0
			outcome.Limits = append(outcome.Limits, fmt.Sprintf("--timeout %s ended the run", shortDuration(s.Policy.Timeout)))
		}
		var hits limit.Hits
		if s.limits.group != nil {
			hits = s.limits.group.Hits()
		}
		outcome.Limits = append(outcome.Limits, s.describeHits(hits, reached, outcome)...)
	}
}

// awaitCap reports whether the command is seen at its rlimit before over is closed.
func (s *supervisor) awaitCap(over <-chan struct{}) bool {
	tick := time.NewTicker(countEvery)
	defer tick.Stop()
	for {
		select {
		case <-over:
			return false
		case <-tick.C:
		}
		if limit.Reaches(s.cage.PID(), cmp.Or(int(s.limits.exact.Load()), s.limits.rlimit)) {
			return true
		}
	}
}

func (s *supervisor) describeHits(hits limit.Hits, reached bool, outcome *Outcome) (lines []string) {
	p := &s.Policy
	say := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	switch {
	case hits.Killed > 0 && outcome.Signal == syscall.SIGKILL:
		say("--memory %s ended the run: the kernel killed the command", shortSize(p.Memory))
	case hits.Killed > 0:
		say("--memory %s was reached: the kernel killed %s", shortSize(p.Memory), counted(hits.Killed, "process", "processes"))
	}
	switch {
	case hits.Refused > 0:
		say("--procs %d was reached: the kernel refused %s", p.Procs, counted(hits.Refused, "new process or thread", "new processes or threads"))
	case reached && p.Procs == 0:
		say("the default cap of %d processes and threads was reached; raise it with --procs", s.limits.rlimit)
	case reached:
		say("--procs %d was reached", p.Procs)
	case s.limits.rlimit > 0 && p.Procs > 0 && outcome.Status != 0 && outcome.Status < StatusTimedOut:
		say("--procs %d was in force; without a cgroup, the kernel does not say whether it refused a process", p.Procs)
	}
	if hits.Throttled > 0 {
		say("--cpus %v slowed the command during %s of the run", p.CPUs, shortDuration(time.Duration(hits.Throttled)*100*time.Millisecond))
	}
	return lines
}

func counted(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return strconv.Itoa(n) + " " + many
}

// shortSize writes a size as the flag takes it.
func shortSize(size int64) string {
	for _, u := range []struct {
		name string
		size int64
	}{{"T", 1 << 40}, {"TB", 1e12}, {"G", 1 << 30}, {"GB", 1e9}, {"M", 1 << 20}, {"MB", 1e6}, {"K", 1 << 10}} {
		if size%u.size == 0 {
			return strconv.FormatInt(size/u.size, 10) + u.name
		}
	}
	return strconv.FormatInt(size, 10)
}

// shortDuration writes 2h for 2h0m0s.
func shortDuration(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}
