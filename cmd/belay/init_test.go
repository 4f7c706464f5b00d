//go:build linux

package main

import (
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/belay-sh/belay/internal/usertest"
)

func TestInitAsksAtATerminal(t *testing.T) {
	for answer, agreed := range map[string]bool{"y\n": true, "Yes\n": true, "n\n": false, "\n": false} {
		cmd := exec.Command(usertest.BinDir()+"/belay", "init")
		cmd.Dir, cmd.Env = t.TempDir(), []string{"HOME=" + t.TempDir()}
		screen, err := pty.Start(cmd)
		if err != nil {
			t.Fatal(err)
		}
		_, _ = io.WriteString(screen, answer)
		out, _ := io.ReadAll(screen) // which ends with EIO
		failed := cmd.Wait() != nil
		_ = screen.Close()
		shown, _, asked := strings.Cut(string(out), "[y/N]")
		_, err = os.Stat(cmd.Dir + "/AGENTS.md")
		if !asked || !strings.Contains(shown, "create AGENTS.md") || failed == agreed || (err == nil) != agreed {
			t.Errorf("answer %q: %v\n%s", answer, err, out)
		}
	}
}
