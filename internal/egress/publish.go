package egress

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"
)

const maxPublished = 1024 // connections to one port

// Publish joins each connection to l with one from dial, which leads into the
// cage. One that dial fails, or one too many, is reset. When l is closed,
// Publish closes them all and returns.
func Publish(l net.Listener, dial func() (net.Conn, error)) {
	publish(l, dial, min(maxPublished, connectionLimit()/2))
}

func publish(l net.Listener, dial func() (net.Conn, error), limit int64) {
	var relays sync.WaitGroup
	defer relays.Wait()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	open := quota{limit: limit}
	for {
		outside, err := l.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(50 * time.Millisecond) // out of descriptors, for now
		case !open.take():
			reset(outside)
		default:
			relays.Go(func() {
				defer open.give()
				defer closeWith(ctx, outside)()
				inside, err := dial()
				if err != nil {
					reset(outside)
					return
				}
				defer closeWith(ctx, inside)()
				join(outside, inside)
			})
		}
	}
}
