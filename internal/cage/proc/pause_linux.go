package proc

import (
	"bytes"
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// pauseLimit bounds a pause of processes that keep waking each other.
	pauseLimit = 5 * time.Second
	// sleepGrace is how long a process may stay in an uninterruptible sleep before
	// it counts as stopped. It cannot run again without stopping first, and one that
	// waits for a stopped vfork child would never get that far.
	sleepGrace = 50 * time.Millisecond
)

// Pause stops every process but the init, and returns the function that lets
// those it stopped go on. After an error nothing is left stopped.
//
// Parents stop first and go on last, so that no shell sees its child stop.
func (t Table) Pause() (resume func(), err error) {
	var stopped []int
	resume = func() { t.resume(stopped) }
	asked := map[int]time.Time{}
	deadline := time.Now().Add(pauseLimit)
	for round, calm := 0, -1; ; round++ {
		list, err := t.List()
		if err == nil && time.Now().After(deadline) {
			err = errors.New("the caged processes do not stay stopped; end the one that keeps sending SIGCONT")
		}
		if err != nil {
			resume()
			return nil, err
		}
		running := map[int]bool{}
		for _, p := range list {
			running[p.PID] = !t.still(p, asked[p.PID])
		}
		busy := false
		for _, p := range list {
			busy = busy || running[p.PID]
			if !running[p.PID] || running[p.Parent] {
				continue
			}
			if err := t.Signal(p.PID, unix.SIGSTOP); err != nil {
				resume()
				return nil, err
			}
			if asked[p.PID].IsZero() {
				asked[p.PID] = time.Now()
				stopped = append(stopped, p.PID)
			}
		}
		switch {
		case busy:
			calm = -1
			nap(min(20*time.Microsecond<<min(round/4, 8), 2*time.Millisecond))
		case calm == len(list):
			return resume, nil
		default:
			// One of them may have forked between the listing and its stop.
			calm = len(list)
		}
	}
}

// still reports whether no thread of p can run.
func (t Table) still(p Process, asked time.Time) bool {
	states := t.states(p)
	if len(bytes.Trim(states, "TtZX")) == 0 {
		return true
	}
	return len(bytes.Trim(states, "TtZXD")) == 0 && !asked.IsZero() && time.Since(asked) > sleepGrace
}

func (t Table) resume(stopped []int) {
	var again []int
	for _, pid := range slices.Backward(stopped) {
		// SIGCONT discards a Ctrl-Z that came during the pause.
		if t.pending(pid)(unix.SIGTSTP) {
			again = append(again, pid)
		}
		_ = t.Signal(pid, unix.SIGCONT) // it took SIGSTOP, so this fails only if it is gone
	}
	for _, pid := range again {
		_ = t.Signal(pid, unix.SIGTSTP)
	}
}

// AwaitGroup waits, for at most limit, until a group has stopped by itself.
func (t Table) AwaitGroup(group int, limit time.Duration) {
	for deadline := time.Now().Add(limit); time.Now().Before(deadline); nap(time.Millisecond) {
		list, _ := t.List()
		if !slices.ContainsFunc(list, func(p Process) bool { return p.Group == group && !t.still(p, time.Time{}) }) {
			return
		}
	}
}

// nap sleeps in the kernel, since Go's timers round short waits up to a millisecond.
func nap(d time.Duration) {
	ts := unix.NsecToTimespec(int64(d))
	_ = unix.Nanosleep(&ts, nil)
}
