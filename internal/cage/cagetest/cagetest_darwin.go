package cagetest

import "os/exec"

// probe fails inside another sandbox, as they do not nest.
func probe() error {
	return exec.Command("/usr/bin/sandbox-exec", "-p", "(version 1) (allow default)", "/usr/bin/true").Run()
}
