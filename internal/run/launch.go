package run

import (
	"errors"

	"github.com/belay-sh/belay/internal/cage"
)

// judgeLaunch is the one path at exec: judge, then checkpoint.
func (s *supervisor) judgeLaunch(l cage.Launch) (lull cage.Lull, _ error) {
	destructive, err := s.guard.judgeLaunch(l)
	if err != nil {
		return lull, err
	}
	err = errors.New("the run is ending")
	s.serve(func() { err = s.beforeLaunch(l, destructive) })
	return s.steps.lull(l, destructive), err
}
