package main

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/belay-sh/belay/internal/cli"
)

func TestEveryCommandHasAnExample(t *testing.T) {
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		if !strings.Contains(cmd.Example, cmd.Name()) {
			t.Errorf("%s --help has no example of it", cmd.CommandPath())
		}
		for _, sub := range children(cmd) {
			visit(sub)
		}
	}
	visit(cli.Commands())
}

func TestTextStaysText(t *testing.T) {
	if got, want := roff(".env\n.git --x 'a\\n'"), `\&.env`+"\n"+`\&.git \-\-x \(aqa\en\(aq`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
