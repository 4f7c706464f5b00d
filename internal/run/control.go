package run

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/belay-sh/belay/internal/history"
	"github.com/belay-sh/belay/internal/store"
)

// The control socket lies beside the store, out of the cage's reach. A client
// sends one byte, and the supervisor echoes it once it is ready:
//
//   - wantPause: the cage is stopped until the client hangs up.
//   - wantRequest: a Request and its answer follow, in gob, which unlike JSON
//     carries any file name.
//
// Until the echo nothing has been asked, so a client that gets none can safely
// do the work itself.
const (
	wantPause   = 'p'
	wantRequest = '1' // changes with the meaning of a Request
	refused     = '!'

	socketSuffix = ".sock"
)

type answer struct {
	Reply Reply
	Fault *fault
}

func (w *Workspace) storeDir() string { return store.Dir(w.Env.StateDir, w.Path) }

func socketName(id history.RunID) string { return id.String() + socketSuffix }

func (w *Workspace) sockets() (names []string) {
	entries, _ := os.ReadDir(w.storeDir())
	for _, e := range entries {
		if strings.HasSuffix(e.Name(), socketSuffix) {
			names = append(names, e.Name())
		}
	}
	return names
}

// listen makes the run's socket. The caller holds the history's lock, so a
// socket that nobody listens on is a killed run's.
func (w *Workspace) listen(id history.RunID) (net.Listener, error) {
	for _, name := range w.sockets() {
		if conn, err := dial(w.storeDir(), name); err == nil {
			_ = conn.Close()
		} else if isAbandoned(err) {
			_ = os.Remove(filepath.Join(w.storeDir(), name))
		}
	}
	listener, err := listen(w.storeDir(), socketName(id))
	if err != nil {
		return nil, fmt.Errorf("open the run's control socket in %s: %w", w.storeDir(), err)
	}
	return listener, nil
}

var (
	errNoSupervisor = errors.New("no supervisor is listening")
	errRefused      = errors.New("its supervisor could not")
)

// greet returns a connection on which the supervisor is ready for what is
// wanted. One that is stopped, as after Ctrl-Z, counts as none.
func (w *Workspace) greet(socket string, want byte) (*net.UnixConn, error) {
	conn, err := dial(w.storeDir(), socket)
	if isAbandoned(err) {
		return nil, errNoSupervisor
	} else if err != nil {
		return nil, err
	}
	echo := []byte{want}
	for _, err = conn.Write(echo); err == nil; {
		_ = conn.SetReadDeadline(time.Now().Add(20 * time.Millisecond))
		if _, err = conn.Read(echo); err == nil && echo[0] == want {
			return conn, conn.SetReadDeadline(time.Time{})
		} else if err == nil {
			_ = conn.Close()
			return nil, errRefused
		} else if errors.Is(err, os.ErrDeadlineExceeded) && !peerStopped(conn) {
			err = nil
		}
	}
	_ = conn.Close()
	return nil, errNoSupervisor
}

// AskSupervisor has a live run carry out a request. If none can, asked is false
// and nothing has been done.
func (w *Workspace) AskSupervisor(req Request) (_ Reply, asked bool, _ error) {
	for _, socket := range w.sockets() {
		conn, err := w.greet(socket, wantRequest)
		if err != nil {
			continue
		}
		var a answer
		if err = gob.NewEncoder(conn).Encode(req); err == nil {
			err = gob.NewDecoder(conn).Decode(&a)
		}
		_ = conn.Close()
		if err != nil {
			return Reply{}, true, fmt.Errorf("the run's supervisor ended before it answered (%w); `belay log` shows what was done", err)
		}
		return a.Reply, true, a.Fault.err()
	}
	return Reply{}, false, nil
}

func (w *Workspace) pauseOther(id history.RunID) (resume func(), err error) {
	conn, err := w.greet(socketName(id), wantPause)
	if errors.Is(err, errNoSupervisor) {
		return func() {}, nil // its cage has ended, or is stopped with it
	} else if err != nil {
		return nil, err
	}
	return func() { _ = conn.Close() }, nil
}

func pauseAll(live []history.RunID, pause func(history.RunID) (func(), error)) (func(), error) {
	var paused []func()
	resumeAll := func() {
		for _, resume := range paused {
			resume()
		}
	}
	for _, id := range live {
		resume, err := pause(id)
		if err != nil {
			resumeAll()
			return nil, fmt.Errorf("pause run %s: %w; nothing was changed, so try again or end the run first", id, err)
		}
		paused = append(paused, resume)
	}
	return resumeAll, nil
}

// serveControl answers one of the user's other belay processes.
func (s *supervisor) serveControl(conn net.Conn) {
	want := []byte{0}
	if _, err := conn.Read(want); err != nil {
		return
	}
	switch want[0] {
	case wantPause:
		if resume, err := s.cage.Pause(); err == nil {
			defer resume()
			_, _ = conn.Write(want)
			_, _ = io.Copy(io.Discard, conn)
			return
		}
	case wantRequest:
		s.serve(func() {
			// A client that stalls must not keep the run from ending.
			_ = conn.SetDeadline(time.Now().Add(clientPatience))
			var req Request
			if _, err := conn.Write(want); err != nil || gob.NewDecoder(conn).Decode(&req) != nil {
				return
			}
			reply, err := perform(s.history, req)
			_ = conn.SetDeadline(time.Now().Add(clientPatience))
			_ = gob.NewEncoder(conn).Encode(answer{reply, toFault(err)})
		})
		return
	}
	_, _ = conn.Write([]byte{refused})
}
