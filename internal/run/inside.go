package run

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"github.com/belay-sh/belay/internal/agent"
	"github.com/belay-sh/belay/internal/early"
	"github.com/belay-sh/belay/internal/guard"
	"github.com/belay-sh/belay/internal/history"
	"github.com/belay-sh/belay/internal/remote"
)

// The cage's socket takes a JSON object, then as many bytes of variables and of
// body as that announces, and answers with a line of JSON. Its client may be
// anything, so it offers only hook events, a verdict, a bounded checkpoint and
// git's two services for a granted remote. Its answer holds nothing that the cage
// may not see.
const (
	socketVariable   = early.SocketVariable
	maxInsideRequest = 4096
	maxInsideEnv     = 2 << 20
	maxInsideClients = 16
	// Requests of more than largeRequest bytes are served one at a time.
	largeRequest   = 1 << 20
	clientPatience = 10 * time.Second
)

// The operations, and what the body holds.
const (
	opCheckpoint = "checkpoint"
	opHook       = "hook" // the event of the agent Name, as it came
	opJobs       = "jobs" // a jobsReport
	opVerify     = "verify"
	opCheck      = "check" // a folder, a NUL and a command
)

type insideRequest struct {
	Op   string `json:"op"`
	Name string `json:"name"`
	Env  int    `json:"env"`
	Body int    `json:"body"`
}

type insideReply struct {
	ID      int            `json:"id,omitempty"`
	Run     history.RunID  `json:"run,omitempty"`
	Time    time.Time      `json:"time,omitzero"`
	Counts  history.Counts `json:"counts,omitzero"`
	Verdict *guard.Verdict `json:"verdict,omitempty"`
	Hook    *response      `json:"hook,omitempty"`
	Error   string         `json:"error,omitempty"`
	Usage   bool           `json:"usage,omitempty"`
}

// Inside reports whether this process is in a run's cage.
func Inside() bool { return os.Getenv(socketVariable) != "" }

// askInside sends a request to the supervisor of the enclosing run.
func askInside(op, name string, env []string, body []byte) (insideReply, error) {
	return readAnswer(early.Ask(op, jsonString(name), env, body, nil))
}

func readAnswer(data []byte, err error) (reply insideReply, _ error) {
	// The usual answer is not worth the start of a JSON decoder.
	if err == nil && string(data) != early.Nothing {
		err = json.Unmarshal(data, &reply)
	}
	if err != nil {
		return reply, fmt.Errorf("ask the run's supervisor: %w; if this is not inside a run, unset %s", err, socketVariable)
	}
	if reply.Error != "" {
		return reply, (&fault{Message: reply.Error, Usage: reply.Usage}).err()
	}
	return reply, nil
}

func jsonString(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r < 'a' || r > 'z' }) {
		return `"` + text + `"`
	}
	data, _ := json.Marshal(text) // strings always encode
	return string(data)
}

// CheckpointFromInside asks the supervisor of the enclosing run for a checkpoint.
func CheckpointFromInside(name string) (history.Saved, error) {
	reply, err := askInside(opCheckpoint, name, nil, nil)
	step := history.Step{ID: reply.ID, Run: reply.Run, Time: reply.Time, Name: name}
	return history.Saved{Step: step, Counts: reply.Counts}, err
}

// CheckFromInside returns the verdict of the enclosing run's guard on a shell
// command in dir. Nothing is held or recorded.
func CheckFromInside(command, dir string) (guard.Verdict, error) {
	reply, err := askInside(opCheck, "", os.Environ(), []byte(dir+"\x00"+command))
	if reply.Verdict == nil {
		return guard.Verdict{}, cmp.Or(err, errors.New("the run's supervisor gave no verdict"))
	}
	return *reply.Verdict, nil
}

// Hook answers an agent's event, and returns what to print. With an error the
// agent must be stopped. It calls scriptsStart before it runs the project's
// scripts, which may take [guard.JobTimeout].
func Hook(d agent.Dialect, event []byte, scriptsStart func()) ([]byte, error) {
	if len(event) > agent.MaxEvent {
		return nil, agent.ErrTooLarge
	}
	var r response
	if Inside() {
		data, err := early.Hook.Answer, early.Hook.Err
		if !early.Hook.Asked {
			data, err = early.Ask(opHook, jsonString(d.Name), os.Environ(), event, nil)
		}
		reply, err := readAnswer(data, err)
		if err != nil || reply.Hook == nil {
			return nil, err
		}
		r = *reply.Hook
	}
	e, err := d.Parse(event)
	switch {
	case err != nil:
	case !Inside():
		r.Reply, err = hookAlone(d, e, scriptsStart)
	case len(r.Jobs) > 0:
		scriptsStart()
		var report jobsReport
		r.Reply, report = runJobs(r, os.TempDir())
		body, _ := json.Marshal(report) // strings always encode
		_, err = askInside(opJobs, "", nil, body)
	}
	if err == nil && r.Verify && r.Reply.Refusal == "" {
		scriptsStart()
		r.Reply, err = awaitVerdict(r.Reply)
	}
	if err != nil {
		return nil, err
	}
	return d.Format(e, r.Reply), nil
}

