package run

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/belay-sh/belay/internal/history"
)

// The cage's socket takes one line of JSON and answers with one. Its client may
// be anything, so it offers nothing but a bounded checkpoint, and its answer
// holds nothing that the cage cannot see.
const (
	socketVariable   = "BELAY_SOCKET"
	maxInsideRequest = 4096
	maxInsideClients = 16
	clientPatience   = 10 * time.Second
)

type insideRequest struct {
	Op   string `json:"op"`
	Name string `json:"name,omitempty"`
}

type insideReply struct {
	ID     int            `json:"id,omitempty"`
	Run    history.RunID  `json:"run,omitempty"`
	Time   time.Time      `json:"time,omitzero"`
	Counts history.Counts `json:"counts,omitzero"`
	Error  string         `json:"error,omitempty"`
	Usage  bool           `json:"usage,omitempty"`
}

// Inside reports whether this process is in a run's cage.
func Inside() bool { return os.Getenv(socketVariable) != "" }

// CheckpointFromInside asks the supervisor of the enclosing run for a checkpoint.
func CheckpointFromInside(name string) (history.Saved, error) {
	var reply insideReply
	conn, err := net.Dial("unix", os.Getenv(socketVariable))
	if err == nil {
		defer func() { _ = conn.Close() }()
		if err = json.NewEncoder(conn).Encode(insideRequest{Op: "checkpoint", Name: name}); err == nil {
			err = json.NewDecoder(conn).Decode(&reply)
		}
	}
	if err != nil {
		return history.Saved{}, fmt.Errorf("ask the run's supervisor for a checkpoint: %w; if this is not inside a run, unset %s", err, socketVariable)
	}
	if reply.Error != "" {
		return history.Saved{}, (&fault{Message: reply.Error, Usage: reply.Usage}).err()
	}
	step := history.Step{ID: reply.ID, Run: reply.Run, Time: reply.Time, Name: name}
	return history.Saved{Step: step, Counts: reply.Counts}, nil
}

func (s *supervisor) serveInside(conn net.Conn) {
	_ = conn.SetDeadline(time.Now().Add(clientPatience))
	var req insideRequest
	var saved history.Saved
	err := json.NewDecoder(io.LimitReader(conn, maxInsideRequest)).Decode(&req)
	if err != nil || req.Op != "checkpoint" {
		err = history.UsageError(fmt.Sprintf(`this socket takes {"op":"checkpoint","name":NAME}, in at most %d bytes`, maxInsideRequest))
	} else if s.audit.Redact(req.Name) != req.Name {
		err = history.UsageError("that name holds a credential, which history must not; choose another")
	} else {
		err = errors.New("the run is ending")
		s.serve(func() { saved, err = s.history.Checkpoint(req.Name, history.Agent) })
	}
	reply := insideReply{ID: saved.Step.ID, Run: saved.Step.Run, Time: saved.Step.Time, Counts: saved.Counts}
	if f := toFault(err); f != nil {
		reply = insideReply{Error: f.Message, Usage: f.Usage}
	}
	_ = conn.SetDeadline(time.Now().Add(clientPatience))
	_ = json.NewEncoder(conn).Encode(reply)
}
