//go:build linux || darwin

// Command belay makes it safe to leave a coding agent running unattended.
package main

import (
	"os"

	"github.com/belay-sh/belay/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
