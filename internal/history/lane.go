package history

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/belay-sh/belay/internal/store"
	"github.com/belay-sh/belay/internal/wire"
)

// Each stage has a lane in the workspace's journal: a chain of steps of its own, numbered
// with the workspace's. One journal and one lock are what make a commit atomic.
const (
	tagStage   = 12 // starts a lane
	tagInStage = 13 // any other record, in a lane
	tagBase    = 14
	tagHandoff = 15
)

// The kinds of step that only stages cause. Both are steps of the workspace.
const (
	KindCommit  Kind = "commit"
	KindDiscard Kind = "discard"
)

// A lane is what the journal says of one stage.
type lane struct {
	// id is the number of the workspace's checkpoint that it started from.
	id      int
	name    string
	started time.Time
	log     Log
	base    Checkpoint
	// settled lists the commits that base takes account of.
	settled  []int
	handoffs []handoff
	records  [][]byte // all of the above, for retention
}

// A handoff goes with a commit or a discard, and counts while that step stands. So undoing
// the step brings the stage back, and a crash cannot come between the two.
type handoff struct {
	step int
	ends bool
	// before and after are the base without and with what was committed.
	before, after Checkpoint
	// carried lists the files that history leaves out, and that are copied instead.
	carried []string
}

func laneRecord(tag byte, id int) []byte { return appendInts([]byte{tag}, id) }

func stageRecord(id int, name string, started time.Time) []byte {
	return appendTime(wire.AppendString(laneRecord(tagStage, id), name), started)
}

func baseRecord(id int, base Checkpoint, settled []int) []byte {
	return appendInts(appendInts(appendCheckpoint(laneRecord(tagBase, id), &base), len(settled)), settled...)
}

func (o *handoff) record(id int) []byte {
	b := appendInts(laneRecord(tagHandoff, id), o.step, bit(o.ends, 1))
	return appendTexts(appendCheckpoint(appendCheckpoint(b, &o.before), &o.after), o.carried)
}

func inLane(id int, records [][]byte) [][]byte {
	wrapped := make([][]byte, len(records))
	for i, record := range records {
		if wrapped[i] = record; id != 0 && !isLaneRecord(record) {
			wrapped[i] = wire.AppendString(laneRecord(tagInStage, id), string(record))
		}
	}
	return wrapped
}

func isLaneRecord(record []byte) bool {
	return len(record) > 0 && record[0] >= tagStage && record[0] <= tagHandoff
}

// A laneStore is a store whose records go to one lane. Lane 0 is the workspace's.
type laneStore struct {
	*store.Store
	id int
}

func (s laneStore) Append(records ...[]byte) error { return s.Store.Append(inLane(s.id, records)...) }

func (s laneStore) AppendRepeatable(records ...[]byte) error {
	return s.Store.AppendRepeatable(inLane(s.id, records)...)
}

func (l *Log) lane(id int) *lane {
	if i := slices.IndexFunc(l.lanes, func(s *lane) bool { return s.id == id }); i >= 0 {
		return l.lanes[i]
	}
	return nil
}

func (l *Log) addToLane(record []byte, seen texts) bool {
	r, k := wire.NewReader(record), &l.retention
	tag, id := r.Uint(), readInt(r)
	s := l.lane(id)
	switch {
	case tag == tagStage && s == nil && id != 0:
		if s = (&lane{id: id, name: r.Text(), started: readTime(r)}); r.Err() != nil {
			return false
		}
		l.lanes = append(l.lanes, s)
	case tag == tagStage || s == nil:
		return false
	case tag == tagInStage:
		inner, steps := r.Bytes(r.Count()), len(s.log.Steps)
		if r.Err() != nil || isLaneRecord(inner) || !s.log.addRecord(inner, seen) {
			return false
		}
		for i := steps; i < len(s.log.Steps); i++ {
			s.log.Steps[i].Stage = s.name
		}
		k.nextStep, k.nextRun = max(k.nextStep, s.log.retention.nextStep), max(k.nextRun, s.log.retention.nextRun)
	case tag == tagBase:
		base, settled := readCheckpoint(r), []int(nil)
		for range r.Count() {
			settled = append(settled, readInt(r))
		}
		if r.Err() != nil {
			return false
		}
		s.base, s.settled = base, settled
	default:
		o := handoff{readInt(r), r.UintMax(1) == 1, readCheckpoint(r), readCheckpoint(r), readTexts(r)}
		if r.Err() != nil {
			return false
		}
		s.handoffs, k.nextStep = append(s.handoffs, o), max(k.nextStep, o.step+1)
	}
	s.records = append(s.records, record)
	return true
}

// stands reports whether a commit or a discard was carried out whole, and not taken back.
func (l *Log) stands(id int, undone map[int]bool) bool {
	s := findStep(l.Steps, id)
	return s != nil && !s.Is(Partial) && !undone[id]
}

// ending returns the step that ended a stage, or nil.
func (l *Log) ending(s *lane, undone map[int]bool) *Step {
	for _, o := range slices.Backward(s.handoffs) {
		// A redo of the step must not hide what was done in the stage in between.
		if n := len(s.log.Runs); o.ends && l.stands(o.step, undone) && (n == 0 || s.log.Runs[n-1].firstStep <= o.step) {
			return findStep(l.Steps, o.step)
		}
	}
	return nil
}

// A named is a stage that has not ended.
type named struct {
	*lane
	// as differs from its name if an undo brought it back after that was used again.
	as string
}

// stages returns the stages that have not ended, oldest first.
func (l *Log) stages() (list []named) {
	if len(l.lanes) == 0 {
		return nil
	}
	undone, taken := l.Undone(), map[string]bool{}
	for _, s := range slices.Backward(l.lanes) {
		if s.log.head == nil || !s.base.Root.Exists() || l.ending(s, undone) != nil {
			continue
		}
		as := s.name
		for taken[as] {
			as += "-" + strconv.Itoa(s.id)
		}
		taken[as], list = true, append(list, named{s, as})
	}
	slices.Reverse(list)
	return list
}

// stagesBut names the stages that are not among others.
func (l *Log) stagesBut(others []named) (names []string) {
	for _, s := range l.stages() {
		if !slices.ContainsFunc(others, func(o named) bool { return o.id == s.id }) {
			names = append(names, s.as)
		}
	}
	return names
}

func (l *Log) stage(name string) (*lane, error) {
	for _, s := range l.stages() {
		if s.as == name {
			return s.lane, nil
		}
	}
	for _, s := range slices.Backward(l.lanes) {
		if end := l.ending(s, l.Undone()); end != nil && s.name == name {
			return nil, fmt.Errorf("stage %s ended with the %s in step %d; `belay undo %[3]d` brings it back", name, end.Kind, end.ID)
		}
	}
	return nil, fmt.Errorf("there is no stage %q; `belay stage list` lists them", name)
}

// checkpoints returns copies of all the trees that a lane refers to.
func (s *lane) checkpoints() (all []*Checkpoint) {
	add := func(list ...Checkpoint) {
		for i := range list {
			all = append(all, &list[i])
		}
	}
	add(s.base)
	add(s.log.within...)
	for _, step := range s.log.Steps {
		add(step.Before, step.After)
		add(step.Within...)
	}
	for _, run := range s.log.Runs {
		add(run.Tree)
	}
	for _, o := range s.handoffs {
		add(o.before, o.after)
	}
	if i := s.log.intent; i != nil {
		add(i.step.Before, i.step.After)
	}
	return all
}

// isHandoff reports a step that counts as a change even if no file changed.
func (s *Step) isHandoff() bool { return s.Kind == KindCommit || s.Kind == KindDiscard }
