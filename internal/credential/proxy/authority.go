package proxy

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/belay-sh/belay/internal/credential"
	"github.com/belay-sh/belay/internal/egress/hosts"
)

// lifetime is longer than any run, and within what clients accept of a server.
const lifetime = 390 * 24 * time.Hour

// An authority vouches for one run's sites, and by its name constraints for no
// others. Its key is never encoded, so it exists only in this process's memory.
type authority struct {
	key  *ecdsa.PrivateKey
	root *x509.Certificate
	pem  string

	mu     sync.Mutex
	issued map[hosts.Host]*tls.Certificate
}

func newAuthority(loans []*credential.Loan) (*authority, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	root := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "belay run " + rand.Text()[:8]},
		NotBefore: now.Add(-24 * time.Hour), NotAfter: now.Add(lifetime),
		KeyUsage: x509.KeyUsageCertSign, IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
		PermittedDNSDomainsCritical: true,
	}
	byAddress := false
	for _, l := range loans {
		names, addrs := spellings(l.Site.Host)
		root.PermittedDNSDomains = append(root.PermittedDNSDomains, names...)
		byAddress = byAddress || len(addrs) > 0
	}
	// A kind of name with no constraint would be wholly open.
	slices.Sort(root.PermittedDNSDomains)
	if root.PermittedDNSDomains = slices.Compact(root.PermittedDNSDomains); root.PermittedDNSDomains == nil {
		root.PermittedDNSDomains = []string{"invalid"}
	}
	// BoringSSL, and so Bun, refuses a certificate for an address under any constraint on addresses.
	if !byAddress {
		root.ExcludedIPRanges = []*net.IPNet{{IP: net.IPv4zero.To4(), Mask: net.CIDRMask(0, 32)}, {IP: net.IPv6zero, Mask: net.CIDRMask(0, 128)}}
	}
	der, err := x509.CreateCertificate(rand.Reader, root, root, &key.PublicKey, key)
	if err == nil {
		root, err = x509.ParseCertificate(der)
	}
	return &authority{
		key: key, root: root, issued: map[hosts.Host]*tls.Certificate{},
		pem: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})),
	}, err
}

// spellings returns the ways in which a client may name a host.
func spellings(h hosts.Host) (names []string, addrs []net.IP) {
	switch {
	case isLocal(h):
		return []string{"localhost"}, []net.IP{{127, 0, 0, 1}, net.IPv6loopback}
	case h.Name != "":
		return []string{h.Name}, nil
	}
	return nil, []net.IP{h.Addr.AsSlice()}
}

func isLocal(h hosts.Host) bool {
	return slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, h.String())
}

func (a *authority) certificate(h hosts.Host) (*tls.Certificate, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if c := a.issued[h]; c != nil {
		return c, nil
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	leaf := &x509.Certificate{
		Subject: pkix.Name{Organization: []string{"belay"}}, NotBefore: a.root.NotBefore, NotAfter: a.root.NotAfter,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}, BasicConstraintsValid: true,
	}
	leaf.DNSNames, leaf.IPAddresses = spellings(h)
	der, err := x509.CreateCertificate(rand.Reader, leaf, a.root, &key.PublicKey, a.key)
	if err != nil {
		return nil, err
	}
	a.issued[h] = &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
	return a.issued[h], nil
}
