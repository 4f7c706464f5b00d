package usertest

import "os/exec"

// There are no network namespaces here.
func goOffline(*exec.Cmd)  {}
func finishOffline() error { return nil }
