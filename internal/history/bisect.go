package history

import (
	"errors"
	"fmt"
	"slices"
)

func changing(steps []Step) []Step {
	return slices.DeleteFunc(slices.Clone(steps), func(s Step) bool { return !s.Counts.Any() })
}

// During returns the steps that changed files from a run's first to its last, whoever's
// they are. Run 0 stands for the last one that changed any.
func (l *Log) During(id RunID) ([]Step, RunID, error) {
	if id == 0 {
		last := lastStep(l.Steps, func(s *Step) bool { return s.Kind == KindCommand && s.Run != 0 && s.Counts.Any() })
		if last == nil {
			return nil, 0, errors.New("no run has changed files here; --from CHECKPOINT searches any steps, and --stage NAME a stage's")
		}
		id = last.Run
	} else if l.Run(id) == nil {
		return nil, id, fmt.Errorf("there is no run %s; `belay log --all` lists them", id)
	}
	own := changing(l.StepsOf(id))
	if len(own) == 0 {
		return nil, id, fmt.Errorf("run %s changed no files; `belay log` lists those that did", id)
	}
	return slices.DeleteFunc(changing(l.Steps), func(s Step) bool { return s.ID < own[0].ID || s.ID > own[len(own)-1].ID }), id, nil
}

// Since returns the steps that have changed files since a checkpoint. The first begins there.
func (l *Log) Since(p Point) ([]Step, error) {
	if p.IsNow() {
		return nil, nil
	}
	start, err := l.Resolve(p)
	if err != nil {
		return nil, err
	}
	if p.Name != "" {
		p.Step = l.Named(p.Name).ID
	}
	steps := slices.DeleteFunc(changing(l.Steps), func(s Step) bool { return s.ID < p.Step || p.Step == 0 && !s.Time.After(p.Time) })
	if len(steps) > 0 {
		steps[0].Before = start
	}
	return steps, nil
}