// errAnswered is for a request that has had its answer in a protocol of its own.
var errAnswered = errors.New("answered")

func (s *supervisor) serveInside(conn net.Conn) {
	reply, err := s.answerInside(conn)
	if errors.Is(err, errAnswered) {
		return
	}
	if f := toFault(err); f != nil {
		reply = insideReply{Error: s.audit.Redact(f.Message), Usage: f.Usage}
	}
	_ = conn.SetDeadline(time.Now().Add(clientPatience))
	_ = json.NewEncoder(conn).Encode(reply)
}

func (s *supervisor) answerInside(conn net.Conn) (reply insideReply, err error) {
	// No request may take the supervisor down, and the last checkpoint with it.
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("the supervisor failed on this request: %v", r)
		}
	}()
	_ = conn.SetDeadline(time.Now().Add(clientPatience))
	var req insideRequest
	head := json.NewDecoder(io.LimitReader(conn, maxInsideRequest))
	err = head.Decode(&req)
	if err == nil && (req.Op == remote.UploadPack || req.Op == remote.ReceivePack) {
		s.serveGit(req.Op, req.Name, conn, io.MultiReader(head.Buffered(), conn))
		return reply, errAnswered
	} else if err == nil && req.Op == opVerify {
		return s.verifyTurn(conn)
	}
	if err != nil || req.Op != opCheckpoint && req.Op != opHook && req.Op != opJobs && req.Op != opCheck {
		return reply, history.UsageError(fmt.Sprintf(`this socket takes {"op":"checkpoint","name":NAME} in at most %d bytes, and what belay hook and belay check send`, maxInsideRequest))
	}
	if req.Env < 0 || req.Env > maxInsideEnv || req.Body < 0 || req.Body > agent.MaxEvent || req.Op == opJobs && req.Body > largeRequest {
		return reply, history.UsageError(fmt.Sprintf("a request holds at most %d MiB, and %d MiB of variables", agent.MaxEvent>>20, maxInsideEnv>>20))
	}
	if req.Env+req.Body > largeRequest {
		s.guard.large.Lock()
		defer s.guard.large.Unlock()
		_ = conn.SetDeadline(time.Now().Add(clientPatience))
	}
	data := make([]byte, req.Env+req.Body)
	if _, err := io.ReadFull(io.MultiReader(head.Buffered(), conn), data); err != nil {
		return reply, fmt.Errorf("read the request: %w", err)
	}
	err = errors.New("the run is ending")
	s.serve(func() {
		reply, err = s.performInside(req, strings.Split(string(data[:req.Env]), "\x00"), data[req.Env:])
	})
	return reply, err
}

func (s *supervisor) performInside(req insideRequest, env []string, body []byte) (reply insideReply, err error) {
	g := s.guard
	switch req.Op {
	case opHook:
		reply.Hook, err = s.hook(req.Name, env, body)
	case opJobs:
		var report jobsReport
		if err = json.Unmarshal(body, &report); err == nil {
			err = g.jobsEnded(report, s)
		}
	case opCheck:
		dir, command, _ := strings.Cut(string(body), "\x00")
		v := g.caller(g.config, env, dir).Judge(guard.ShellCall(command, dir), g.sessions.latest())
		reply.Verdict = &v
	case opCheckpoint:
		if s.audit.Redact(req.Name) != req.Name {
			return reply, history.UsageError("that name holds a credential, which history must not; choose another")
		}
		saved, err := s.history.Checkpoint(req.Name, history.Agent)
		return insideReply{ID: saved.Step.ID, Run: saved.Step.Run, Time: saved.Step.Time, Counts: saved.Counts}, err
	}
	return reply, err
}

// hook returns nil if there is nothing to print or to run.
func (s *supervisor) hook(name string, env []string, event []byte) (*response, error) {
	d, err := agent.Named(name)
	if err != nil {
		return nil, err
	}
	e, err := d.Parse(event)
	if err != nil {
		s.guard.unreadable(err)
		return nil, err
	}
	conversation, err := s.guard.sessions.get(e.Session)
	if err != nil {
		s.notify(err.Error())
	}
	if conversation.isAside(e) {
		return nil, nil
	}
	news := s.workspaceNews(e)
	r, err := s.answerAgent(d.Name, e, env, conversation)
	r.Reply.Context = paragraphs(r.Reply.Context, news)
	if err != nil || len(r.Jobs) == 0 && !r.Verify && r.Reply == (agent.Reply{}) {
		return nil, err
	}
	return &r, nil
}
