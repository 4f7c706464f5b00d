package hosts

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
)

func list(t *testing.T, rules string) (l List) {
	t.Helper()
	for rule := range strings.FieldsSeq(rules) {
		parsed, p := Parse(rule)
		if p != nil {
			t.Fatalf("%q %s", rule, p.Cause)
		}
		l = append(l, parsed...)
	}
	return l
}

func TestMatch(t *testing.T) {
	for _, c := range []struct{ rules, yes, no string }{
		{"", "", "example.com:443 8.8.8.8:443 127.0.0.1:80"},
		{"Example.COM.", "example.com:80 EXAMPLE.com.:443", "example.com:22 www.example.com:443 notexample.com:443 example.com.evil.test:443"},
		{"example.com:22", "example.com:22", "example.com:443"},
		{"example.com:*", "example.com:1 example.com:65535", "example.org:1 example.com"},
		{"*.example.com", "a.example.com:443 a.b.example.com:80", "example.com:443 aexample.com:443 a.example.com:22"},
		{"xn--bcher-kva.example my_db:5432", "xn--bcher-kva.example:443 my_db:5432", "my_db:443"},
		{"192.0.2.1", "192.0.2.1:443 [::ffff:192.0.2.1]:80 [64:ff9b::c000:201]:80", "192.0.2.1:22 192.0.2.2:443"},
		{"[::ffff:192.0.2.1]:22", "192.0.2.1:22", "192.0.2.1:80"},
		{"2001:db8::1 [2001:db8::2]:22", "[2001:DB8:0::1]:443 [2001:db8::2]:22", "[2001:db8::1]:22 [2001:db8::2]:443"},
		{"10.0.0.0/8:5432 2001:db8::/32:* [fd12::]/16", "10.9.9.9:5432 [2001:db8::9]:1 [fd12::1]:80", "10.9.9.9:443 11.0.0.1:5432"},
		{"localhost:5432", "127.0.0.1:5432 [::1]:5432", "127.0.0.1:5433 127.0.0.2:5432"},
		{"*", "example.com:22 8.8.8.8:53 [2600::1]:1 [64:ff9b::808:808]:1",
			"localhost:80 a.localhost:80 127.0.0.1:80 10.0.0.1:80 169.254.169.254:80 168.63.129.16:80 [fd00::1]:80 [2002:7f00:1::]:80 0.0.0.0:80"},
		{"*:443", "example.com:443", "example.com:80"},
		{"0.0.0.0/0:* ::/0:*", "10.0.0.1:1 [fd00::1]:1", "127.0.0.1:1 [::1]:1 169.254.1.1:1 100.100.100.200:1 [fd00:ec2::254]:1 224.0.0.1:1 [64:ff9b::7f00:1]:1"},
		{"169.254.0.0/16 127.0.0.0/8", "169.254.1.1:80 127.0.0.9:80", "169.254.169.254:80"},
		{"169.254.169.254", "169.254.169.254:80", "169.254.170.2:80"},
		{"@NPM @github", "registry.npmjs.org:443 github.com:22", "pypi.org:443 registry.npmjs.org:22"},
	} {
		l := list(t, c.rules)
		for want, targets := range map[bool]string{true: c.yes, false: c.no} {
			for target := range strings.FieldsSeq(targets) {
				host, port, p := ParseAuthority(target)
				if p != nil {
					t.Fatalf("%q %s", target, p.Cause)
				}
				if _, got := l.Match(host, port); got != want {
					t.Errorf("%q allows %s: %v", c.rules, target, got)
				}
			}
		}
	}
}

func TestNarrowestRuleWins(t *testing.T) {
	l := list(t, "* *.npmjs.org @npm")
	for name, want := range map[string]string{"registry.npmjs.org": "@npm", "www.npmjs.org": "*.npmjs.org", "example.com": "*"} {
		if r, _ := l.Match(Host{Name: name}, 443); r.Text != want {
			t.Errorf("%s: %q, want %q", name, r.Text, want)
		}
	}
}

func TestGrants(t *testing.T) {
	for rule, want := range map[string]bool{
		"127.0.0.1": true, "127.0.0.1:8080": true, "localhost:8080": true, "localhost:*": true,
		"localhost:8081": false, "127.0.0.2": false, "*": false, "0.0.0.0/0": false,
	} {
		if got := list(t, rule).Grants(netip.MustParseAddr("127.0.0.1"), 8080); got != want {
			t.Errorf("%s: %v", rule, got)
		}
	}
}

