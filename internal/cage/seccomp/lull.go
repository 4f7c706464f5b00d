package seccomp

import (
	"sync"
	"time"
)

// A Lull comes with the permission for a launch. Asking the supervisor costs about
// as much as starting a small program, and a build starts thousands.
type Lull struct {
	// For is how long the same program may start unseen, if it is only noted.
	For time.Duration
	// Epoch ends all earlier lulls when it changes.
	Epoch int
}

type lulls struct {
	mu    sync.Mutex
	epoch int
	until map[string]time.Time
}

func (l *lulls) begin(stem string, lull Lull) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.until == nil || lull.Epoch > l.epoch {
		l.epoch, l.until = lull.Epoch, map[string]time.Time{}
	}
	if lull.For > 0 && lull.Epoch == l.epoch {
		l.until[stem] = time.Now().Add(lull.For)
	}
}

func (l *lulls) has(stem string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Now().Before(l.until[stem])
}
