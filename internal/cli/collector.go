package cli

import (
	"os"
	"runtime"
	"runtime/debug"
)

// delayCollection puts off the first garbage collection from 4 MiB of heap to
// 32. Most commands end before that, having loaded things that stay in use.
func delayCollection() {
	if os.Getenv("GOGC") != "" {
		return
	}
	usual := debug.SetGCPercent(800)
	runtime.AddCleanup(new([32]byte), func(percent int) { debug.SetGCPercent(percent) }, usual)
}
