package run

func (s *Session) stage() string { return "" }

func (s *Session) commitStage() (Changes, error) { return noChanges(), nil }
