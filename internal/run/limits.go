package run

import (
	"errors"

	"github.com/belay-sh/belay/internal/cage"
)

// prepareLimits adds the policy's limits to the cage that is about to be built.
func (s *supervisor) prepareLimits(*cage.Spec) error {
	if p := &s.Policy; p.Memory != 0 || p.Procs != 0 || p.CPUs != 0 || p.Timeout != 0 {
		return errors.New("limits cannot be enforced here; run without them")
	}
	return nil
}

// watchLimits is called as the command starts, and its result once every caged
// process is gone. That fills in Limits, and Status after a timeout.
func (s *supervisor) watchLimits() (finish func(*Outcome)) { return func(*Outcome) {} }

// limits is what a run keeps about them.
type limits struct{}
