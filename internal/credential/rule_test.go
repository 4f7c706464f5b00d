package credential

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
)

func TestRules(t *testing.T) {
	s := mustOpen(t, Definition{
		Name: "api", Variable: "KEY", Hosts: []string{"https://api.test/v1/"},
		Allow: []string{"GET /**", "POST,PUT /jobs/*", "POST /models/*:run", "* /any/**", "WEBSOCKET /live", "!* /admin/**"},
	}, "KEY="+fakeSecret)
	judgeAll(t, s, nil, map[string]string{
		"GET /v1": "", "HEAD /v1/a/b?c": "", "POST /v1/jobs/7": "", "PUT /v1/jobs/7/": "", "POST /v1/models/m:run": "", "DELETE /v1/any": "",
		"WEBSOCKET /v1/live": "", "POST /v1/x/../jobs/7": "", "GET /v1/administrator": "",

		"GET /": "only for paths under /v1", "GET /v10": "only for paths", "GET /v1/../v2": "only for paths", "GET /v1%2fa": "only for paths",
		"DELETE /v1/jobs/7": "allows only GET /**, POST,PUT /jobs/*", "POST /v1/jobs": "allows only", "POST /v1/jobs/7/cancel": "allows only",
		"POST /v1/jobs/7%2fcancel": "allows only", "POST /v1/models/m:runs": "allows only", "WEBSOCKET /v1/other": "allows only",
		"GET /v1/admin": "excludes", "GET /v1/ADMIN/x": "excludes", "GET /v1/%61dmin": "excludes", "GET /v1/admin%2fx": "excludes", "GET /v1//admin": "excludes",
	})
}

func TestBadValues(t *testing.T) {
	rule := func(text string) *Problem { _, p := ParseRule(text); return p }
	site := func(text string) *Problem { _, p := ParseSite(text); return p }
	header := func(text string) *Problem { _, p := ParseHeader(text); return p }
	for _, c := range []struct {
		check func(string) *Problem
		good  string
		bad   []string
	}{
		{rule, "!GET,POST /a/*/**", []string{"", "/a", "GET", "get /a", "TRACE /a", "GET a", "GET /a b", "GET /**/a", "GET /a**", "GET /a?b", "GET /\x1b"}},
		{site, "http://[::1]:8080/a", []string{"", "*", "*.a.test", "@npm", "ftp://a.test", "https://u:p@a.test", "a.test/?q", "a.test:0x", "a.test:*", "a.test/.."}},
		{header, "X-Key: k={}", []string{"", "X-Key", "X-Key: {}{}", "X Key: {}", ": {}", "Host: {}", "X-Key: {}\r\nA: b"}},
		{CheckName, "my-api_2", []string{"", "API", "a,b", "a.2", strings.Repeat("a", 41)}},
		{CheckVariable, "_Key2", []string{"", "$KEY", "KEY=1", "2KEY"}},
	} {
		if p := c.check(c.good); p != nil {
			t.Errorf("%q %s", c.good, p.Cause)
		}
		for _, text := range c.bad {
			if p := c.check(text); p == nil || p.Cause == "" || p.Remedy == "" {
				t.Errorf("%q gives %+v", text, p)
			}
		}
	}
}

func FuzzMatchesName(f *testing.F) {
	f.Add("a*b*c", "abbcbc")
	f.Add("a*a", "a")
	f.Fuzz(func(t *testing.T, pattern, name string) {
		re, err := regexp.Compile("^" + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*") + "$")
		if err == nil && isPrintable(pattern+name) && !strings.Contains(pattern, `\`) && matchesName(pattern, name) != re.MatchString(name) {
			t.Fatalf("%q on %q differs from %s", pattern, name, re)
		}
	})
}

func FuzzValues(f *testing.F) {
	for _, text := range []string{"GET /a/*/**", "https://A.test:443/b/", "http://[::1]", "Authorization: Basic u:{}", "git@github.com:a/b.git", "a=${B}\n;c"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if r, p := ParseRule(text); p == nil {
			if method := r.methods[0]; !(Rules{r}).allow(method, r.pattern) && !(Rules{r}).exclude(method, r.pattern) {
				t.Errorf("%q does not match its own path", text)
			}
		}
		if s, p := ParseSite(text); p == nil {
			url := map[bool]string{true: "http://", false: "https://"}[s.Plain] + s.Authority() + s.Prefix.String()
			if again, p := ParseSite(url); p != nil || fmt.Sprint(again) != fmt.Sprint(s) {
				t.Errorf("%q is %v, but %q is %v, %v", text, s, url, again, p)
			}
		}
		if h, p := ParseHeader(text); p == nil && !isPrintable(h.Name+h.Value(Secret{new(fakeSecret)})) {
			t.Errorf("%q gives a header with a control character", text)
		}
		if _, owner, name := parseRemote(text); name != "" && len(mustPath(t, "/"+owner+"/"+name).names) != 2 {
			t.Errorf("%q is the repository %q, %q", text, owner, name)
		}
		for name, value := range parseNPMConfig(text, func(string) string { return "a\nb" }) {
			if name == "" || !isPrintable(name+value) {
				t.Errorf("%q sets %q to %q", text, name, value)
			}
		}
	})
}