var problems = map[string]string{
	"":                               "names no host",
	"https://example.com/a?b":        "is a URL, not a host; write example.com",
	"http://u:secret@example.com:81": "is a URL, not a host; write example.com:81",
	"example.com/path":               "is a URL, not a host; write example.com",
	"git@github.com:a/b.git":         "write github.com:22",
	"ssh://git@example.com/a":        "write example.com:22",
	"a.com,b.com":                    "an entry of its own",
	"a.com\x00.b.com":                "control character",
	"a.com\x1b[2J":                   "control character",
	"bücher.example":                 "punycode",
	"\u212a.example":                 "punycode",
	".example.com":                   "*.example.com",
	"example.com..":                  "dot with no name",
	"-oProxyCommand":                 "not a host name",
	"a%2eb.com":                      "not a host name",
	"api*.example.com":               "whole first part",
	"10.0.*":                         "10.0.0.0/8",
	"*.10.0.0.1":                     "before an address",
	"0x7f.1":                         "plainly written",
	"0x7F000001":                     "plainly written",
	"2130706433":                     "plainly written",
	"127.1":                          "plainly written",
	"0177.0.0.1":                     "plainly written",
	"127.0.0.1.":                     "plainly written",
	"[127.0.0.1]":                    "IPv6",
	"fe80::1%eth0":                   "IPv6",
	"0.0.0.0":                        "localhost:PORT",
	"app.localhost:3000":             "localhost:PORT",
	"example.com:":                   "1 to 65535",
	"example.com:0":                  "1 to 65535",
	"example.com:65536":              "1 to 65535",
	"example.com:+80":                "1 to 65535",
	"example.com:80-90":              "* for every port",
	"10.0.0.1/8":                     "write 10.0.0.0/8",
	"10.0.0.0/33":                    "not a range",
	"@nmp":                           "did you mean @npm?",
	"@pip":                           "did you mean @pypi?",
	"@githib":                        "did you mean @github?",
	"@everything":                    "the groups are @apk, @apt",
	strings.Repeat("a", 64) + ".com": "63",
	strings.Repeat("a.", 127) + "a":  "253",
}

func TestProblems(t *testing.T) {
	for rule, want := range problems {
		p := Check(rule)
		if p == nil {
			t.Errorf("%q passed", rule)
		} else if got := p.Cause + "; " + p.Remedy; !strings.Contains(got, want) || strings.Contains(got, "secret") {
			t.Errorf("%q: %s, want %q", rule, got, want)
		}
	}
}

func TestClassify(t *testing.T) {
	for class, addrs := range map[Class]string{
		Unusable:  "0.0.0.0 0.1.2.3 :: 224.0.0.251 255.255.255.255 ff02::1 ::127.0.0.1 ::ffff:0.0.0.0",
		Loopback:  "127.0.0.1 127.9.9.9 ::1 ::ffff:127.0.0.1 ::ffff:0:7f00:1 64:ff9b::7f00:1 64:ff9b:1::7f00:1 2002:7f00:1::",
		LinkLocal: "169.254.1.1 fe80::1 fe80::1%eth0",
		Metadata:  "169.254.169.254 ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe 2002:a9fe:a9fe::1 100.100.100.200 168.63.129.16 fd00:ec2::254",
		Private:   "10.0.0.1 172.31.255.255 192.168.0.1 100.64.0.1 198.18.0.1 fd00::1 fec0::1 2001::1 64:ff9b::a00:1 64:ff9b:1::808:808 2002:c0a8:1::",
		Public:    "8.8.8.8 172.32.0.1 100.128.0.1 2600::1 2001:4860::1 ::ffff:8.8.8.8 64:ff9b::808:808 2002:808:808::",
	} {
		for addr := range strings.FieldsSeq(addrs) {
			if got := Classify(netip.MustParseAddr(addr)); got != class {
				t.Errorf("%s is %s, want %s", addr, got, class)
			}
		}
	}
}

func TestGroups(t *testing.T) {
	if !slices.IsSortedFunc(Groups(), func(a, b Group) int { return strings.Compare(a.Name, b.Name) }) {
		t.Error("the groups are out of order")
	}
	for _, g := range Groups() {
		l := list(t, g.Name)
		if len(l) == 0 {
			t.Errorf("%s is empty", g.Name)
		}
		for _, anyones := range []string{"x.s3.amazonaws.com", "x.github.io", "x.readthedocs.io", "x.cloudfront.net", "x.r2.cloudflarestorage.com", "upload.pypi.org"} {
			if l.Knows(Host{Name: anyones}) {
				t.Errorf("%s allows %s", g.Name, anyones)
			}
		}
	}
}

// Whatever is said about a rule is printable, a host has one spelling, and the
// rule offered for a host allows it.
func FuzzParse(f *testing.F) {
	for rule := range problems {
		f.Add(rule)
	}
	for _, rule := range []string{"Example.com.:22", "[::ffff:1.2.3.4]:80", "*.a.b:*", "10.0.0.0/8:1", "@go", "::1"} {
		f.Add(rule)
	}
	f.Fuzz(func(t *testing.T, s string) {
		if p := Check(s); p != nil && strings.ContainsFunc(p.Cause+p.Remedy, func(r rune) bool { return r < ' ' || r > '~' }) {
			t.Errorf("%q", *p)
		}
		host, _, p := ParseAuthority(s)
		if p != nil {
			return
		}
		if again, port, p := ParseAuthority(host.WithPort(22)); p != nil || again != host || port != 22 {
			t.Errorf("%v reads back as %v", host, again)
		}
		if rule := RuleFor(host, 22); rule != "" && !host.IsLocalhost() {
			if _, ok := list(t, rule).Match(host, 22); !ok {
				t.Errorf("%s does not allow %v", rule, host)
			}
		}
	})
}
