package cage

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/belay-sh/belay/internal/cage/proc"
)

// Borrow pauses the cage and lends its terminal to use. What use reads has come from the
// terminal itself since then: no caged process can push a keystroke.
func (c *Cage) Borrow(use func(Screen)) error {
	for _, fd := range []int{c.stdio[0], c.stdio[2]} {
		if _, err := unix.IoctlGetTermios(fd, unix.TCGETS); err != nil {
			return ErrNoTerminal
		}
	}
	fd, err := unix.Open("/dev/tty", unix.O_RDWR|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return ErrNoTerminal
	}
	t, screen := terminal{tty: fd}, Screen{File: os.NewFile(uintptr(fd), "/dev/tty")}
	defer func() { _ = screen.Close() }()
	resume, err := c.Pause()
	if err != nil {
		return err
	}
	defer resume()
	if holder := t.foreground(); holder != unix.Getpgrp() {
		if !c.contains(holder) {
			return ErrNoTerminal
		}
		t.give(unix.Getpgrp())
		defer t.give(holder)
	}

	before, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	if err != nil {
		return fmt.Errorf("read the terminal's modes: %w", err)
	}
	if size, err := unix.IoctlGetWinsize(fd, unix.TIOCGWINSZ); err == nil && before.Lflag&unix.ICANON == 0 {
		screen.Rows, screen.Columns = int(size.Row), int(size.Col)
	}
	raw := *before
	raw.Iflag, raw.Oflag, raw.Lflag = before.Iflag&unix.IUTF8, 0, 0
	raw.Cc[unix.VMIN], raw.Cc[unix.VTIME] = 1, 0
	// TCSETSF would wait for the output to drain, which the cage may have stopped.
	if err := errors.Join(unix.IoctlSetTermios(fd, unix.TCSETS, &raw), unix.IoctlSetInt(fd, unix.TCFLSH, unix.TCIFLUSH)); err != nil {
		return fmt.Errorf("set the terminal's modes: %w", err)
	}
	defer func() { _ = unix.IoctlSetTermios(fd, unix.TCSETS, before) }() // fails if the terminal is gone
	use(screen)
	return nil
}

// contains reports whether the host's process pid is in the cage.
func (c *Cage) contains(pid int) bool {
	if c.spec.Tier == Landlock {
		return c.procs.Contains(pid)
	}
	// Every caged process descends from the init.
	for pid > 1 && pid != c.PID() {
		pid, _ = strconv.Atoi(proc.Table{FD: unix.AT_FDCWD}.Field("/proc/"+strconv.Itoa(pid)+"/status", "PPid"))
	}
	return pid > 1
}
