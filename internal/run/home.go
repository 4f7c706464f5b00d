package run

import "github.com/belay-sh/belay/internal/cage"

// prepareHome sets how the cage that is about to be built sees the user's files.
func (s *supervisor) prepareHome(spec *cage.Spec) error {
	spec.Strict = s.Policy.StrictHome
	return nil
}
