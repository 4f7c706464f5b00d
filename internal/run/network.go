package run

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"syscall"

	"github.com/belay-sh/belay/internal/audit"
	"github.com/belay-sh/belay/internal/cage"
	"github.com/belay-sh/belay/internal/egress"
	"github.com/belay-sh/belay/internal/policy"
)

// network is the gate, as the cage sees it.
type network struct{ *egress.Gate }

func (n network) Route(dst netip.AddrPort) cage.Route {
	switch n.Gate.Route(dst) {
	case egress.Local:
		return cage.Local
	case egress.Carry:
		return cage.Carry
	}
	return cage.Refuse
}

// openNetwork makes the gate, and takes the host's ports that are to be published.
func (s *supervisor) openNetwork() (err error) {
	p := &s.Policy
	proxy, noProxy := egress.ProxyFromEnv(os.Environ())
	config := egress.Config{Allow: p.AllowHosts, Resolver: p.Resolver, Proxy: cmp.Or(p.Proxy, proxy), NoProxy: noProxy, Decided: s.decided}
	if err := s.openCredentials(&config); err != nil {
		return err
	}
	if s.egress, err = egress.New(config); err != nil && len(p.AllowHosts)+len(p.Credentials) == 0 {
		s.badProxy, config.Proxy = err, ""
		s.egress, err = egress.New(config)
	}
	if err != nil {
		return err
	}
	s.onClose(s.egress.Close)
	for _, port := range p.Publish {
		if !p.Mounts() && port.Host == port.Cage {
			continue // that tier's loopback is the host's
		}
		listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(port.Host)})
		if err != nil {
			return publishError(port, err)
		}
		s.publish(listener, port.Cage)
		// A browser may try localhost's other address first. Not every host has it.
		if listener, err = net.ListenTCP("tcp6", &net.TCPAddr{IP: net.IPv6loopback, Port: int(port.Host)}); err == nil {
			s.publish(listener, port.Cage)
		}
	}
	return nil
}

func portsOf(p *policy.Policy) (ports cage.Ports) {
	ports.Beyond = len(p.Credentials) > 0
	for _, rule := range p.AllowHosts {
		host, port, _ := strings.Cut(rule, ":")
		switch n, err := strconv.ParseUint(port, 10, 16); {
		case host != "localhost" && host != "127.0.0.1":
			ports.Beyond = true
		case err == nil || port == "*":
			ports.Reach = append(ports.Reach, uint16(n))
		default:
			ports.Reach = append(ports.Reach, 80, 443)
		}
	}
	for _, port := range p.Publish {
		ports.Serve = append(ports.Serve, port.Cage)
	}
	return ports
}

func publishError(port policy.Port, err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errno
	}
	return fmt.Errorf("publish port %d: %w; choose another port of the host with --publish OTHER:%d", port.Host, err, port.Cage)
}

func (s *supervisor) publish(listener net.Listener, port uint16) {
	s.onClose(func() { _ = listener.Close() })
	s.onStart = append(s.onStart, func() {
		go egress.Publish(listener, func() (net.Conn, error) { return s.cage.Dial(port) })
	})
}

func (s *supervisor) decided(d egress.Decision) {
	r := audit.Record{Kind: audit.Network, Verdict: audit.Deny, Subject: d.Host, Via: d.Via, Rule: d.Rule, Reason: d.Reason, Grant: d.Grant}
	if d.Port != 0 {
		r.Subject = net.JoinHostPort(strings.Trim(d.Host, "[]"), strconv.Itoa(d.Port))
	}
	if d.Allowed {
		r.Verdict = audit.Allow
	} else if d.Grant != "" {
		r.Key = audit.KeyOf(audit.Network, d.Grant)
	}
	if s.audit.Add(r); r.Key != "" && s.misses(d) {
		s.guard.announce(r)
	}
}

// allowApproved opens the hosts that the user has approved. With use, those that
// are good for one run are good for no other afterwards.
func (s *supervisor) allowApproved(use bool) {
	for _, a := range s.audit.Log.Approvals() {
		// A run that can open no host leaves the approval to one that can.
		if a.Kind == audit.Network && (!use || s.badProxy != nil || s.audit.Log.Use(a.Key)) {
			err := s.badProxy
			if err == nil {
				err = s.egress.Allow(a.Subject)
			}
			if err != nil {
				s.notify(fmt.Sprintf("an approved host stays closed: %v", err))
			} else {
				s.agent.opened(a)
			}
		}
	}
}
