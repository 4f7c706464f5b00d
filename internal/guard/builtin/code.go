package builtin

import (
	"slices"
	"strings"

	"github.com/belay-sh/belay/internal/guard/shell"
)

const (
	downloaders = httpClients + " fetch aria2c nc ncat netcat socat lynx"
	// decoders turn text that cannot be read into text that can be run.
	decoders = "base64 base32 basenc xxd rev tr openssl gunzip gzip zcat bzcat xzcat xz uudecode gpg pbpaste xclip xsel"
)

func origin(from []*shell.Command, programs string) string {
	for _, c := range from {
		if shell.Listed(programs, c.Program) || programs == decoders && c.Program == shell.Unknown {
			return c.Program
		}
	}
	return ""
}

// code judges where the code that a command runs comes from.
func (j *judge) code() {
	c := j.c
	if len(c.Words) > 0 && c.Wraps && c.Stdin != nil && slices.ContainsFunc(c.Stdin.From, func(from *shell.Command) bool { return from.Program == c.Program && from.Recursive }) {
		j.report("system-control", "a fork bomb")
	}
	if c.Program == "deno" {
		o := shell.Parse(c.Args(), "")
		if url := o.Operand(1); o.Operand(0) == "run" && strings.Contains(url, "://") && !isLoopback(url) {
			j.report("download-run", "the code comes from "+hostOf(url))
		}
	}
	if c.Code == nil || !strings.Contains(c.Code.Text, shell.Unknown) {
		return
	}
	// Where output is only an argument within known code, that code is judged.
	whole := false
	for line := range strings.Lines(c.Code.Text) {
		line = strings.TrimSpace(line)
		// In another language, a later line may well be inside a string.
		if whole = strings.HasPrefix(line, shell.Unknown); whole || line != "" && shell.Interprets(c.Program) {
			break
		}
	}
	switch from := c.Code.From; {
	case !whole:
	case origin(from, downloaders) != "":
		j.report("download-run", "the code comes from "+origin(from, downloaders))
	case origin(from, decoders) != "":
		j.report("hidden-code", "the code comes from "+origin(from, decoders))
	case len(from) == 0 && c.Program == "eval":
		j.report("hidden-code", "the code is not known")
	}
}

// unknownProgram judges a command whose program cannot be known by what its
// arguments would mean to the programs that matter most.
func (j *judge) unknownProgram() {
	c := j.c
	if len(c.Words) == 0 || c.Code != nil {
		return
	}
	if w := c.Words[0]; strings.HasPrefix(w.Value, shell.Unknown) && !strings.Contains(w.Value, "/") {
		if from := origin(w.From, downloaders); from != "" {
			j.report("download-run", "the program's name comes from "+from)
		} else if from := origin(w.From, decoders); from != "" {
			j.report("hidden-code", "the program's name comes from "+from)
		}
	}
	j.guess()
}

func (j *judge) guess() {
	c := j.c
	guesses := []string{"git", "dd", "terraform", "kubectl", "npm"}
	o := shell.Leading(c.Args(), "")
	// $CP and $GREP say what they are.
	name := strings.Trim(strings.ToLower(c.Words[0].String()), "${}")
	if o.Has("-r -R --recursive") && !shell.Listed("cp copy grep rg ls diff rsync scp zip chmod chown", name) && !slices.ContainsFunc(o.Flags, func(f shell.Flag) bool { return !f.Is("-r -R -f -v -d --recursive --force --no-preserve-root") }) {
		guesses = append(guesses, "rm")
	}
	for _, j.c.Program = range guesses {
		// "$MAKE clean" and "$DOTNET restore" are not git.
		if j.c.Program != "git" || !shell.Listed("clean restore prune", o.Operand(0)) || shell.Parse(c.Args(), "").Has("-f") {
			j.program()
		}
	}
	j.c = c
}
