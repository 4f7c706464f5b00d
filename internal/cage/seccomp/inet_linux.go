package seccomp

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// Without a network namespace, the broker makes every TCP and UDP socket and ties
// it to the loopback interface, so that nothing passes between it and another
// machine. It then keeps them from the host's own servers there.

const (
	loopbackIndex = 1
	// maxPerPort bounds the sockets that are remembered for one port.
	maxPerPort = 128
)

// errNobody says that a datagram has nowhere to go, and counts as sent.
var errNobody = errors.New("nobody listens")

// ports remembers which sockets at a port are the cage's.
type ports struct {
	mu      sync.Mutex
	cookies map[[2]int][]uint64 // by protocol and port
}

// note records where a socket of the cage is bound now.
func (p *ports) note(fd, protocol int) {
	name, err := unix.Getsockname(fd)
	if err != nil {
		return
	}
	key, cookie := [2]int{protocol, int(addrPort(name).Port())}, cookieOf(fd)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.cookies == nil {
		p.cookies = map[[2]int][]uint64{}
	}
	if known := p.cookies[key]; !slices.Contains(known, cookie) {
		p.cookies[key] = append(known[max(0, len(known)-maxPerPort+1):], cookie)
	}
}

// who reports whether the cage, and whether the host, has a server that could get
// what is sent to dst, which may be a wildcard.
func (p *ports) who(protocol int, dst netip.AddrPort) (cage, host bool) {
	err := servers(protocol, dst.Port(), func(at netip.Addr, cookie uint64) {
		if overlaps(at, dst.Addr()) || overlaps(dst.Addr(), at) {
			p.mu.Lock()
			defer p.mu.Unlock()
			own := slices.Contains(p.cookies[[2]int{protocol, int(dst.Port())}], cookie)
			cage, host = cage || own, host || !own
		}
	})
	return cage, host || err != nil
}

// overlaps reports whether a socket that is bound to at can get what is sent to dst.
func overlaps(at, dst netip.Addr) bool {
	return at == dst || at.IsUnspecified() && (at.Is6() || dst.Is4())
}

// Listens reports whether the cage alone has TCP servers at a port of the loopback.
func (b *Broker) Listens(port uint16) bool {
	cage4, host4 := b.ports.who(unix.IPPROTO_TCP, netip.AddrPortFrom(loopback4(), port))
	cage6, host6 := b.ports.who(unix.IPPROTO_TCP, netip.AddrPortFrom(netip.IPv6Loopback(), port))
	return (cage4 || cage6) && !host4 && (cage4 || !host6)
}

func loopback4() netip.Addr { return netip.AddrFrom4([4]byte{127, 0, 0, 1}) }

func tie(fd int) error {
	if index, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX); err == nil && index == loopbackIndex {
		return nil
	}
	return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, loopbackIndex)
}

func (c *call) socket() error {
	family, kind, protocol := int(int32(c.args[0])), int(int32(c.args[1])), int(int32(c.args[2]))
	switch [2]int{kind & socketKind, protocol} {
	case [2]int{unix.SOCK_STREAM, 0}, [2]int{unix.SOCK_STREAM, unix.IPPROTO_TCP}, [2]int{unix.SOCK_DGRAM, 0}, [2]int{unix.SOCK_DGRAM, unix.IPPROTO_UDP}:
	default:
		return unix.EPROTONOSUPPORT
	}
	fd, err := unix.Socket(family, kind|unix.SOCK_CLOEXEC, protocol)
	if err != nil {
		return err
	}
	if err := tie(fd); err != nil {
		_ = unix.Close(fd)
		return err
	}
	return c.give(fd, kind&unix.SOCK_CLOEXEC != 0)
}

