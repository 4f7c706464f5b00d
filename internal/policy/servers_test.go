package policy

import (
	"strings"
	"testing"
)

func TestAServersLaunch(t *testing.T) {
	f := newFixture(t)
	declare := func(keys string) {
		f.write(strings.TrimPrefix(f.env.Dir, f.root+"/")+"/.agents/belay.toml", "[[mcp.servers]]\nname = 'a'\ncommand = 'a'\n"+keys)
	}
	declare("cwd = 'b'\ntools = ['get_*']\ntimeout_seconds = 1_0\nenv = { C = 'd=e' }\n[mcp.servers.headers]\nX-F = 'g'")
	s := f.load(Flags{}).Guard.Servers[0]
	equal(t, "the launch", []any{s.Dir, s.Tools, s.Seconds, s.Env, s.Headers}, []any{"b", []string{"get_*"}, 10, []string{"C=d=e"}, []string{"X-F=g"}})
	for keys, want := range map[string]string{
		"env = ['A=b']":          "env is not a table",
		"headers = { A = 1 }":    "headers takes strings",
		"env = { 'A=' = 'b' }":   "env takes strings",
		"timeout_seconds = '10'": "a whole number of seconds",
		"timeout_seconds = -1":   "a whole number of seconds",
	} {
		declare(keys)
		f.refuses(Flags{}, want)
	}
}
