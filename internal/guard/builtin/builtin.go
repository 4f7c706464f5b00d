// Package builtin holds the guard's own rules, and applies them to commands
// that package shell has worked out. It decides nothing: a [Finding] names a
// rule, and the caller's policy says what follows from it.
package builtin

import "github.com/belay-sh/belay/internal/guard/shell"

// Class says whether a checkpoint can take an action back.
type Class string

const (
	Irreversible Class = "irreversible" // judged at the hook and at exec
	Local        Class = "local"        // judged at the hook only
)

// Action is what a rule does unless the policy says otherwise.
type Action string

const (
	Deny  Action = "deny"
	Ask   Action = "ask"
	Allow Action = "allow"
)

// A Rule is one kind of dangerous action.
type Rule struct {
	ID, Family string
	Class      Class
	Default    Action // Deny or Ask
	// Careful is set for a rule that is on only under the careful role.
	Careful bool
	Why     string // the harm, as a clause
	Safer   string // what to do instead; each command in backquotes is allowed
	// Examples are commands that the rule finds, and Counterexamples near
	// misses that no rule finds, in a workspace at /home/user/project.
	Examples, Counterexamples []string
}

// A Finding is one command that meets one rule.
type Finding struct {
	Rule    *Rule
	Command string // as [shell.Command.Text] gives it, cut short if long
	Detail  string // what the command is aimed at, if the rule depends on it
}

// Rules returns every rule, by family. The caller must not change them.
func Rules() []Rule { return nil }

// Check applies every rule, the careful ones included.
func Check(commands []shell.Command, ctx shell.Context) []Finding { return nil }

// CheckExec applies the irreversible rules to one launch.
func CheckExec(path string, argv []string, ctx shell.Context) []Finding { return nil }

// Programs returns the base names that CheckExec can have a finding for.
func Programs() []string { return nil }

// Destructive reports whether a command changes or deletes local state.
func Destructive(c shell.Command) bool { return false }

// Reads returns the paths that a command reads, and whether it only reads.
func Reads(c shell.Command) (paths []string, onlyReads bool) { return nil, false }

// CheckRead judges a read by an agent's file tool.
func CheckRead(path string, ctx shell.Context) []Finding { return nil }

// CheckWrite judges a write by an agent's file tool.
func CheckWrite(path string, ctx shell.Context) []Finding { return nil }