// kindOf returns a socket's family, and for the internet's its protocol. It refuses
// any kind that the cage cannot make, as one of its first descriptors may be.
func kindOf(fd int) (family, protocol int, err error) {
	if family, err = unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN); err != nil || family == unix.AF_UNIX || family == unix.AF_NETLINK {
		return family, 0, err
	}
	protocol, err = unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PROTOCOL)
	if err == nil && (family != unix.AF_INET && family != unix.AF_INET6 || protocol != unix.IPPROTO_TCP && protocol != unix.IPPROTO_UDP) {
		err = unix.EACCES
	}
	return family, protocol, err
}

// rawAddress encodes an address for a socket of the family. The kernel gets only
// these, so it cannot read an address otherwise than the broker did.
func rawAddress(family int, at netip.AddrPort) []byte {
	if family == unix.AF_INET && at.Addr().Is6() {
		family = unix.AF_INET6 // for the kernel to refuse
	}
	raw := binary.BigEndian.AppendUint16(binary.NativeEndian.AppendUint16(nil, uint16(family)), at.Port())
	if family == unix.AF_INET {
		return append(append(raw, at.Addr().AsSlice()...), make([]byte, 8)...)
	}
	ip := at.Addr().As16()
	return slices.Concat(raw, make([]byte, 4), ip[:], make([]byte, 4))
}

func (c *call) bind(fd int) error {
	size := int32(c.args[2])
	if size < 0 || size > maxAddress {
		return unix.EINVAL
	}
	address, err := c.read(span(c.args[1], uint64(size)))
	if err != nil {
		return err
	}
	family, protocol, err := kindOf(fd)
	at, ok := destination(address)
	switch {
	case err != nil:
		return err
	case family == unix.AF_UNIX:
		return c.bindUnix(fd, address)
	case family == unix.AF_NETLINK:
		_, err = withAddress(unix.SYS_BIND, fd, address)
		return err
	case !ok:
		return unix.EAFNOSUPPORT
	case !at.Addr().IsLoopback() && !at.Addr().IsUnspecified():
		return unix.EADDRNOTAVAIL
	}
	// With SO_REUSEADDR or SO_REUSEPORT it would share the host's port, and take its traffic.
	if at.Port() != 0 {
		if _, host := c.broker.ports.who(protocol, at); host {
			return unix.EADDRINUSE
		}
	}
	if _, err = withAddress(unix.SYS_BIND, fd, rawAddress(family, at)); err == nil && protocol == unix.IPPROTO_UDP {
		c.broker.ports.note(fd, protocol)
	}
	return err
}

// listen notes a server. If the caller swaps the socket, it only loses by that.
func (c *call) listen() error {
	fd, err := c.descriptor(int32(c.args[0]))
	if err != nil {
		return err
	}
	if _, protocol, _ := kindOf(fd); protocol != unix.IPPROTO_TCP {
		return errContinue
	}
	if err = unix.Listen(fd, int(int32(c.args[1]))); err == nil {
		c.broker.ports.note(fd, unix.IPPROTO_TCP)
	}
	return err
}

// target decodes where a socket is aimed. A wildcard means the loopback.
func target(address []byte) (netip.AddrPort, error) {
	dst, ok := destination(address)
	switch {
	case !ok:
		return dst, unix.EAFNOSUPPORT
	case dst.Addr() == netip.IPv4Unspecified():
		dst = netip.AddrPortFrom(loopback4(), dst.Port())
	case dst.Addr().IsUnspecified():
		dst = netip.AddrPortFrom(netip.IPv6Loopback(), dst.Port())
	}
	return dst, nil
}

// local returns nil if only the cage's own servers are at dst.
func (b *Broker) local(protocol int, dst netip.AddrPort) error {
	if !dst.Addr().IsLoopback() {
		return unix.ENETUNREACH
	}
	switch cage, host := b.ports.who(protocol, dst); {
	case host:
		return unix.ECONNREFUSED
	case !cage:
		return errNobody
	}
	return nil
}

