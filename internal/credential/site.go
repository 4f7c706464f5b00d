package credential

import (
	"encoding/base64"
	"slices"
	"strings"

	"github.com/belay-sh/belay/internal/egress/hosts"
)

// A Site is a server, or the part of it beneath a path.
type Site struct {
	Host   hosts.Host
	Port   int
	Plain  bool // without TLS
	Prefix Path
}

// ParseSite reads HOST[:PORT], or a URL.
func ParseSite(text string) (Site, *Problem) {
	const usage = "write it like api.example.com, api.example.com:8443 or https://example.com/api"
	scheme, rest, isURL := strings.Cut(text, "://")
	if !isURL {
		scheme, rest = "https", text
	}
	authority, path, _ := strings.Cut(rest, "/")
	s, usual := Site{Plain: scheme == "http"}, 443
	switch {
	case s.Plain:
		usual = 80
	case scheme != "https":
		return s, &Problem{Cause: "is neither an https:// nor an http:// URL", Remedy: usage}
	}
	if strings.ContainsAny(authority, "*@") || strings.ContainsAny(rest, "?#") {
		return s, &Problem{Cause: "has a wildcard, a login or a query", Remedy: usage}
	}
	var p *Problem
	if s.Host, s.Port, p = hosts.ParseAuthority(authority); p != nil {
		return s, p
	}
	if s.Port == 0 {
		s.Port = usual
	}
	if p = hosts.Check(s.Address()); p != nil {
		return s, p
	}
	var err error
	if s.Prefix, err = ParsePath("/" + path); err != nil {
		return s, &Problem{Cause: "is unusable, as " + err.Error(), Remedy: usage}
	}
	s.Prefix.slash = false
	return s, nil
}

// Address returns HOST:PORT.
func (s Site) Address() string { return s.Host.WithPort(s.Port) }

// Authority returns the site as a Host header has it.
func (s Site) Authority() string {
	if s.Plain {
		return strings.TrimSuffix(s.Address(), ":80")
	}
	return strings.TrimSuffix(s.Address(), ":443")
}

const (
	hole   = "{}"
	bearer = "Authorization: Bearer " + hole
)

// A Header is the one that carries a secret.
type Header struct{ Name, form string }

// ParseHeader reads `NAME: VALUE`, where {} in the value stands for the secret.
func ParseHeader(text string) (Header, *Problem) {
	name, form, _ := strings.Cut(text, ":")
	h := Header{name, strings.TrimSpace(form)}
	if name == "" || strings.Trim(name, lower+upper+digits+"-_") != "" || strings.Count(form, hole) != 1 || !isPrintable(form) {
		return h, &Problem{Cause: "is not a header with one {} for the secret", Remedy: `write it like "X-Api-Key: {}" or "Authorization: Basic USER:{}"`}
	}
	if slices.Contains([]string{"host", "connection", "upgrade", "content-length", "transfer-encoding"}, strings.ToLower(name)) {
		return h, &Problem{Cause: "is one that HTTP itself needs", Remedy: "name the header in which the server looks for a key"}
	}
	return h, nil
}

// Value returns the header's value. What follows "Basic " is encoded.
func (h Header) Value(s Secret) string {
	if login, ok := strings.CutPrefix(h.form, "Basic "); ok {
		return "Basic " + base64.StdEncoding.EncodeToString([]byte(strings.Replace(login, hole, s.Reveal(), 1)))
	}
	return strings.Replace(h.form, hole, s.Reveal(), 1)
}

func isPrintable(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' })
}
