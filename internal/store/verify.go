package store

import "path/filepath"

// A Report is the result of reading every pack.
type Report struct {
	Packs, Objects int
	// Damaged gives, by the pack's file name, the bytes that hold no object.
	Damaged map[string]int
}

// Verify checks every object against its hash and rebuilds the index from the
// sound ones. Afterwards Has is false for whatever is damaged, so a checkpoint
// stores again whatever of that the workspace still holds.
func (s *Store) Verify() (Report, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.load(verifyHashes); err != nil {
		return Report{}, err
	}
	o := s.objects
	report := Report{Packs: len(o.packs), Objects: len(o.recent), Damaged: map[string]int{}}
	for id, n := range o.damaged {
		report.Damaged[filepath.Base(packPath("", id))] = n
	}
	// The view is right even if a full disk keeps it from being saved.
	if err := s.saveIndex(); err != nil && !IsNoSpace(err) {
		return report, err
	}
	return report, nil
}
