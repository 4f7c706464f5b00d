package run

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/belay-sh/belay/internal/guard"
)

// The least recently used conversations past these numbers are forgotten.
const (
	maxLiveSessions  = 64
	maxSavedSessions = 512
)

// A session is what belay remembers of one conversation. It is saved beside the
// store, so that it outlives a hook on its own, and a run that is resumed.
type session struct {
	Guard guard.Conversation `json:"guard"`
	// Said holds the hash of each notice that the user has had.
	Said     []string `json:"said,omitempty"`
	Warnings warnings `json:"warnings,omitzero"`

	file  string
	saved []byte
	// injected is set once a profile's hook has reported on it in this run.
	injected atomic.Bool
	// aside is set if its last prompt was the agent's own.
	aside atomic.Bool
}

func (w *Workspace) sessionsDir() string { return filepath.Join(w.storeDir(), "sessions") }

func shortHash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:12])
}

func sessionFile(dir, id string) string { return filepath.Join(dir, shortHash(id)+".json") }

// loadSession returns a new session with an error too, if the file is damaged.
func loadSession(file string) (*session, error) {
	s := &session{file: file}
	data, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return s, nil
	} else if err == nil {
		s.saved, err = data, json.Unmarshal(data, s)
	}
	if err != nil {
		return &session{file: file}, fmt.Errorf("the guard's memory of this conversation is lost, so `when` starts afresh: %w", err)
	}
	return s, nil
}

func (s *session) save() error {
	data, err := json.Marshal(s)
	if err == nil && string(data) != string(s.saved) {
		if s.saved == nil {
			pruneSessions(filepath.Dir(s.file))
		}
		err = replaceFile(s.file, data)
	}
	if err != nil {
		return fmt.Errorf("save the guard's memory of the conversation: %w", err)
	}
	return nil
}

// replaceFile never leaves a part of data under name. It does not wait for the disk.
func replaceFile(name string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return err
	}
	f, err := os.CreateTemp(filepath.Dir(name), ".new-")
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err = errors.Join(err, f.Close()); err == nil {
		err = os.Rename(f.Name(), name)
	}
	if err != nil {
		_ = os.Remove(f.Name())
	}
	return err
}

func pruneSessions(dir string) {
	entries, _ := os.ReadDir(dir)
	if len(entries) < maxSavedSessions {
		return
	}
	used := map[string]time.Time{}
	for _, e := range entries {
		if info, err := e.Info(); err == nil {
			used[e.Name()] = info.ModTime()
		}
	}
	slices.SortFunc(entries, func(a, b os.DirEntry) int { return used[b.Name()].Compare(used[a.Name()]) })
	for _, e := range entries[maxSavedSessions-1:] {
		_ = os.Remove(filepath.Join(dir, e.Name())) // the next new session tries again
	}
}

// once returns a notice the first time, and afterwards "". It is for a hook on its
// own, which holds a lock.
func (s *session) once(notice string) string {
	if slices.Contains(s.Said, shortHash(notice)) {
		return ""
	}
	s.Said = append(s.Said[max(0, len(s.Said)-32):], shortHash(notice))
	return notice
}

// sessions holds a run's conversations, the most recently used last.
type sessions struct {
	dir  string
	mu   sync.Mutex
	list []*session
}

// get returns a session with an error too.
func (all *sessions) get(id string) (s *session, err error) {
	file := sessionFile(all.dir, id)
	all.mu.Lock()
	defer all.mu.Unlock()
	if i := slices.IndexFunc(all.list, func(s *session) bool { return s.file == file }); i >= 0 {
		s = all.list[i]
		all.list = slices.Delete(all.list, i, i+1)
	} else {
		s, err = loadSession(file)
	}
	all.list = append(all.list[max(0, len(all.list)+1-maxLiveSessions):], s)
	return s, err
}

// latest returns the conversation that a launch most likely belongs to, or nil.
func (all *sessions) latest() *guard.Conversation {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, s := range slices.Backward(all.list) {
		if !s.aside.Load() {
			return &s.Guard
		}
	}
	return nil
}

func (all *sessions) saveAll() error {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, s := range all.list {
		if err := s.save(); err != nil {
			return err
		}
	}
	return nil
}
