package cli

import (
	"github.com/spf13/cobra"

	"github.com/belay-sh/belay/internal/policy"
)

func (a *app) trustCommand() *cobra.Command {
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "trust",
		Short: "Accept the project's policy file as it is now",
		Long: `Accept .agents/belay.toml as it is now.

Until then the file can only tighten: whatever in it grants access or reduces
history is skipped. Any change to the file ends the trust.`,
		Example: `  belay trust --dry-run
  belay trust`,
		Args: atMost(0),
		RunE: func(*cobra.Command, []string) error { return a.trust(dryRun) },
	}
	dryRunFlag(cmd, &dryRun)
	return cmd
}

func (a *app) trust(dryRun bool) error {
	w, err := a.locate()
	if err != nil {
		return err
	}
	settings, err := policy.Trust(w.Env, w.Path, dryRun)
	if err != nil {
		return err
	}
	for _, s := range settings {
		if !a.json {
			a.printf("%s\n", s)
		} else if err := writeJSON(a.out, struct {
			File  string `json:"file"`
			Line  int    `json:"line"`
			Key   string `json:"key"`
			Value string `json:"value"`
		}(s)); err != nil {
			return err
		}
	}
	switch {
	case a.json:
	case len(settings) == 0:
		a.printf("nothing in the project's policy needs trust\n")
	case dryRun:
		a.printf("dry run: %s would be trusted\n", plural(len(settings), "setting"))
	default:
		a.printf("trusted %s, until the file changes\n", plural(len(settings), "setting"))
	}
	return nil
}
