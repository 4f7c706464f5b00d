// Package hosts is the language of the network allowlist: names, addresses,
// rules and groups. It is pure, and looks nothing up.
package hosts

import (
	"net/netip"
	"strconv"
	"strings"
)

// A Problem says what is wrong with a value. Cause reads on from the quoted
// value, and neither field repeats bytes of it that are unsafe to print.
type Problem struct{ Cause, Remedy string }

// A Host is a name or an address in its one normal spelling, so that two are
// the same host if they are ==.
type Host struct {
	Name string     // lower case, with no trailing dot; empty for an address
	Addr netip.Addr // never v4-mapped, and with no zone
}

// At returns the host at an address.
func At(addr netip.Addr) Host { return Host{Addr: addr.Unmap().WithZone("")} }

func (h Host) String() string {
	if h.Addr.IsValid() {
		return h.Addr.String()
	}
	return h.Name
}

// WithPort returns HOST:PORT, with an IPv6 address in brackets.
func (h Host) WithPort(port int) string {
	if h.Addr.Is6() {
		return "[" + h.String() + "]:" + strconv.Itoa(port)
	}
	return h.String() + ":" + strconv.Itoa(port)
}

// IsLocalhost reports whether h is one of the names that always mean loopback.
func (h Host) IsLocalhost() bool {
	return h.Name == "localhost" || strings.HasSuffix(h.Name, ".localhost")
}

// ParseHost normalises a name or an address. It refuses whatever another
// parser could read as a different host.
func ParseHost(s string) (Host, *Problem) {
	if p := checkBytes(s); p != nil {
		return Host{}, p
	}
	if strings.ContainsAny(s, ":[]") {
		if s[0] == '[' && s[len(s)-1] == ']' {
			s = s[1 : len(s)-1]
		}
		addr, err := netip.ParseAddr(s)
		if err != nil || addr.Is4() || addr.Zone() != "" {
			return Host{}, &Problem{"is not a host name or an IPv6 address", "write it like example.com:8443, 2001:db8::1 or [2001:db8::1]:8443"}
		}
		return At(addr), nil
	}
	if addr, err := netip.ParseAddr(s); err == nil {
		return At(addr), nil
	}
	name := strings.ToLower(strings.TrimSuffix(s, "."))
	if len(name) > 253 {
		return Host{}, &Problem{"is longer than a host name can be", "keep it to 253 characters"}
	}
	var last string
	for last = range strings.SplitSeq(name, ".") {
		switch {
		case last == "":
			return Host{}, &Problem{"has a dot with no name before it", "write example.com, or *.example.com for its subdomains"}
		case len(last) > 63:
			return Host{}, &Problem{"has a part that is too long", "keep to 63 characters between dots"}
		case last[0] == '-' || strings.Trim(last, "abcdefghijklmnopqrstuvwxyz0123456789-_") != "":
			return Host{}, &Problem{"is not a host name", "use letters, digits, hyphens and dots, as in api.example.com"}
		}
	}
	// The C library and browsers read a name that ends in a number as an address.
	if hex, ok := strings.CutPrefix(last, "0x"); digits(last) || ok && strings.Trim(hex, "0123456789abcdef") == "" {
		return Host{}, &Problem{"is neither a name nor a plainly written address", "write four numbers up to 255 with no leading zeros, as in 192.0.2.1, or localhost:PORT for a port of this machine"}
	}
	return Host{Name: name}, nil
}

// ParseAuthority reads HOST[:PORT], as in a URL. The port is 0 if there is none.
func ParseAuthority(s string) (Host, int, *Problem) {
	name, text, hasPort := cutPort(s)
	host, p := ParseHost(name)
	if p != nil || !hasPort {
		return host, 0, p
	}
	port, p := parsePort(text)
	if p != nil {
		return Host{}, 0, p
	}
	return host, port, nil
}

// cutPort splits off a port. An IPv6 address has one only after a bracket or a
// prefix length.
func cutPort(s string) (host, port string, found bool) {
	i := strings.LastIndexByte(s, ':')
	if i < 0 || strings.ContainsAny(s[i:], "]/") ||
		strings.Contains(s[:i], ":") && s[i-1] != ']' && !strings.Contains(s[:i], "/") {
		return s, "", false
	}
	return s[:i], s[i+1:], true
}

func parsePort(s string) (int, *Problem) {
	port, err := strconv.ParseUint(s, 10, 16)
	if err != nil || port == 0 {
		return 0, &Problem{"has no valid port after the colon", "give one port from 1 to 65535"}
	}
	return int(port), nil
}

func checkBytes(s string) *Problem {
	switch {
	case s == "":
		return &Problem{"names no host", "write it like example.com"}
	case len(s) > 300:
		return &Problem{"is longer than a host name can be", "keep it to 253 characters"}
	}
	for _, c := range []byte(s) {
		switch {
		case c == ' ' || c == ',':
			return &Problem{"has a space or a comma", "give each host as an entry of its own"}
		case c < ' ' || c == 0x7f:
			return &Problem{"has a control character", "type it again"}
		case c > 0x7f:
			return &Problem{"is not ASCII", "write an international name as punycode, as in xn--bcher-kva.example"}
		}
	}
	return nil
}

func digits(s string) bool { return s != "" && strings.Trim(s, "0123456789") == "" }
