// Package edit adds settings to files that people keep by hand, and takes them out
// again. It only splices text, so every other byte stays as it was.
package edit

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
)

// A Format is a kind of file. The values are stored.
type Format string

// The formats.
const (
	JSON      Format = "json" // with comments and trailing commas
	TOML      Format = "toml"
	GitConfig Format = "git"
	// Markdown takes one block between [Begin] and [End].
	Markdown Format = "markdown"
	// Paragraph takes lines that stand between blank ones.
	Paragraph Format = "paragraph"
)

// An Item is one thing to add to a file.
type Item struct {
	Format Format `json:"format"`
	// Key leads to a setting, whose Value is in JSON. In the formats without keys,
	// Value is lines that end in LF.
	Key   []string `json:"key,omitempty"`
	Value string   `json:"value"`
	// Element is set if Value belongs in the list at Key.
	Element bool `json:"element,omitempty"`
	// Made counts the parts of Key, from its end, that [Add] had to create.
	Made int `json:"made,omitempty"`
}

// Name returns the item's key with dots.
func (i Item) Name() string { return strings.Join(i.Key, ".") }

// ErrTaken means that a file has its own value, or its own version of a text, in
// an item's place.
var ErrTaken error = taken{}

type taken struct{}

func (taken) Error() string { return "the file has its own value there" }

// Add returns text with the item, and notes in the item what [Remove] needs. If
// text has it already, that is the result. After an error the text is unchanged.
func Add(text string, item *Item) (string, error) {
	add := map[Format]func(string, *Item) (string, error){
		JSON: addJSON, TOML: addTOML, GitConfig: addGit, Markdown: addBlock, Paragraph: addParagraph,
	}[item.Format]
	return splice(text, item, add)
}

// Remove returns text without an item that [Add] has added, however the text has
// been edited since. The error is [ErrTaken] if the item itself has been.
func Remove(text string, item Item) (string, error) {
	remove := map[Format]func(string, *Item) (string, error){
		JSON: removeJSON, TOML: removeTOML, GitConfig: removeGit, Markdown: removeBlock, Paragraph: removeParagraph,
	}[item.Format]
	return splice(text, &item, remove)
}

func splice(text string, item *Item, change func(string, *Item) (string, error)) (string, error) {
	if change == nil {
		return text, fmt.Errorf("unknown format %q", item.Format)
	}
	changed, err := change(text, item)
	if err != nil {
		return text, err
	}
	if _, err := Parse(item.Format, changed); err != nil {
		return text, errors.New("it is laid out in a way that belay cannot edit")
	}
	return changed, nil
}

// A Table is parsed JSON or TOML.
type Table map[string]any

// Parse returns the settings in JSON or TOML, and nil for another format.
func Parse(format Format, text string) (Table, error) {
	switch format {
	case JSON:
		return parseJSON(text)
	case TOML:
		return parseTOML(text)
	}
	return nil, nil
}

// Get returns the value at a key, or nil.
func (t Table) Get(key ...string) any {
	var value any = map[string]any(t)
	for _, part := range key {
		table, _ := value.(map[string]any)
		value = table[part]
	}
	return value
}

// Has reports whether the table has the item.
func (t Table) Has(item Item) bool {
	value := t.Get(item.Key...)
	if !item.Element {
		return equals(value, item.Value)
	}
	list, _ := value.([]any)
	for _, element := range list {
		if equals(element, item.Value) {
			return true
		}
	}
	return false
}

func equals(value any, inJSON string) bool {
	var other any
	return json.Unmarshal([]byte(inJSON), &other) == nil && reflect.DeepEqual(value, other)
}

// newline returns the line ending that most of text's lines have.
func newline(text string) string {
	if 2*strings.Count(text, "\r\n") > strings.Count(text, "\n") {
		return "\r\n"
	}
	return "\n"
}

// insert puts lines at an offset of text, in its line endings. The line before
// them is ended if it has to be.
func insert(text string, at int, lines string) string {
	if at > 0 && text[at-1] != '\n' {
		lines = "\n" + lines
	}
	return text[:at] + strings.ReplaceAll(lines, "\n", newline(text)) + text[at:]
}

// appendApart appends lines after a blank one.
func appendApart(text, lines string) string {
	if text != "" && (!strings.HasSuffix(text, "\n") || !isBlank(text[lineStart(text, len(text)-1):])) {
		lines = "\n" + lines
	}
	return insert(text, len(text), lines)
}

// cutApart removes whole lines, and a blank one that set them apart from the rest.
func cutApart(text string, start, end int) string {
	next := lineEnd(text, end)
	if !isBlank(text[end:next]) {
		return text[:start] + text[end:]
	}
	if start == 0 {
		end = next
	} else if above := lineStart(text, start-1); isBlank(text[above:start]) {
		start = above
	}
	return text[:start] + text[end:]
}

func isBlank(text string) bool { return strings.Trim(text, space) == "" }

const space = " \t\r\n"

func lineStart(text string, at int) int { return strings.LastIndexByte(text[:at], '\n') + 1 }

// lineEnd returns the offset after the next line ending.
func lineEnd(text string, at int) int {
	if i := strings.IndexByte(text[at:], '\n'); i >= 0 {
		return at + i + 1
	}
	return len(text)
}

// indentAt returns the white space that starts the line of an offset.
func indentAt(text string, at int) string {
	line := text[lineStart(text, at):at]
	return line[:len(line)-len(strings.TrimLeft(line, " \t"))]
}

// cutWords removes a stretch of a line with the spaces after it, and the line if
// that leaves it blank.
func cutWords(text string, start, end int) string {
	from, to := lineStart(text, start), lineEnd(text, end)
	if isBlank(text[from:start]) && isBlank(text[end:to]) {
		return text[:from] + text[to:]
	}
	return text[:start] + strings.TrimLeft(text[end:], " \t")
}
