//go:build linux

package main

import (
	"runtime"
	"testing"

	"github.com/belay-sh/belay/internal/usertest"
)

func TestMain(m *testing.M) {
	// go test caches results by the test binary, so belay's code has to be in it.
	runtime.KeepAlive(main)
	usertest.Main(m)
}
