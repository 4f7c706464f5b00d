//go:build linux

package history

import (
	"reflect"
	"testing"
	"time"

	"github.com/belay-sh/belay/internal/store"
	"github.com/belay-sh/belay/internal/tree"
)

// No pair of records may crash the log, and a session that is accepted must survive
// being written again.
func FuzzSessionRecords(f *testing.F) {
	folder := tree.Entry{Kind: tree.Dir}
	first := sessionChange{name: "a", fresh: true, start: 1, runs: []RunID{1}, added: []Mark{{Step: 1, Name: "n", Time: time.Unix(1, 2), messages: folder}}}
	second := sessionChange{name: "a", inherited: true, latest: 2, messages: folder, added: []Mark{{Step: 2, Auto: true}}, dropped: []int{1}}
	step := Step{ID: 2, Time: time.Unix(1, 2), Kind: KindCheckpoint}
	f.Add(first.record(), together(step.record(), second.record()))
	f.Add(second.record(), together(together(first.record(), first.record()), first.record()))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		var log Log
		log.add(store.Entries{FromStart: true, Records: [][]byte{first, second}})
		log.units()
		log.sessionRecords(nil)
		for name, s := range log.sessions {
			c := s.change()
			c.fresh, c.runs, c.added = true, s.runs, s.Marks
			var again Log
			again.add(store.Entries{FromStart: true, Records: [][]byte{c.record()}})
			if len(s.Marks) == 0 {
				s.Marks = nil
			}
			if !reflect.DeepEqual(s, again.sessions[name]) {
				t.Errorf("%+v became %+v", s, again.sessions[name])
			}
		}
	})
}
