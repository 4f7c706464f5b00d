package account

import (
	"slices"
	"strconv"
	"testing"
)

const passwd = `# a comment
broken:x:none:1::/:/bin/sh
agent:x:900:901:An agent:/var/lib/agent:/bin/false
900:x:77:77::/:/bin/sh
minus:x:4294967295:1::/:/bin/sh
`

func TestFind(t *testing.T) {
	agent := Account{Name: "agent", Home: "/var/lib/agent", UID: 900, GID: 901}
	for name, want := range map[string]Account{"agent": agent, "900": agent, "0900": agent, "age": {}, "broken": {}, "minus": {}, "901": {}, "": {}} {
		if got, ok := find(passwd, name); got != want || ok != (want != Account{}) {
			t.Errorf("%q: got %+v, %v", name, got, ok)
		}
	}
}

func TestLookup(t *testing.T) {
	if got, err := Lookup("65517"); err != nil || got != (Account{UID: 65517, GID: 65517}) || !slices.Equal(got.Groups(), []int{65517}) {
		t.Errorf("a number with no entry: %+v, %v", got, err)
	}
	for _, name := range []string{"no-such-user", "--help", "-1", "4294967295", ""} {
		if got, err := Lookup(name); err == nil {
			t.Errorf("%q: got %+v", name, got)
		}
	}
}

func FuzzFind(f *testing.F) {
	f.Add(passwd, "agent")
	f.Add(passwd, "900")
	f.Fuzz(func(t *testing.T, passwd, name string) {
		a, ok := find(passwd, name)
		if id, _ := strconv.Atoi(name); ok && (a.Name != name && a.UID != id || a.UID < 0 || a.UID >= 1<<32-1) {
			t.Errorf("got %+v", a)
		}
	})
}
