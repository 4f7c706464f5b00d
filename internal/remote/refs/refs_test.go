package refs

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

func TestJudge(t *testing.T) {
	wide := Rules{Allow: []string{"+*", ":tmp/*", "refs/tags/v*"}, Ask: []string{"release/*"}, Deny: []string{"+stable", ":tmp/keep"}}
	for _, c := range []struct {
		rules  Rules
		ref    string
		change Change
		want   Action
	}{
		{Rules{}, "heads/topic", Create, Allow},
		{Rules{}, "heads/topic", Advance, Allow},
		{Rules{}, "heads/topic", Rewrite, Ask},
		{Rules{}, "heads/topic", Delete, Ask},
		{Rules{}, "heads/main", Advance, Ask},
		{Rules{}, "tags/v1", Create, Ask},
		{Rules{}, "notes/commits", Advance, Ask},
		{Rules{}, "heads/HEAD", Create, Ask},
		{Rules{}, "heads/refs/heads/main", Create, Ask},
		{wide, "heads/a/b", Rewrite, Allow},
		{wide, "heads/a/b", Delete, Ask},
		{wide, "heads/main", Advance, Ask},
		{wide, "heads/tmp/x", Delete, Allow},
		{wide, "heads/tmp/keep", Delete, Deny},
		{wide, "heads/tmp/keep", Advance, Allow},
		{wide, "heads/Release/1", Create, Ask},
		{wide, "heads/stable", Advance, Allow},
		{wide, "heads/stable", Rewrite, Deny},
		{wide, "tags/v1", Create, Allow},
		{wide, "tags/v1", Rewrite, Ask},
		{Rules{Allow: []string{"main"}}, "heads/main", Advance, Allow},
		{Rules{Allow: []string{"main"}}, "heads/main", Rewrite, Ask},
		{Rules{Ask: []string{"release/*"}, Deny: []string{":*"}}, "heads/release/1", Delete, Deny},
		{Rules{Ask: []string{"release/*"}, Deny: []string{"+*"}}, "heads/release/1", Rewrite, Deny},
		{Rules{Ask: []string{"release/*"}, Deny: []string{"+*"}}, "heads/release/1", Advance, Ask},
		{Rules{Ask: []string{":release/*"}, Deny: []string{":*"}}, "heads/release/1", Delete, Ask},
		{Rules{Ask: []string{"release/*"}, Deny: []string{"*"}}, "heads/release/1", Advance, Ask},
		{Rules{Allow: []string{"x"}, Deny: []string{"x"}}, "heads/x", Create, Deny},
	} {
		u := Update{Ref: "refs/" + c.ref, Change: c.change, Default: c.ref == "heads/main"}
		if got, pattern := c.rules.Judge(u); got != c.want {
			t.Errorf("%v on %+v: %d by %q, want %d", c.rules, u, got, pattern, c.want)
		}
	}
}

func TestValidAgreesWithGit(t *testing.T) {
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip(err)
	}
	for _, name := range []string{"a", "a/b", "é", "-a", "@", "a.b", "", "a/", "a//b", ".a", "a/.b", "a.", "a./b", "a..b", "a.lock", "a.lock/b", "a b", "a:b", "a*", "a@{b", `a\b`, "a\n", "a^", "a~", "a?", "a["} {
		name = Branches + name
		if want := exec.Command("git", "check-ref-format", name).Run() == nil; Valid(name) != want {
			t.Errorf("%q: git says %v", name, want)
		}
	}
}

func FuzzPattern(f *testing.F) {
	f.Add("+agent/*", "refs/heads/agent/x")
	f.Add(":refs/*/a*a", "refs/tags/a")
	f.Add("*", "refs/heads/main")
	f.Fuzz(func(t *testing.T, pattern, ref string) {
		if !ValidPattern(pattern) || !Valid(ref) {
			return
		}
		_, glob := split(pattern)
		re, err := regexp.Compile("^" + strings.ReplaceAll(regexp.QuoteMeta(glob), `\*`, ".*") + "$")
		if err == nil && strings.ToValidUTF8(ref, "") == ref && match(glob, ref) != re.MatchString(ref) {
			t.Fatalf("%q on %q differs from %s", pattern, ref, re)
		}
		for change := range Advance + 1 {
			u, both := Update{Ref: ref, Change: change, Default: true}, []string{pattern}
			if action, _ := (Rules{Allow: both}).Judge(u); action == Allow && strings.Contains(pattern, "*") {
				t.Fatalf("%q opens the default branch", pattern)
			}
			if _, denies := (Rules{Deny: both}).Judge(u); denies != "" {
				if action, _ := (Rules{Allow: both, Ask: both, Deny: both}).Judge(u); action != Deny {
					t.Fatalf("%q in every list gives %d for %+v", pattern, action, u)
				}
			}
		}
	})
}
