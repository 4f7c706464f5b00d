package seatbelt

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/belay-sh/belay/internal/cage/plan"
)

// added returns the rules that are not in every profile, with their parameters filled in.
func added(t *testing.T, a Access) []string {
	t.Helper()
	args, err := Arguments(a)
	if err != nil || args[0] != "-p" || args[len(args)-1] != "--" || strings.Count(args[1], "(") != strings.Count(args[1], ")") {
		t.Fatalf("got %q, %v", args, err)
	}
	values := map[string]string{}
	for pair := range slices.Chunk(args[2:len(args)-1], 2) {
		name, value, _ := strings.Cut(pair[1], "=")
		values[`(param "`+name+`")`] = value
	}
	lines := strings.Split(strings.TrimSpace(strings.NewReplacer(base, "", devices, "", reading, "read", writing, "write").Replace(args[1])), "\n")
	for i, line := range lines {
		lines[i] = regexp.MustCompile(`\(param "\w+"\)`).ReplaceAllStringFunc(line, func(param string) string { return values[param] })
	}
	return lines
}

func accessTo(workspace string) Access {
	return Access{Rules: plan.Rules{Paths: []plan.Rule{
		{Path: "/", Level: plan.Readable}, {Path: "/h/.ssh", Level: plan.Closed}, {Path: workspace, Level: plan.Writable},
		{Path: workspace + "/a/.env", Level: plan.Closed}, {Path: workspace + "/b", Level: plan.Readable},
	}}}
}

func TestProfile(t *testing.T) {
	a := accessTo("/w")
	a.Terminal, a.Sockets, a.Private, a.Reach, a.Serve, a.Trust = "/dev/ttys003", []string{"/o/socket"}, []string{"/o/tmp"}, []uint16{4000}, []uint16{0}, true
	want := `(allow read (subpath /))
(deny read (subpath /h/.ssh))
(allow write (subpath /w))
(deny read (subpath /w/a/.env))
(deny write (subpath /w/a/.env))
(deny write (subpath /w/b))
(deny file-write-unlink (literal /w))
(deny file-write-unlink (literal /w/a))
(allow read file-write* file-ioctl (literal /dev/ttys003))
(deny file-ioctl (ioctl-command TIOCSTI))
(allow network-outbound (remote unix-socket (literal /o/socket)))
(allow network-bind network-inbound (local unix-socket (subpath /o/tmp)))
(allow network-outbound (remote unix-socket (subpath /o/tmp)))
(allow network-outbound (remote tcp "localhost:4000"))
(allow network-bind network-inbound (local tcp "localhost:*"))
(allow mach-lookup (global-name "com.apple.trustd.agent"))`
	if got := strings.Join(added(t, a), "\n"); got != want {
		t.Errorf("got\n%s", got)
	}
	if args, _ := Arguments(accessTo("/w")); strings.Contains(args[1], "network") || strings.Contains(args[1], "trustd") {
		t.Errorf("with no host allowed:\n%s", args[1])
	}
}

func TestWhatTheDefaultLeavesOpen(t *testing.T) {
	args, _ := Arguments(accessTo("/w"))
	denials, _, _ := strings.Cut(args[1], "(allow")
	for _, operation := range []string{"process-info*", "file-link", "system-fcntl", "file-clone"} {
		if !strings.Contains(denials, operation) {
			t.Errorf("%s is not denied:\n%s", operation, denials)
		}
	}
}

func TestAwkwardPaths(t *testing.T) {
	plain, _ := Arguments(accessTo("/w"))
	for _, name := range []string{
		`/w")) (allow default) ;`, `/w\`, "/w\n(allow default)", "/w=x -D P0=/y", "/w .*[", "/w\u00e9", "/we\u0301", "/w\xff", "/w\x1b[2J", `/w(param "P0")`,
	} {
		args, err := Arguments(accessTo(name))
		if err != nil || args[1] != plain[1] || len(args) != len(plain) || !slices.Contains(args, "P2="+name) {
			t.Errorf("%q gave %q, %v", name, args[2:], err)
		}
	}
	for _, name := range []string{"w", "/w/../x", "/w\x00", "/" + strings.Repeat("w", maxPath)} {
		if _, err := Arguments(accessTo(name)); err == nil || !strings.Contains(err.Error(), "takes no rule") {
			t.Errorf("%.20q gave %v", name, err)
		}
	}
}
