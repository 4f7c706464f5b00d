// Package cagetest helps tests that build real cages.
package cagetest

import (
	"os"
	"testing"
)

// UID is the uid and gid that tests run as when root starts them.
const UID = 65529

// Require skips the test on a machine that cannot build a cage, or fails it
// there if BELAY_TEST_NO_SKIP=1 or CI=true is set.
func Require(t testing.TB) {
	t.Helper()
	if err := probe(); err != nil {
		Unavailable(t, "no cage can be built here: %v", err)
	}
}

// Unavailable skips the test, or fails it where [Require] would.
func Unavailable(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("BELAY_TEST_NO_SKIP") == "1" || os.Getenv("CI") == "true" {
		t.Fatalf(format, args...)
	}
	t.Skipf(format, args...)
}
