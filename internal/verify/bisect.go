package verify

// Bisect searches the states 0 to last, of which the first is known to pass and the
// last to fail. It returns a passing state and a later failing one, with nothing
// between them but states whose verdict is unknown. An error from check ends the search.
func Bisect(last int, check func(state int) (Status, error)) (good, bad int, err error) {
	skipped := map[int]bool{}
	for bad = last; ; {
		// The state nearest to the middle that has not been tried.
		middle, next := (good+bad)/2, -1
		for distance := 0; distance < bad-good && next < 0; distance++ {
			for _, state := range []int{middle - distance, middle + distance} {
				if good < state && state < bad && !skipped[state] {
					next = state
				}
			}
		}
		if next < 0 {
			return good, bad, nil
		}
		switch status, err := check(next); {
		case err != nil:
			return good, bad, err
		case status == Pass:
			good = next
		case status == Fail:
			bad = next
		default:
			skipped[next] = true
		}
	}
}
