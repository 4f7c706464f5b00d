//go:build linux

// Package agents tests belay in front of the real agents.
package agents

import (
	"runtime"
	"testing"

	"github.com/belay-sh/belay/internal/cli"
	"github.com/belay-sh/belay/internal/usertest"
)

func TestMain(m *testing.M) {
	// go test caches results by the test binary, so belay's code has to be in it.
	runtime.KeepAlive(cli.Main)
	usertest.MainOffline(m)
}
