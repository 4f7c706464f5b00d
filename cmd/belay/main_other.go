//go:build !linux && !darwin

package main

import (
	"fmt"
	"os"
	"runtime"
)

func main() {
	fmt.Fprintf(os.Stderr, "belay: %s is unsupported, so nothing was run; use Linux, WSL 2 or macOS\n", runtime.GOOS)
	os.Exit(125)
}
