//go:build linux

package history

import (
	"reflect"
	"testing"
	"time"

	"github.com/belay-sh/belay/internal/store"
	"github.com/belay-sh/belay/internal/tree"
)

// No pair of records may crash the log, and a step or run that is accepted must
// survive being written again, as retention does to it.
func FuzzRecords(f *testing.F) {
	root := Checkpoint{Root: tree.Entry{Kind: tree.Dir, Perm: 0o755}, Stale: true}
	step := Step{ID: 2, Run: 1, Time: time.Unix(1, 2), Kind: KindUndo, Label: "x", Name: "n", Before: root, After: root, Reverts: []int{1}}
	run := Run{ID: 1, Start: time.Unix(1, 0), Tree: root}
	f.Add(run.record(), step.record())
	f.Add((&retention{nextStep: 5}).record(), (&intent{step: step, temp: ".t"}).record())
	step.Held, run.protection = []HeldFile{{Path: "p", Keys: []string{"k"}}}, protection{true, []string{"u"}, []string{"l"}}
	f.Add(run.record(), step.record())
	f.Add(run.record(), (&trust{map[string]seal{"p": {1, 2}}, []version{{"p", root.Root, 3}}}).record(1))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		var log, again Log
		log.add(store.Entries{FromStart: true, Records: [][]byte{first, second}})
		log.Undone()
		log.Held()
		log.units()
		_, _ = log.Resolve(Point{Time: time.Unix(2, 0)})
		var records [][]byte
		for i := range log.Runs {
			run := &log.Runs[i]
			if records = append(records, run.record()); run.trust.seals != nil {
				records = append(records, run.trust.record(run.ID))
			}
		}
		for i := range log.Steps {
			records = append(append(records, withinRecords(log.Steps[i].Within)...), log.Steps[i].record())
		}
		again.add(store.Entries{FromStart: true, Records: records})
		if !reflect.DeepEqual(log.Steps, again.Steps) || !reflect.DeepEqual(log.Runs, again.Runs) {
			t.Errorf("%+v became %+v", log, again)
		}
	})
}
