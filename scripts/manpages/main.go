// Command manpages writes a manual page for each of belay's commands into a folder,
// from the text that --help prints.
package main

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/belay-sh/belay/internal/cli"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: manpages DIR")
	}
	if err := write(os.Args[1], cli.Commands()); err != nil {
		log.Fatal("manpages: ", err)
	}
}

func write(dir string, cmd *cobra.Command) error {
	for _, sub := range children(cmd) {
		if err := write(dir, sub); err != nil {
			return err
		}
	}
	return os.WriteFile(filepath.Join(dir, name(cmd)+".1"), []byte(page(cmd)), 0o644)
}

func children(cmd *cobra.Command) (shown []*cobra.Command) {
	for _, sub := range cmd.Commands() {
		if sub.IsAvailableCommand() {
			shown = append(shown, sub)
		}
	}
	return shown
}

func name(cmd *cobra.Command) string { return strings.ReplaceAll(cmd.CommandPath(), " ", "-") }

func page(cmd *cobra.Command) string {
	var b strings.Builder
	fmt.Fprintf(&b, ".TH %s 1 \"\" \"belay %s\"\n.ad l\n.nh\n", strings.ToUpper(name(cmd)), cli.Release)
	fmt.Fprintf(&b, ".SH NAME\n%s \\- %s\n.SH SYNOPSIS\n", name(cmd), roff(cmd.Short))
	if cmd.Runnable() {
		b.WriteString(roff(cmd.UseLine()) + "\n.br\n")
	}
	if len(children(cmd)) > 0 {
		b.WriteString(roff(cmd.CommandPath()) + " COMMAND\n")
	}
	if cmd.Long != "" {
		b.WriteString(".SH DESCRIPTION\n" + strings.ReplaceAll(roff(cmd.Long), "\n\n", "\n.PP\n") + "\n")
	}
	for i, sub := range children(cmd) {
		if i == 0 {
			b.WriteString(".SH COMMANDS\n")
		}
		fmt.Fprintf(&b, ".TP\n.BR %s (1)\n%s\n", name(sub), roff(sub.Short))
	}
	b.WriteString(".SH OPTIONS\n")
	option := func(f *pflag.Flag) {
		if f.Hidden {
			return
		}
		value, usage := pflag.UnquoteUsage(f)
		spelling := "--" + f.Name
		if f.Shorthand != "" {
			spelling = "-" + f.Shorthand + ", " + spelling
		}
		fmt.Fprintf(&b, ".TP\n\\fB%s\\fR \\fI%s\\fR\n%s\n", roff(spelling), roff(value), roff(usage))
	}
	cmd.LocalFlags().VisitAll(option)
	cmd.InheritedFlags().VisitAll(option)
	b.WriteString(".SH EXAMPLES\n.nf\n" + roff(cmd.Example) + "\n.fi\n.SH SEE ALSO\n")
	if cmd.HasParent() {
		fmt.Fprintf(&b, ".BR %s (1),\n", name(cmd.Parent()))
	}
	b.WriteString("the manual in /usr/share/doc/belay\n")
	return b.String()
}

// roff keeps text from being read as requests, or typeset with other dashes and quotes.
func roff(text string) string {
	text = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, "~", `\(ti`, "^", `\(ha`, "…", "...").Replace(text)
	return strings.TrimPrefix(strings.ReplaceAll("\n"+text, "\n.", "\n\\&."), "\n")
}
