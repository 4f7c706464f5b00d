//go:build !linux

package egress

import "net"

func pump(dst, src net.Conn, n int64) error { return copyBuffered(dst, src, n) }
