package tree

// Over makes the Scanner one of an overlay's upper folder, with the entries that beneath
// returns under it. It saves whiteouts, and finds ignore rules in both layers. It never
// watches, since before Linux 6.5 a write through an overlay raises no event there.
func (s *Scanner) Over(beneath func(path string) Entry) { s.beneath = beneath }

// Notify has a watcher that is started later call changed, from its own goroutine, soon
// after any event.
func (s *Scanner) Notify(changed func()) { s.changed = changed }

// Generation returns a number that changes whenever a stored tree may have been removed.
func (t *Trees) Generation() uint64 {
	generation, _ := t.store.Generation() // whoever uses the store next has the error
	return generation
}
