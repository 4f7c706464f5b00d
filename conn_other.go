//go:build !unix

package belay

import "syscall"

func ownSession() *syscall.SysProcAttr { return nil }
