package run

import (
	"slices"
	"testing"
)

// With no cage at all, the probe must find every wall missing, and nothing else.
func TestProbeSeesNoCage(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("DECOY_API_KEY", "decoy")
	if err := (&Workspace{Path: home}).layDecoys(home); err != nil {
		t.Fatal(err)
	}
	addresses, stop, err := listenAsDecoys(home)
	defer stop()
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir(home) // a socket's whole path may be too long
	trials := trialsIn(home, addresses)
	var succeeded []bool
	var want []string
	for _, trial := range trials {
		if trial.Op == "unix" {
			trial.Target = []byte("notes/socket")
		}
		if succeeded = append(succeeded, trial.try()); !trial.allowed {
			want = append(want, "it could "+trial.what)
		}
	}
	if got := faultsIn(trials, succeeded); len(want) != 6 || !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
