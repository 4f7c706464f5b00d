package cli

import (
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/belay-sh/belay/internal/history"
	"github.com/belay-sh/belay/internal/policy"
	"github.com/belay-sh/belay/internal/run"
	"github.com/belay-sh/belay/internal/tree"
)

func (a *app) runCommand() *cobra.Command {
	var flags policy.Flags
	cmd := &cobra.Command{
		Use:   "run [flags] [--] COMMAND [ARG...]",
		Short: "Run a command in the cage, between two checkpoints",
		Long: `Run a command in the cage, between two checkpoints.

It can write only to the workspace and a private /tmp. It cannot reach
credentials, the host's sockets or the network. belay's flags end at the first
word that is not one, and belay exits with the command's status.`,
		Example: `  belay run make test
  belay run --write ~/.cache/go-build --hide .env -- go test ./...`,
		DisableFlagsInUseLine: true,
		RunE:                  func(_ *cobra.Command, args []string) error { return a.run(args, flags) },
	}
	f := cmd.Flags()
	f.SetInterspersed(false)
	f.StringArrayVar(&flags.Read, "read", nil, "let it read `PATH`, and not write it")
	f.StringArrayVar(&flags.Write, "write", nil, "let it write `PATH`; outside the workspace there is no undo")
	f.StringArrayVar(&flags.Hide, "hide", nil, "put `PATH` out of its reach")
	f.StringArrayVar(&flags.Sockets, "socket", nil, "let it connect to the Unix socket at `PATH`")
	return cmd
}

func (a *app) run(args []string, flags policy.Flags) error {
	if len(args) == 0 {
		return usagef("no command to run; give one, as in `belay run -- make test`")
	}
	if run.Inside() {
		return usagef("this is already inside a run, and runs do not nest; start the command without `belay run`")
	}
	w, err := a.workspace(flags)
	if err != nil {
		return err
	}
	words := make([]string, len(args))
	for i, arg := range args {
		words[i] = shellWord(arg)
	}
	outcome, err := w.Run(run.Command{
		Args: args, Label: strings.Join(words, " "), Dir: w.Env.Dir,
		Saving: func() func() { return a.working("saving") },
	})
	// A reader of stderr that has gone must not change the exit status.
	signal.Ignore(syscall.SIGPIPE)
	if err != nil {
		a.explain(err)
	}
	if outcome.Run != 0 && (err == nil || outcome.Counts.Any()) {
		a.summarise(w, outcome)
	}
	if outcome.Signal == syscall.SIGINT {
		// A shell leaves its loop only if the program died of the interrupt.
		signal.Reset(syscall.SIGINT)
		if !signal.Ignored(syscall.SIGINT) && syscall.Kill(os.Getpid(), syscall.SIGINT) == nil {
			time.Sleep(100 * time.Millisecond)
		}
	}
	return exitStatus(outcome.Status)
}

func (a *app) summarise(w *run.Workspace, outcome run.Outcome) {
	beyond := slices.DeleteFunc(slices.Clone(w.Policy.Write), func(path string) bool { return tree.Within(realPath(path), w.Path) })
	if a.json {
		_ = writeJSON(os.Stderr, struct {
			Run    string `json:"run"`
			Status int    `json:"status"`
			jsonCounts
			Overlaps bool `json:"overlaps"`
			jsonReport
			NoUndo []jsonPath `json:"no_undo"`
		}{outcome.Run.String(), outcome.Status, jsonCounts(outcome.Counts), outcome.Overlaps, toJSONReport(outcome.Report), each(beyond, toJSONPath)})
		return
	}
	a.sayReport(outcome.Report)
	if slices.ContainsFunc(outcome.Omitted, func(o tree.Omission) bool { return o.Why == tree.NoSpace }) {
		a.sayLargest(tree.Largest(w.Path, 5))
	}
	a.sayList("writable with no undo", each(beyond, quote))
	if outcome.Overlaps {
		a.say("another run was at work here meanwhile, and the two runs' changes cannot be told apart")
	}
	if !outcome.Counts.Any() {
		a.say("run %s changed no files", outcome.Run)
		return
	}
	a.say("run %s: %s\n`%s diff` shows it, `%s undo` takes it back", outcome.Run, describe(outcome.Counts), a.belay(), a.belay())
}

// each maps a list. The result is never nil, so it is [] in JSON.
func each[T, U any](items []T, convert func(T) U) []U {
	converted := make([]U, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

type jsonNote struct {
	jsonPath
	Reason string `json:"reason"`
}

type jsonReport struct {
	LeftOut []jsonNote `json:"left_out"`
	Lost    []jsonNote `json:"lost"`
	Busy    []jsonPath `json:"busy"`
}

func toJSONReport(r history.Report) jsonReport {
	note := func(o tree.Omission) jsonNote { return jsonNote{toJSONPath(o.Path), o.Why.String()} }
	return jsonReport{each(r.Omitted, note), each(r.Lost, note), each(r.Busy, toJSONPath)}
}

func (a *app) sayReport(r history.Report) {
	line := func(o tree.Omission) string { return quote(o.Path) + " (" + o.Why.String() + ")" }
	a.sayList("left out of history, so no undo covers it", each(r.Omitted, line))
	a.sayList("deleted, and never saved", each(r.Lost, line))
	a.sayList("being written while it was saved, so the copy may be torn", each(r.Busy, quote))
}
