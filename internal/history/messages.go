package history

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/belay-sh/belay/internal/store"
	"github.com/belay-sh/belay/internal/tree"
)

// Messages is a conversation. The store has it as a folder with a file for each
// message, so a longer one shares all but its last pages with the one before.
//
// A value remembers where its messages are stored, which spares reading and hashing
// them again. The zero value is an empty conversation.
type Messages struct {
	List []json.RawMessage
	// files holds the stored form of the first ones, which can be relied on only while
	// root is the session's.
	files []tree.Entry
	root  tree.Entry
}

// With returns the conversation list, which may begin as m does.
func (m *Messages) With(list []json.RawMessage) *Messages {
	n := 0
	for n < min(len(m.files), len(list)) && bytes.Equal(m.List[n], list[n]) {
		n++
	}
	return &Messages{List: list, files: slices.Clip(m.files[:n]), root: m.root}
}

func (h *History) putMessages(s *Session, m *Messages) (root tree.Entry, err error) {
	files := m.files
	if s.messages.Ref != m.root.Ref && !slices.ContainsFunc(s.Marks, func(mark Mark) bool { return mark.messages.Ref == m.root.Ref }) {
		files = nil
	}
	for i := len(files); i < len(m.List) && err == nil; i++ {
		var file tree.Entry
		file, err = h.Trees.PutFile(tree.Entry{Name: fmt.Sprintf("%06d", i)}, m.List[i])
		files = append(files, file)
	}
	if err == nil && len(files) > 0 {
		root, err = h.Trees.PutDir(tree.Entry{Kind: tree.Dir}, files)
	}
	if err == nil {
		m.files, m.root = files, root
	}
	return root, err
}

// Remember makes m the session's messages.
func (h *History) Remember(session string, m *Messages) error {
	return h.inSession(session, func(s *Session) (err error) {
		c := s.change()
		if c.messages, err = h.putMessages(s, m); err != nil || c.messages.Ref == s.messages.Ref {
			return err
		}
		return h.append(c.record())
	})
}

// Recall returns the messages at a session's mark, or with step 0 its present ones.
// Those that known has too are not read again.
func (h *History) Recall(session string, step int, known *Messages) (*Messages, error) {
	m := new(Messages)
	err := h.inSession(session, func(s *Session) (err error) {
		if m.root = s.messages; s.Mark(step) != nil {
			m.root = s.Mark(step).messages
		}
		if m.files, err = h.Trees.List(m.root); err != nil {
			return err
		}
		m.List = make([]json.RawMessage, len(m.files))
		for i, file := range m.files {
			if i < len(known.files) && known.files[i].Ref == file.Ref {
				m.List[i] = known.List[i]
			} else if m.List[i], err = h.Trees.ReadFile(file); err != nil {
				return err
			}
		}
		return nil
	})
	if store.IsDamage(err) {
		err = fmt.Errorf("read the session's messages: %w; `belay fsck` says what is affected", err)
	}
	return m, err
}

// lostMessages returns a Loss for each checkpoint that first has a damaged message.
func (h *History) lostMessages() (list []Loss) {
	sessions := slices.Collect(maps.Values(h.log.sessions))
	for _, stage := range h.log.lanes {
		sessions = slices.AppendSeq(sessions, maps.Values(stage.log.sessions))
	}
	for _, s := range sessions {
		loss := Loss{Path: fmt.Sprintf("(messages of the session %s)", s.Name)}
		walker := tree.Walker{
			Trees: h.Trees,
			Object: func(hash store.Hash, _ string) {
				if !h.store.Has(hash) {
					list = append(list, loss)
				}
			},
			Damaged: func(string, error) error {
				list = append(list, loss)
				return nil
			},
		}
		for i, c := range s.messageTrees() {
			if i < len(s.Marks) {
				loss.Step = s.Marks[i].Step
			}
			_ = walker.Walk(c.Root, false) // the callbacks return no error
		}
	}
	return list
}
