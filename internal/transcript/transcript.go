// Package transcript cuts a copy of an agent's conversation short, so that the agent
// can resume it from an earlier point. It never changes an original.
//
// A transcript lies where the cage can write, so its path and its content are claims.
package transcript

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// A format is how one agent keeps a conversation: a file with a JSON value on each line.
type format struct {
	// read fills in what a line means. One that it cannot read stays neutral.
	read func(t *Transcript, l *line)
	// parent, if set, finds the transcript and the line at which a call's sub-agent was started.
	parent func(t *Transcript, c Call) (*Transcript, int, error)
	// write returns the name and content of a fork with the lines before cut.
	write func(t *Transcript, cut int, f *Fork, note string) (name string, content []byte)
	// byLength is set if a call that is not found by its id can be by the file's length.
	byLength bool
	resume   string
}

func formatOf(agent string) (format, error) {
	switch agent {
	case "claude":
		return format{read: readClaude, parent: claudeParent, write: writeClaude, resume: "--resume"}, nil
	case "codex":
		return format{read: readCodex, parent: codexParent, write: writeCodex, byLength: true, resume: "resume"}, nil
	case "gemini":
		return format{read: readGemini, write: writeGemini, byLength: true, resume: "--resume"}, nil
	case "opencode":
		return format{}, errors.New("opencode keeps every conversation in one live database, which belay does not write")
	}
	return format{}, fmt.Errorf("belay does not know how %.40q keeps a conversation", agent)
}

// Supported returns why an agent's conversations cannot be forked, or nil.
func Supported(agent string) error {
	_, err := formatOf(agent)
	return err
}

// A role is what a line is to the model.
type role uint8

const (
	neutral role = iota // bookkeeping
	input               // a prompt, a result or a summary
	output              // a part of a reply
)

type line struct {
	data []byte // with its newline
	end  int64  // the offset after it
	role role
	// reply is shared by the lines of one reply, in formats that name replies.
	reply          string
	calls, results []string
	// kind, id and parent are the format's own.
	kind, id, parent string
}

// A Transcript is one conversation, as it was when it was read.
type Transcript struct {
	Path string
	// Dir is the folder that the agent says it started in, if it does.
	Dir string

	format  format
	folder  string
	session string
	// spawner is the session that started this one as a sub-agent.
	spawner string
	lines   []line
	size    int64
	// opened holds the others that have been read for this one.
	opened map[string]*Transcript
}

// Open reads the transcript at path, which must lie beneath the agent's folder.
func Open(agent, folder, path string) (*Transcript, error) {
	f, err := formatOf(agent)
	if err != nil {
		return nil, err
	}
	return f.open(folder, path)
}

func (f format) open(folder, path string) (*Transcript, error) {
	data, err := readFile(folder, path, maxSize)
	if err != nil {
		return nil, err
	}
	if bytes.Count(data, []byte("\n")) > maxLines {
		return nil, fmt.Errorf("%q has more than %d lines, too many for a transcript", path, maxLines)
	}
	t := f.parse(data)
	if t.folder, t.Path = folder, path; !isUUID(t.session) {
		return nil, fmt.Errorf("%q is not a transcript in a form that belay knows", path)
	}
	return t, nil
}

const maxSize, maxLines = 512 << 20, 2_000_000

func (f format) parse(data []byte) *Transcript {
	t, end := &Transcript{format: f, size: int64(len(data)), opened: map[string]*Transcript{}}, int64(0)
	for text := range bytes.Lines(data) {
		// A line that was cut off, by a kill or a full disk, is no part of the conversation.
		if end += int64(len(text)); text[len(text)-1] == '\n' && json.Valid(text) {
			l := line{data: text, end: end}
			f.read(t, &l)
			t.lines = append(t.lines, l)
		}
	}
	return t
}

// A Call is what a hook was told of a tool call.
type Call struct {
	ID, Subagent string
	// Length is the transcript's size at the time.
	Length int64
}

// A Cut is the point before one of the model's replies.
type Cut struct {
	*Transcript
	line int
}

// Drops reports whether the reply at other is left out by the cut c.
func (c Cut) Drops(other Cut) bool { return c.Path == other.Path && other.line >= c.line }

// Before returns the last point before a call at which no call awaits its result.
// For a sub-agent's call, that is before the main agent started the sub-agent.
func (t *Transcript) Before(c Call) (Cut, error) {
	var at int
	if t.format.parent != nil && (c.Subagent != "" || t.spawner != "") {
		var err error
		if t, at, err = t.format.parent(t, c); err != nil {
			return Cut{}, fmt.Errorf("find where the sub-agent was started: %w", err)
		}
	} else if at = t.find(c); at < 0 {
		return Cut{}, fmt.Errorf("%q does not hold the call", t.Path)
	}
	return Cut{t, t.settle(at)}, nil
}

