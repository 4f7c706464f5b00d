//go:build unix

package belay

import "syscall"

// ownSession keeps Ctrl-C from the server, so that the client decides what becomes of
// the work.
func ownSession() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
