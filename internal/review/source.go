// Package review is the screen of `belay review`. It knows rows and pages, and gets
// them and their wording from a [Source].
package review

import "context"

// A Kind is what a row stands for.
type Kind uint8

// The kinds.
const (
	Run Kind = iota
	Prompt
	Step
	Refusal
)

// A Row is a line of the list. Its texts may hold anything, and are escaped when drawn.
type Row struct {
	// Key names it from one reading to the next.
	Key  string
	Kind Kind
	// Lead is its number or time, and Note follows Text.
	Lead, Text, Note string
	// Quiet is set for a step that changed nothing, and Waiting for what can be approved.
	Quiet, Waiting bool
	// Version changes whenever its page would.
	Version int
}

// An Action is something that a key does.
type Action uint8

// The actions.
const (
	Undo Action = iota
	Restore
	Rewind
	Approve
)

// A Source is a history. Its methods are called from any goroutine.
type Source interface {
	// Rows returns the list, oldest first, or nil if it is as at the last call.
	Rows() ([]Row, error)
	// Note returns a fuller note for a row that is on the screen, or "".
	Note(Row) string
	// Fill writes a row's page.
	Fill(ctx context.Context, row Row, page *Page) error
	// Command returns belay's arguments for an action, or why there is none. file is the
	// page's current one.
	Command(action Action, row Row, file string) ([]string, error)
	// Do carries a command out, or with dry only says what it would do.
	Do(args []string, dry bool) (output string, ok bool)
	// Escape returns text with nothing in it that a terminal would act on.
	Escape(text string) string
}
