package run

// LeaveSudo is called first thing, before any file is read.
func LeaveSudo() error { return nil }
