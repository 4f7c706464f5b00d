package history

import (
	"maps"
	"slices"

	"github.com/belay-sh/belay/internal/tree"
	"github.com/belay-sh/belay/internal/wire"
)

const (
	tagSession  = 16
	tagTogether = 17 // records of which a crash leaves all or none
)

// A sessionChange is a session's record.
type sessionChange struct {
	name string
	// fresh is set if it replaces any session of that name.
	fresh         bool
	inherited     bool
	start, latest int
	messages      tree.Entry
	runs          []RunID
	added         []Mark
	dropped       []int
}

// change returns one that changes nothing yet.
func (s *Session) change() sessionChange {
	return sessionChange{name: s.Name, inherited: s.Inherited, start: s.Start, latest: s.Latest, messages: s.messages}
}

func (c *sessionChange) record() []byte {
	b := appendInts(wire.AppendString([]byte{tagSession}, c.name), bit(c.fresh, 1), bit(c.inherited, 1), c.start, c.latest)
	b = appendInts(tree.AppendEntry(b, &c.messages), len(c.runs))
	for _, id := range c.runs {
		b = appendInts(b, int(id))
	}
	b = appendInts(b, len(c.added))
	for _, m := range c.added {
		b = appendTime(wire.AppendString(appendInts(b, m.Step, bit(m.Auto, 1)), m.Name), m.Time)
		b = tree.AppendEntry(b, &m.messages)
	}
	return appendInts(appendInts(b, len(c.dropped)), c.dropped...)
}

func (l *Log) addSession(r *wire.Reader) bool {
	c := sessionChange{
		name: r.Text(), fresh: r.UintMax(1) == 1, inherited: r.UintMax(1) == 1,
		start: readInt(r), latest: readInt(r), messages: tree.ReadEntry(r),
	}
	for range r.Count() {
		c.runs = append(c.runs, RunID(readInt(r)))
	}
	for n := r.Count(); n > 0 && r.Err() == nil; n-- {
		c.added = append(c.added, Mark{Step: readInt(r), Auto: r.UintMax(1) == 1, Name: r.Text(), Time: readTime(r), messages: tree.ReadEntry(r)})
	}
	for range r.Count() {
		c.dropped = append(c.dropped, readInt(r))
	}
	s := l.sessions[c.name]
	if r.Err() != nil || (c.fresh || s == nil) && len(c.runs) == 0 {
		return false
	}
	if l.sessions == nil {
		l.sessions = map[string]*Session{}
	}
	if c.fresh || s == nil {
		s = &Session{Name: c.name}
		l.sessions[c.name] = s
	}
	if len(c.dropped) > 0 {
		s.Marks = slices.DeleteFunc(s.Marks, func(m Mark) bool { return slices.Contains(c.dropped, m.Step) })
	}
	s.Start, s.Latest, s.Inherited, s.messages = c.start, c.latest, c.inherited, c.messages
	s.runs, s.Marks = append(s.runs, c.runs...), append(s.Marks, c.added...)
	return true
}

// together returns one record for several, of which nil ones are left out.
func together(records ...[]byte) []byte {
	if records = slices.DeleteFunc(records, func(r []byte) bool { return r == nil }); len(records) == 1 {
		return records[0]
	}
	b := appendInts([]byte{tagTogether}, len(records))
	for _, record := range records {
		b = append(appendInts(b, len(record)), record...)
	}
	return b
}

func (l *Log) addTogether(r *wire.Reader, seen texts) bool {
	for range r.Count() {
		if record := r.Bytes(r.Count()); len(record) == 0 || record[0] == tagTogether || !l.addRecord(record, seen) {
			return false
		}
	}
	return r.Err() == nil
}

// messageTrees returns the trees that hold a session's messages, oldest first.
func (s *Session) messageTrees() (trees []*Checkpoint) {
	for _, m := range s.Marks {
		trees = append(trees, &Checkpoint{Root: m.messages})
	}
	return append(trees, &Checkpoint{Root: s.messages})
}

// stageMessages returns the trees that hold the messages of the sessions in a stage.
func (s *lane) stageMessages() (trees []*Checkpoint) {
	for _, session := range s.log.sessions {
		trees = append(trees, session.messageTrees()...)
	}
	return trees
}

// messagesOf returns what retention keeps along with a run: the messages of the
// session whose last run it is.
func (l *Log) messagesOf(id RunID) []*Checkpoint {
	for _, s := range l.sessions {
		if s.lastRun() == id {
			return s.messageTrees()
		}
	}
	return nil
}

// sessionRecords returns the records of the sessions whose last run is not gone.
func (l *Log) sessionRecords(gone map[*Checkpoint]bool) (records [][]byte) {
	for _, name := range slices.Sorted(maps.Keys(l.sessions)) {
		s := l.sessions[name]
		if run := l.Run(s.lastRun()); run == nil || gone[&run.Tree] {
			continue
		}
		c := s.change()
		c.fresh, c.runs = true, s.runs
		records = append(records, c.record())
		for marks := range slices.Chunk(s.Marks, 1000) {
			c = s.change()
			c.added = slices.DeleteFunc(slices.Clone(marks), func(m Mark) bool {
				step := findStep(l.Steps, m.Step)
				return step == nil || gone[&step.Before]
			})
			records = append(records, c.record())
		}
	}
	return records
}
