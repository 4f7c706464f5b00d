//go:build linux

package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unicode"
	"unicode/utf8"

	"github.com/creack/pty"
	"github.com/rogpeppe/go-internal/testscript"
)

// program returns a command that is short for exec with these first words.
func program(words ...string) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, neg bool, args []string) {
		got := exitStatus(ts, ts.Exec(words[0], slices.Concat(words[1:], args)...))
		if neg != (got != 0) {
			ts.Fatalf("unexpected exit status %d", got)
		}
	}
}

// exitStatus returns a program's own status, or minus the signal that killed it.
func exitStatus(ts *testscript.TestScript, err error) int {
	exit, ok := errors.AsType[*exec.ExitError](err)
	if !ok {
		ts.Check(err)
		return 0
	}
	if status := exit.Sys().(syscall.WaitStatus); status.Signaled() {
		return -int(status.Signal())
	}
	return exit.ExitCode()
}

func status(ts *testscript.TestScript, _ bool, args []string) {
	if got := exitStatus(ts, ts.Exec(args[1], args[2:]...)); strconv.Itoa(got) != args[0] {
		ts.Fatalf("exit status %d, want %s", got, args[0])
	}
}

func prints(ts *testscript.TestScript, neg bool, lines []string) {
	holds(ts, neg, append([]string{"stdout"}, lines...))
}

func holds(ts *testscript.TestScript, neg bool, args []string) {
	want := strings.Join(append(args[1:], ""), "\n")
	if got := ts.ReadFile(args[0]); neg != (got != want) {
		ts.Fatalf("%s holds %q, and was compared with %q", args[0], got, want)
	}
}

func jsonFields(ts *testscript.TestScript, _ bool, args []string) {
	var rows []string
	for line := range strings.Lines(ts.ReadFile(args[0])) {
		var row map[string]json.RawMessage
		ts.Check(json.Unmarshal([]byte(line), &row))
		var values []string
		for _, field := range args[1:] {
			if row[field] == nil {
				ts.Fatalf("no %q in %s", field, line)
			}
			values = append(values, string(row[field]))
		}
		rows = append(rows, strings.Join(values, " ")+"\n")
	}
	_, err := io.WriteString(ts.Stdout(), strings.Join(rows, ""))
	ts.Check(err)
}

func plain(ts *testscript.TestScript, neg bool, _ []string) {
	text := ts.ReadFile("stdout") + ts.ReadFile("stderr")
	isControl := func(r rune) bool { return r != '\n' && r != '\t' && !unicode.IsGraphic(r) }
	if neg != (!utf8.ValidString(text) || strings.ContainsFunc(text, isControl)) {
		ts.Fatalf("unexpected output %q", text)
	}
}

func terminal(ts *testscript.TestScript, neg bool, args []string) {
	cmd := command(ts, args...)
	screen, err := pty.Start(cmd)
	ts.Check(err)
	defer func() { _ = screen.Close() }()
	// Reading ends with EIO once the program has closed its side.
	out, _ := io.ReadAll(screen)
	_, err = ts.Stdout().Write(bytes.ReplaceAll(out, []byte("\r\n"), []byte("\n")))
	ts.Check(err)
	if got := exitStatus(ts, cmd.Wait()); neg != (got != 0) {
		ts.Fatalf("unexpected exit status %d", got)
	}
}

func repo(ts *testscript.TestScript, _ bool, args []string) {
	program("sh", "-ec")(ts, false, []string{`
		mkdir -p "$1"; cd "$1"; git init -q --template=; mkdir -p .git/hooks
		echo one >a; git add -A; git commit -qm one
		echo two >b; git add b; git commit -qm two`, "sh", append(args, ".")[0]})
}

func sound(ts *testscript.TestScript, _ bool, args []string) {
	dir := append(args, ".")[0]
	if out, err := command(ts, "git", "-C", dir, "fsck", "--strict", "--no-dangling").CombinedOutput(); err != nil || len(out) > 0 {
		ts.Fatalf("git fsck: %v\n%s", err, out)
	}
	cmd := command(ts, "sh", "-ec", `cd "$1"
		echo "$(git rev-parse --abbrev-ref HEAD):" $(git log --format=%s)
		git --no-optional-locks status --short`, "sh", dir)
	cmd.Stdout, cmd.Stderr = ts.Stdout(), ts.Stdout()
	if err := cmd.Run(); err != nil {
		ts.Check(fmt.Errorf("describe the repository: %w", err))
	}
}
