package hosts

import (
	"net/netip"
	"strings"
)

// A Kind is the way in which a rule names its hosts. Earlier kinds are narrower.
type Kind int

const (
	Exact     Kind = iota + 1 // one name
	Address                   // an address, a range, or localhost
	Subdomain                 // *.example.com
	Any                       // *
)

const (
	webPorts = 0
	anyPort  = -1
)

// A Rule allows some hosts on some ports. The zero Rule allows nothing.
type Rule struct {
	Text string // what the user wrote: for a group's member, the group
	Kind Kind

	name   string // with a leading dot for Subdomain
	prefix netip.Prefix
	port   int
}

// Check returns what is wrong with a rule, or nil.
func Check(rule string) *Problem {
	_, p := Parse(rule)
	return p
}

// Parse returns the rules that one entry of an allowlist stands for.
func Parse(text string) (List, *Problem) {
	if p := checkBytes(text); p != nil {
		return nil, p
	}
	if text[0] == '@' {
		return parseGroup(text)
	}
	if p := checkNotURL(text); p != nil {
		return nil, p
	}
	r := Rule{Text: text}
	where, port, hasPort := cutPort(text)
	var p *Problem
	if port == "*" || where == "*" && !hasPort {
		r.port = anyPort
	} else if hasPort {
		if r.port, p = parsePort(port); p != nil {
			p.Remedy += ", or * for every port"
			return nil, p
		}
	}
	domain, wild := strings.CutPrefix(where, "*.")
	switch {
	case where == "*":
		r.Kind = Any
		return List{r}, nil
	case strings.Contains(domain, "*"):
		return nil, &Problem{"has a * that is not the whole first part of a name", "write it like *.example.com, or like 10.0.0.0/8 for a range of addresses"}
	case strings.Contains(where, "/"):
		r.Kind = Address
		if r.prefix, p = parseRange(where); p != nil {
			return nil, p
		}
		return List{r}, nil
	}
	host, p := ParseHost(domain)
	switch {
	case p != nil:
		return nil, p
	case wild && host.Name == "":
		return nil, &Problem{"has a * before an address", "write a range like 10.0.0.0/8"}
	case host.Name == "localhost" && !wild:
		r.Kind = Address
		v6 := r
		r.prefix, v6.prefix = netip.MustParsePrefix("127.0.0.1/32"), netip.MustParsePrefix("::1/128")
		return List{r, v6}, nil
	case host.IsLocalhost():
		return nil, &Problem{"is another name for localhost", "write localhost:PORT"}
	case wild:
		r.Kind, r.name = Subdomain, "."+host.Name
	case host.Name != "":
		r.Kind, r.name = Exact, host.Name
	case Classify(host.Addr) == Unusable:
		return nil, &Problem{"is not the address of one host", "write localhost:PORT for a port of this machine, or * for every public host"}
	default:
		r.Kind, r.prefix = Address, netip.PrefixFrom(host.Addr, host.Addr.BitLen())
	}
	return List{r}, nil
}

// checkNotURL recognises what people paste in place of a host.
func checkNotURL(text string) *Problem {
	scheme, rest, isURL := strings.Cut(text, "://")
	if !isURL {
		rest = text
	}
	authority, path, hasPath := strings.Cut(rest, "/")
	_, err := netip.ParseAddr(strings.Trim(authority, "[]"))
	isRange := err == nil && path != "" && digits(path[:1])
	at := strings.LastIndexByte(authority, '@')
	if !isURL && at < 0 && (!hasPath || isRange) {
		return nil
	}
	authority, _, _ = strings.Cut(authority[at+1:], "?")
	name, port, hasPort := cutPort(authority)
	if scheme == "ssh" && !hasPort || !isURL && at >= 0 && !digits(port) {
		authority = name + ":22"
	}
	p := &Problem{"is a URL, not a host", "write the host alone, like example.com"}
	if _, _, bad := ParseAuthority(strings.TrimPrefix(authority, "*.")); bad == nil {
		p.Remedy = "write " + authority
	}
	return p
}

func parseRange(s string) (netip.Prefix, *Problem) {
	prefix, err := netip.ParsePrefix(strings.NewReplacer("[", "", "]", "").Replace(s))
	switch {
	case err != nil || prefix.Addr().Is4In6():
		return prefix, &Problem{"is not a range of addresses", "write it like 10.0.0.0/8 or 2001:db8::/32"}
	case prefix != prefix.Masked():
		return prefix, &Problem{"is not the start of its range", "write " + prefix.Masked().String() + ", or " + prefix.Addr().String() + " for the one address"}
	}
	return prefix, nil
}

// RuleFor returns the narrowest usual rule that allows a host on a port, or ""
// if none can. Port 0 means that the port is not known.
func RuleFor(h Host, port int) string {
	if h.IsLocalhost() || h.Addr == netip.IPv6Loopback() || h.Addr == netip.AddrFrom4([4]byte{127, 0, 0, 1}) {
		return Host{Name: "localhost"}.WithPort(port)
	}
	rule := h.WithPort(port)
	if port == 0 || port == 80 || port == 443 {
		rule = h.String()
	}
	if Check(rule) != nil {
		return ""
	}
	return rule
}

func (r Rule) hasPort(port int) bool {
	if r.port == webPorts {
		return port == 80 || port == 443
	}
	return port > 0 && (r.port == anyPort || r.port == port)
}

func (r Rule) hasHost(h Host) bool {
	if h.Name != "" {
		return r.Kind == Exact && h.Name == r.name ||
			r.Kind == Subdomain && strings.HasSuffix(h.Name, r.name) ||
			r.Kind == Any && !h.IsLocalhost()
	}
	if r.Kind == Any {
		return Classify(h.Addr) == Public
	}
	if !r.prefix.Contains(h.Addr) && !r.prefix.Contains(Inner(h.Addr)) {
		return false
	}
	// A wide range does not take in the dangerous addresses that lie inside it.
	switch class := Classify(h.Addr); class {
	case Unusable:
		return false
	case Metadata:
		return r.prefix.IsSingleIP()
	case Loopback, LinkLocal:
		return Classify(r.prefix.Addr()) == class
	}
	return true
}

// A List is an allowlist. The empty list allows nothing.
type List []Rule

// Match returns the narrowest rule that allows a host on a port.
func (l List) Match(h Host, port int) (best Rule, ok bool) {
	for _, r := range l {
		if (!ok || r.Kind < best.Kind) && r.hasPort(port) && r.hasHost(h) {
			best, ok = r, true
		}
	}
	return best, ok
}

// Knows reports whether a host is allowed on some port.
func (l List) Knows(h Host) bool {
	for _, r := range l {
		if r.hasHost(h) {
			return true
		}
	}
	return false
}

// Grants reports whether an allowed name may lead to addr, whatever its class.
// An address with no port grants that on every port, since the name's own rule
// has chosen the port already.
func (l List) Grants(addr netip.Addr, port int) bool {
	for _, r := range l {
		if r.Kind == Address && (r.port == webPorts || r.hasPort(port)) && r.hasHost(At(addr)) {
			return true
		}
	}
	return false
}

// Open reports whether every public host is allowed on a port.
func (l List) Open(port int) bool {
	for _, r := range l {
		if r.Kind == Any && r.hasPort(port) {
			return true
		}
	}
	return false
}