func (c *call) connectShared(fd int, address []byte) error {
	b := c.broker
	family, protocol, err := kindOf(fd)
	if err == nil && family == unix.AF_UNIX {
		err = b.judgeAbstract(address)
	}
	switch {
	case err != nil:
		return err
	case protocol == 0:
		return c.rawConnect(fd, address)
	case len(address) >= 2 && binary.NativeEndian.Uint16(address) == unix.AF_UNSPEC:
		// This dissolves the connection, and with it a UDP socket's tie.
		return errors.Join(c.rawConnect(fd, address), tie(fd))
	}
	dst, err := target(address)
	if err != nil {
		return err
	}
	route := Local
	if protocol == unix.IPPROTO_UDP {
		defer b.ports.note(fd, protocol)
		if resolver, ok := b.divertQuery(fd, family, dst, address); ok {
			return c.rawConnect(fd, resolver)
		}
	} else if info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err != nil || info.State != tcpClosed {
		// The caller wants the outcome of an earlier call. Nothing listens at port 0.
		return c.rawConnect(fd, rawAddress(family, netip.AddrPortFrom(dst.Addr(), 0)))
	} else if b.Network {
		if dst.Port() == dnsPort {
			dst = b.names.official
		}
		route = b.Supervisor.Route(dst)
	}
	switch route {
	case Carry:
		return c.divert(fd, dst)
	case Local:
		if err = b.local(protocol, dst); err == nil {
			return c.rawConnect(fd, rawAddress(family, dst))
		} else if errors.Is(err, errNobody) {
			return unix.ECONNREFUSED
		}
		return err
	}
	return unix.EACCES
}

// aim judges a message, and returns the address to send it to.
func (c *call) aim(fd int, address, control []byte, flags int) ([]byte, error) {
	b := c.broker
	if len(address) == 0 && len(control) == 0 {
		return nil, nil
	}
	family, protocol, err := kindOf(fd)
	switch {
	case err != nil:
		return nil, err
	case family == unix.AF_UNIX:
		return address, b.judgeAbstract(address)
	case protocol == 0:
		return address, nil
	case flags&unix.MSG_FASTOPEN != 0:
		return nil, unix.EOPNOTSUPP
	case protocol == unix.IPPROTO_TCP:
		return nil, nil
	case steers(control):
		return nil, unix.EPERM
	case len(address) == 0:
		return nil, nil
	}
	dst, err := target(address)
	if err != nil {
		return nil, err
	}
	if resolver, ok := b.divertQuery(fd, family, dst, address); ok {
		return resolver, nil
	}
	if err := b.local(protocol, dst); err != nil {
		return nil, err
	}
	// The port that an answer will come to must be known before the answer is sent.
	if name, err := unix.Getsockname(fd); err == nil && addrPort(name).Port() == 0 {
		anywhere := netip.IPv4Unspecified()
		if family == unix.AF_INET6 {
			anywhere = netip.IPv6Unspecified()
		}
		_, _ = withAddress(unix.SYS_BIND, fd, rawAddress(family, netip.AddrPortFrom(anywhere, 0)))
	}
	b.ports.note(fd, protocol)
	return rawAddress(family, dst), nil
}

// steers reports whether ancillary data could lead a datagram off the loopback.
func steers(control []byte) bool {
	messages, err := unix.ParseSocketControlMessage(control)
	return err != nil || slices.ContainsFunc(messages, func(m unix.SocketControlMessage) bool {
		index := func(at int) bool {
			return len(m.Data) < at+4 || binary.NativeEndian.Uint32(m.Data[at:]) > loopbackIndex
		}
		switch [2]int32{m.Header.Level, m.Header.Type} {
		case [2]int32{unix.SOL_IP, unix.IP_PKTINFO}:
			return index(0)
		case [2]int32{unix.SOL_IPV6, unix.IPV6_PKTINFO}, [2]int32{unix.SOL_IPV6, unix.IPV6_2292PKTINFO}:
			return index(16)
		case [2]int32{unix.SOL_IP, unix.IP_RETOPTS}, [2]int32{unix.SOL_IPV6, unix.IPV6_RTHDR}, [2]int32{unix.SOL_IPV6, unix.IPV6_2292RTHDR}:
			return true
		}
		return false
	})
}
