package rails

import (
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
)

func TestParseTarget(t *testing.T) {
	for text, want := range map[string][3]string{
		" shell ":               {"shell", "", ""},
		"shell()":               {"shell", "", ""},
		"shell(rm )":            {"shell", "", "rm "},
		"shell(command=^(a|b))": {"shell", "command", "^(a|b)"},
		"shell(arg_1=a=b)":      {"shell", "arg_1", "a=b"},
		"shell(--depth=1)":      {"shell", "", "--depth=1"},
		"shell(a.b=1)":          {"shell", "", "a.b=1"},
		"shell(=1)":             {"shell", "", "=1"},
		"db:get_*(id=7)":        {"db:get_*", "id", "7"},
	} {
		target, bad := ParseTarget(text)
		got := [3]string{target.Capability, target.Argument}
		if target.Pattern != nil {
			got[2] = target.Pattern.text
		}
		if bad != nil || got != want {
			t.Errorf("%q: got %q and %v, want %q", text, got, bad, want)
		}
	}
	for _, text := range []string{"", "(a)", "shell(a", "shell(a) b", "rm -rf", "db:", "shell(()", `shell((?!a))`, `shell((a)\1)`, "shell([a-z&&[^b]])", "shell((a{999}){999})",
		"shell((?i)" + strings.Repeat(`[B-\x{1e000}]`, 20) + ")",
	} {
		if _, bad := ParseTarget(text); bad == nil || bad.Cause == "" || bad.Remedy == "" {
			t.Errorf("%q: got %v", text, bad)
		}
	}
}

func TestRustSyntax(t *testing.T) {
	for _, c := range [][3]string{
		{"(?x) ^rm \\s+ # why\n -rf", "rm  -rf", "rm-rf"},
		{`(?ix: a\ b ) c`, "A B c", "A Bc"},
		{`((?x)a b) c`, "ab c", "abc"},
		{`(?x)a(?-x) b`, "a b", "ab"},
		{`(?-u)\<rm\>`, "a rm b", "farm"},
		{`\b{start}rm\b{end}`, "rm", "rmdir"},
		{`\u00e9[\u{1F600}]`, "é😀", "e😀"},
		{`[]&][[:digit:]][;&&]`, "]1&", "]a&"},
		{`(?<name>a)\\<`, `a\<`, `a\ `},
	} {
		p, bad := ParsePattern(c[0])
		if bad != nil || !p.Finds(c[1], new(Budget)) || p.Finds(c[2], new(Budget)) {
			t.Errorf("%q should match %q and not %q (%v)", c[0], c[1], c[2], bad)
		}
	}
}

// Whatever is accepted compiles, and neither the translation nor the search for
// literals changes what a plain regex matches.
func FuzzPattern(f *testing.F) {
	for _, seed := range [][2]string{{`^rm\s+(-rf)+`, "rm -rf"}, {`(?i)a|b`, "B"}, {`(?i)^ask\b.*i`, "Aſ\u212a I"}, {`(?m)^(a)+b`, "x\naab"}, {`(^a)+b|^(c)d`, "cd"}, {"(?x)a b", "ab"}, {`a(bc)*\x{fffd}`, "a\xff"}, {`[^]a]\Q(\E`, "b("}} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, expr, text string) {
		p, bad := ParsePattern(expr)
		if bad != nil {
			return
		}
		p.compiled()
		var b Budget
		got := p.Finds(text, &b)
		plain, err := regexp.Compile(expr)
		rusty := strings.Contains(expr, `\<`) || strings.Contains(expr, `\>`) || strings.Contains(expr, `\b{`)
		if err == nil && !rusty && !b.Exhausted() && got != plain.MatchString(text) {
			t.Fatalf("%q on %q: got %v", expr, text, got)
		}
	})
}

func FuzzTarget(f *testing.F) {
	for _, seed := range []string{"+shell", "-shell(command=^rm)", "+db:get_*(a=b=c)", "- shell ()"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		c, bad := ParseCondition(text)
		if bad != nil {
			return
		}
		c.Doubt()
		if again, bad := ParseTarget(c.String()); bad != nil || again.String() != c.String() || again.Argument != c.Argument {
			t.Fatalf("%q became %q, and then %q (%v)", text, c, again, bad)
		}
	})
}

// Trust rests on Within, so it is compared with trying every tool.
func TestWithinMeansNoMoreTools(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	some := func(choices string) (chosen []string) {
		all := strings.Fields(choices)
		for range random.IntN(4) {
			chosen = append(chosen, all[random.IntN(len(all))])
		}
		return chosen
	}
	role := func() Role {
		return Role{
			Servers: some("* filesystem a b"),
			Tools:   some("* view g* filesystem:* filesystem:view filesystem:s* a:* a:get a:get* a:g* b:get *:get c:*"),
		}
	}
	for range 10000 {
		inner, outer := role(), role()
		want := true
		for _, server := range []string{Filesystem, "a", "b", "c", "d"} {
			tools := []string{"get", "gets", "go", "put", "view", "viewer"}
			if server == Filesystem {
				tools = Tools()
			}
			for _, tool := range tools {
				want = want && (!inner.Allows(server, tool) || outer.Allows(server, tool))
			}
		}
		if got := inner.Within(outer); got != want {
			t.Fatalf("%+v within %+v: got %v", inner, outer, got)
		}
	}
}
