package plan

import (
	"flag"
	"os"
	"testing"
)

// The property tests take the same cases each time, unless -rapid.seed says otherwise.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}
