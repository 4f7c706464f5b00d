package cage

import (
	"os"
	"os/signal"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/belay-sh/belay/internal/cage/proc"
	"github.com/belay-sh/belay/internal/cage/seccomp"
)

const lastSignal = 64

// stopSignals are those of job control that can be caught.
func stopSignals() []unix.Signal { return []unix.Signal{unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU} }

// forwarded returns the signals that the supervisor passes on. Those that it
// causes itself (CHLD, PIPE, URG, IO and the faults) are left out.
func forwarded() []unix.Signal {
	return append(stopSignals(), unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM,
		unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM, unix.SIGABRT, unix.SIGWINCH)
}

// ignoredAtStart has bit N-1 set if the process was started with signal N
// ignored. Go's runtime has by then replaced every disposition but those of HUP,
// INT and job control, and does not tell what they were.
var ignoredAtStart uint64

func noteIgnored() {
	for _, sig := range append(stopSignals(), unix.SIGHUP, unix.SIGINT) {
		if proc.ActionOf(sig).Ignores() {
			ignoredAtStart |= 1 << (sig - 1)
		}
	}
}

func signalsIn(mask uint64) []unix.Signal {
	var signals []unix.Signal
	for sig := unix.Signal(1); sig <= lastSignal; sig++ {
		if mask&(1<<(sig-1)) != 0 {
			signals = append(signals, sig)
		}
	}
	return signals
}

// shield removes the init's handlers but for the harmless ones that it needs.
// The kernel discards a signal to an init that has no handler for it, whereas
// Go's would end the process on most.
func shield() {
	needed := append(forwarded(), unix.SIGURG, seccomp.InterruptSignal)
	for sig := unix.Signal(1); sig <= lastSignal; sig++ {
		if !slices.Contains(needed, sig) {
			proc.SetAction(sig, proc.Action{})
		}
	}
}

// settle returns when every signal that was sent to this process before the
// call is in its os/signal channel.
func settle() {
	// Unblocking makes this thread take what another has not yet been scheduled to.
	proc.Masked(unix.SIG_BLOCK, forwarded(), func() {})
	// Another thread may be in the handler.
	time.Sleep(2 * time.Millisecond)
	// Stop waits until os/signal has delivered all that it has.
	flush := make(chan os.Signal, 1)
	signal.Notify(flush, unix.SIGWINCH)
	signal.Stop(flush)
}

// witness tells a signal for the whole job, such as Ctrl-C, from one for the
// supervisor alone, which os/signal cannot. The init shares the supervisor's
// process group and, as the newer member, is signalled first.
type witness struct {
	incoming chan os.Signal

	mu   sync.Mutex
	seen map[unix.Signal][]time.Time
	sync chan chan struct{}
}

// witnessMemory is how long a signal waits for the supervisor to report it too.
// The two processes may count a burst differently.
const witnessMemory = time.Second

func newWitness() *witness {
	w := &witness{incoming: make(chan os.Signal, 64), seen: map[unix.Signal][]time.Time{}, sync: make(chan chan struct{})}
	w.watch(forwarded())
	go w.record()
	return w
}

func (w *witness) watch(signals []unix.Signal) {
	for _, sig := range signals {
		signal.Notify(w.incoming, sig)
	}
}

func (w *witness) record() {
	for {
		select {
		case sig := <-w.incoming:
			w.note(sig.(unix.Signal))
		case done := <-w.sync:
			for len(w.incoming) > 0 {
				w.note((<-w.incoming).(unix.Signal))
			}
			close(done)
		}
	}
}

func (w *witness) note(sig unix.Signal) {
	w.mu.Lock()
	defer w.mu.Unlock()
	times := append(w.seen[sig], time.Now())
	w.seen[sig] = times[max(0, len(times)-cap(w.incoming)):]
}

// saw reports whether the init got sig as well, and counts that one as reported.
func (w *witness) saw(sig unix.Signal) bool {
	if w.take(sig) {
		return true
	}
	settle()
	done := make(chan struct{})
	w.sync <- done
	<-done
	return w.take(sig)
}

func (w *witness) take(sig unix.Signal) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	times := slices.DeleteFunc(w.seen[sig], func(t time.Time) bool { return time.Since(t) > witnessMemory })
	w.seen[sig] = times[min(1, len(times)):]
	return len(times) > 0
}

// reset forgets the signals that came before there was a command to get them.
func (w *witness) reset() {
	w.mu.Lock()
	defer w.mu.Unlock()
	clear(w.seen)
}
