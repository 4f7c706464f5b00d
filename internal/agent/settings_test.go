package agent

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// An injectCase lists what an injection must and must not hold, with | between.
type injectCase struct {
	launch     Launch
	has, lacks string
}

func testInject(t *testing.T, inject func(Launch) (Injection, error), cases map[string]injectCase) {
	t.Helper()
	for name, c := range cases {
		in, err := inject(c.launch)
		got := strings.Join(slices.Concat(in.Args, in.Env, in.URLs, in.Notices), " ")
		for _, key := range slices.Sorted(maps.Keys(in.KeyURLs)) {
			got += " key:" + key + ">" + strings.Join(in.KeyURLs[key], ",")
		}
		for _, f := range in.Files {
			got += " " + f.Path + " " + string(f.Content)
		}
		if err != nil {
			got = "error: " + err.Error()
		}
		has := func(text string) bool { return strings.Contains(got, text) }
		if slices.ContainsFunc(strings.Split(c.has, "|"), func(text string) bool { return !has(text) }) || slices.ContainsFunc(strings.Split(c.lacks, "|"), has) {
			t.Errorf("%s: want %q and no %q in %s", name, c.has, c.lacks, got)
		}
	}
}

func withEnv(l Launch, env ...string) Launch {
	l.Env = env
	return l
}

func TestCutFlag(t *testing.T) {
	values, rest := cutFlag(strings.Fields("-s a --sandbox=b -sc -s=d --sandboxes x --sandbox e -- -s f"), "-s", "--sandbox")
	if got := strings.Join(values, " ") + ", " + strings.Join(rest, " "); got != "a b c d e, --sandboxes x -- -s f" {
		t.Error(got)
	}
}

func FuzzSettings(f *testing.F) {
	f.Add(`{"a": {"b": ["\u007f\u2028", true,]}} // end`)
	f.Add("[a.'b.c']\nd = \"\\t\"\n")
	f.Fuzz(func(t *testing.T, text string) {
		for _, isTOML := range []bool{false, true} {
			if parsed, err := parseSettings([]byte(text), isTOML); err == nil && compactJSON(layered(nil, parsed, parsed)) != compactJSON(parsed) {
				t.Errorf("a merge with itself changes %q", text)
			}
		}
		value := table{strings.ToValidUTF8(text, "?"): []any{strings.ToValidUTF8(text, "?"), true}}
		if back, err := parseSettings([]byte("v="+inlineTOML(value)), true); len(text) < maxContainers/4 && (err != nil || !reflect.DeepEqual(back["v"], value)) {
			t.Errorf("%q came back as %q: %v", value, back, err)
		}
	})
}