// find returns a line of the reply that made a call, or -1.
func (t *Transcript) find(c Call) int {
	// Some providers give the same id again and again, so take the one nearest in the file.
	best, distance := -1, int64(0)
	for i := range t.lines {
		if l := &t.lines[i]; slices.Contains(l.calls, c.ID) {
			if d := max(l.end-c.Length, c.Length-l.end); best < 0 || d < distance {
				best, distance = i, d
			}
		}
	}
	if best >= 0 || !t.format.byLength {
		return best
	}
	return t.findOpen(c.Length)
}

// findOpen returns a line of the reply whose calls were open when the file had a
// length, or if none were, of the next reply with a call. It returns -1 if there is none.
func (t *Transcript) findOpen(length int64) int {
	if length <= 0 || length > t.size {
		return -1
	}
	best, open, answered := -1, map[string]bool{}, false
	for i := range t.lines {
		l := &t.lines[i]
		if l.end > length && len(open) > 0 {
			break
		}
		if len(l.calls) > 0 {
			if best = i; l.end > length {
				return i
			}
		}
		// A call that was never answered is over once the model speaks again.
		if l.role == output && answered {
			clear(open)
		}
		if l.role != neutral {
			answered = l.role == input
		}
		for _, id := range l.calls {
			open[id] = true
		}
		for _, id := range l.results {
			delete(open, id)
		}
	}
	if len(open) == 0 {
		return -1
	}
	return best
}

// settle moves a cut back to the start of its reply, and further while it would part a
// call from its result.
func (t *Transcript) settle(at int) int {
	// start[i] is the first line of the reply that line i is part of, or answers.
	start, replies, calls, current := make([]int, len(t.lines)), map[string]int{}, map[string]int{}, -1
	for i := range t.lines {
		l := &t.lines[i]
		switch start[i] = i; {
		case l.role == input:
			current = -1
		case l.role == output && l.reply != "":
			if first, ok := replies[l.reply]; ok {
				start[i] = first
			}
			replies[l.reply] = start[i]
		case l.role == output && current < 0:
			current = i
		case l.role == output:
			start[i] = current
		}
		for _, id := range l.calls {
			calls[id] = start[i]
		}
		for _, id := range l.results {
			if first, ok := calls[id]; ok {
				start[i] = min(start[i], first)
				delete(calls, id)
			}
		}
	}
	cut := start[at]
	for i := len(t.lines) - 1; i >= cut; i-- {
		// A later line may repeat an old reply, which changes nothing about it.
		if len(t.lines[i].results) > 0 || i <= at {
			cut = min(cut, start[i])
		}
	}
	return cut
}

// A Fork is a new conversation that is not yet on disk.
type Fork struct {
	Session, Path string
	// Resume holds the agent's arguments for going on with it.
	Resume []string

	folder  string
	time    time.Time
	content []byte
}

// Fork returns a conversation that ends at the cut, with a last message from the user
// unless note is empty.
func (c Cut) Fork(note string, now time.Time) *Fork {
	f := &Fork{Session: newUUID(now, c.session[14] == '7'), folder: c.folder, time: now}
	name, content := c.format.write(c.Transcript, c.line, f, note)
	f.Path, f.content = c.Path[:strings.LastIndexByte(c.Path, '/')+1]+name, content
	f.Resume = []string{c.format.resume, f.Session}
	return f
}

// keep returns the wanted lines before cut, with each old replaced.
func (t *Transcript) keep(cut int, wanted func(*line) bool, old, replacement string) (content []byte) {
	for i := range t.lines[:cut] {
		if l := &t.lines[i]; wanted == nil || wanted(l) {
			content = append(content, bytes.ReplaceAll(l.data, []byte(old), []byte(replacement))...)
		}
	}
	return content
}

type object = map[string]any

func appendLine(content []byte, value object) []byte {
	data, _ := json.Marshal(value) // strings and numbers always encode
	return append(append(content, data...), '\n')
}

func (f *Fork) timestamp() string { return f.time.UTC().Format("2006-01-02T15:04:05.000Z") }

// newUUID returns one of version 7 if it is to be ordered by time, and otherwise 4.
func newUUID(now time.Time, ordered bool) string {
	var b [16]byte
	_, _ = rand.Read(b[:]) // it cannot fail
	if b[6] = b[6]&0x0f | 0x40; ordered {
		copy(b[:6], binary.BigEndian.AppendUint64(nil, uint64(now.UnixMilli()))[2:])
		b[6] |= 0x70
	}
	b[8] = b[8]&0x3f | 0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

func isUUID(text string) bool {
	for i, c := range []byte(text) {
		if dash := i == 8 || i == 13 || i == 18 || i == 23; dash != (c == '-') || !dash && !strings.ContainsRune("0123456789abcdefABCDEF", rune(c)) {
			return false
		}
	}
	return len(text) == 36
}
