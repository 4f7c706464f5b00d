package tree

// There is no watcher here, so every checkpoint is a scan.
type (
	watcher struct{}
	writers struct{}
)

func newWatcher(int, func()) *watcher { return nil }

func (*watcher) close()                 {}
func (*watcher) markFolders() bool      { return false }
func (*watcher) add(*folder, int, bool) {}
func (*watcher) release(*folder)        {}
func (*watcher) removeUnused()          {}

func newWriters(string) *writers { return nil }

func (*writers) follow(int)                   {}
func (*writers) mark(*folder) map[string]bool { return nil }
