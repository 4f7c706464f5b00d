package egress

import (
	"encoding/binary"
	"net/netip"
	"sync"
)

const (
	firstMadeUp = 127<<24 | 192<<16 | 1 // 127.192.0.1
	madeUpCount = 1<<22 - 2             // up to 127.255.255.254
	maxNames    = 8192                  // in each of two generations
)

// names gives each allowed name a loopback address of its own. A name is kept
// while it is in use, and otherwise until maxNames others have come. Addresses
// are given out in turn, so a forgotten one leads nowhere for millions of names.
type names struct {
	mu         sync.Mutex
	count      uint64 // addresses given out so far
	young, old generation
}

type generation struct {
	byName map[string]netip.Addr
	byAddr map[netip.Addr]string
}

// addr returns the address that stands for name.
func (n *names) addr(name string) netip.Addr {
	n.mu.Lock()
	defer n.mu.Unlock()
	if addr, ok := n.young.byName[name]; ok {
		return addr
	}
	addr, ok := n.old.byName[name]
	for !ok {
		var b [4]byte
		binary.BigEndian.PutUint32(b[:], firstMadeUp+uint32(n.count%madeUpCount))
		n.count++
		addr = netip.AddrFrom4(b)
		ok = n.young.byAddr[addr] == "" && n.old.byAddr[addr] == ""
	}
	n.keep(name, addr)
	return addr
}

// name returns the name that addr stands for.
func (n *names) name(addr netip.Addr) (string, bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if name, ok := n.young.byAddr[addr]; ok {
		return name, true
	}
	name, ok := n.old.byAddr[addr]
	if ok {
		n.keep(name, addr)
	}
	return name, ok
}

func (n *names) keep(name string, addr netip.Addr) {
	if n.young.byName == nil || len(n.young.byName) >= maxNames {
		n.old, n.young = n.young, generation{map[string]netip.Addr{}, map[netip.Addr]string{}}
	}
	n.young.byName[name], n.young.byAddr[addr] = addr, name
}

// issued reports whether addr was ever given out.
func (n *names) issued(addr netip.Addr) bool {
	if !addr.Is4() {
		return false
	}
	b := addr.As4()
	n.mu.Lock()
	defer n.mu.Unlock()
	return uint64(binary.BigEndian.Uint32(b[:])-firstMadeUp) < min(n.count, madeUpCount)
}
