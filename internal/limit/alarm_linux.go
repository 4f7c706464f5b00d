package limit

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// wakeAfter has the kernel send this process SIGCONT, then and every second from
// then on. Go's timers stand still in a stopped process.
func wakeAfter(after time.Duration) (timer int32, err error) {
	// struct sigevent, in which a notify of 0 asks for a signal.
	event := struct {
		value          uint64
		signal, notify int32
		_              [48]byte
	}{signal: int32(unix.SIGCONT)}
	if _, _, errno := unix.Syscall(unix.SYS_TIMER_CREATE, unix.CLOCK_MONOTONIC, uintptr(unsafe.Pointer(&event)), uintptr(unsafe.Pointer(&timer))); errno != 0 {
		return 0, errno
	}
	when := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(after)), Interval: unix.Timespec{Sec: 1}}
	if _, _, errno := unix.Syscall6(unix.SYS_TIMER_SETTIME, uintptr(timer), 0, uintptr(unsafe.Pointer(&when)), 0, 0, 0); errno != 0 {
		dropAlarm(timer)
		return 0, errno
	}
	return timer, nil
}

func dropAlarm(timer int32) { _, _, _ = unix.Syscall(unix.SYS_TIMER_DELETE, uintptr(timer), 0, 0) }
