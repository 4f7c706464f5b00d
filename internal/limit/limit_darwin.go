package limit

import (
	"errors"
	"time"
)

// A Group does not exist here.
type Group struct{}

// Create refuses every limit, since macOS has none for a tree of processes.
func Create(l Limits) (*Group, error) {
	for _, name := range l.controllers() {
		return nil, &Error{name, errors.New("macOS has no such limit for a tree of processes"), "use a Linux machine or container"}
	}
	return &Group{}, nil
}

// Close has nothing to remove.
func (*Group) Close() error { return nil }

// Hits counts none.
func (*Group) Hits() Hits { return Hits{} }

// Exposed is never so.
func (*Group) Exposed(string) bool { return false }

// Sweep has nothing to remove.
func Sweep() {}

// DefaultProcs returns 0, for no cap.
func DefaultProcs() int { return 0 }

// Reaches is never so, with no cap.
func Reaches(_, _ int) bool { return false }

// A stopped run is not woken here, and times out when it is continued.
func wakeAfter(time.Duration) (int32, error) { return 0, nil }
func dropAlarm(int32)                        {}
