package agentstate

import (
	"strings"
	"testing"

	"github.com/belay-sh/belay/internal/agent"
)

func TestRemembersTOML(t *testing.T) {
	home := t.TempDir()
	entry := agent.Entry{Name: "c.toml", Use: agent.Synced, Harmless: []string{}, Remembered: []string{"projects * trust"}, Reported: []string{"servers *"}}
	const own = "# mine\nlimit = 9007199254740993\n"
	write(t, home+"/.agent/c.toml", own)
	first := start(t, home, false, entry)
	write(t, first.cage+"/c.toml", own+"[projects.'/a b']\ntrust = 'yes'\nother = 1\n[servers.s]\ncommand = 'x'\n")
	beside := start(t, home, false, entry)
	beside.Close()
	first.Close()
	if got := read(first.host + "/c.toml"); got != "#minelimit=9007199254740993" || len(first.notices) != 1 || !strings.Contains(first.notices[0], "servers in") {
		t.Errorf("the host has %s, and the user heard %q", got, first.notices)
	}
	second := start(t, home, false, entry)
	defer second.Close()
	if got := read(second.cage + "/c.toml"); got != "limit=9007199254740993[projects][projects.'/ab']trust='yes'" {
		t.Errorf("the next run has %s", got)
	}
	if second.cage != first.cage || beside.cage == first.cage {
		t.Errorf("the stand-ins were %q, %q beside it, and %q after it", first.cage, beside.cage, second.cage)
	}
}
