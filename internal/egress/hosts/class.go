package hosts

import (
	"net/netip"
	"sync"
)

// A Class says what kind of place an address leads to.
type Class int

const (
	Unusable  Class = iota // unspecified, multicast or broadcast: no one host
	Loopback               // this machine
	LinkLocal              // the local link
	Metadata               // a cloud's instance service, which hands out credentials
	Private                // not routed on the internet
	Public
)

func (c Class) String() string {
	return [...]string{"unusable", "loopback", "link-local", "cloud metadata", "private", "public"}[c]
}

type block struct {
	netip.Prefix
	class Class
}

// blocks is searched in order.
var blocks = sync.OnceValue(func() (all []block) {
	add := func(class Class, prefixes ...string) {
		for _, p := range prefixes {
			all = append(all, block{netip.MustParsePrefix(p), class})
		}
	}
	add(Metadata,
		"169.254.169.254/32", "169.254.170.2/32", "169.254.170.23/32", "169.254.0.23/32", "169.254.42.42/32",
		"100.100.100.200/32", "168.63.129.16/32", "192.0.0.192/32",
		"fd00:ec2::254/128", "fd00:ec2::23/128", "fd20:ce::254/128", "fd00:42::42/128", "fd00:c1::a9fe:a9fe/128", "fd00:a9fe:a9fe::1/128")
	add(Loopback, "127.0.0.0/8", "::1/128")
	add(LinkLocal, "169.254.0.0/16", "fe80::/10")
	add(Unusable, "0.0.0.0/8", "224.0.0.0/4", "255.255.255.255/32", "::/96", "ff00::/8")
	add(Private,
		"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "192.0.0.0/24", "198.18.0.0/15", "240.0.0.0/4",
		"192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24", "192.88.99.0/24", "2001::/23", "2001:db8::/32", "3fff::/20")
	add(Public, "0.0.0.0/0", "2000::/3")
	add(Private, "::/0")
	return all
})

// Classify returns the class of an address, or of the IPv4 address inside it.
func Classify(addr netip.Addr) Class {
	addr = Inner(addr)
	for _, b := range blocks() {
		if b.Contains(addr) {
			return b.class
		}
	}
	return Unusable
}

// Inner returns the IPv4 address that a mapped, translated, NAT64 or 6to4
// address leads to, and any other address as it is.
func Inner(addr netip.Addr) netip.Addr {
	addr = At(addr).Addr
	if !addr.Is6() {
		return addr
	}
	b := addr.As16()
	switch string(b[:12]) {
	case "\x00\x64\xff\x9b\x00\x00\x00\x00\x00\x00\x00\x00", "\x00\x00\x00\x00\x00\x00\x00\x00\xff\xff\x00\x00":
		return netip.AddrFrom4([4]byte(b[12:]))
	}
	if b[0] == 0x20 && b[1] == 0x02 {
		return netip.AddrFrom4([4]byte(b[2:6]))
	}
	// A network's own NAT64 prefix is private, whatever is inside it, but must
	// not lead to anything worse.
	if inner := netip.AddrFrom4([4]byte(b[12:])); string(b[:6]) == "\x00\x64\xff\x9b\x00\x01" && Classify(inner) < Private {
		return inner
	}
	return addr
}
