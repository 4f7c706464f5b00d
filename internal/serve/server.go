package serve

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/belay-sh/belay/internal/run"
)

// A Server has at most one session at a time, which its connections share.
type Server struct {
	Workspace *run.Workspace
	// Ended is told of each session that ends. It may be nil.
	Ended func(run.Closed)

	mu      sync.Mutex
	session *run.Session
	name    string
	users   int // the connections that have it open
	stopped bool
}

// Stop detaches the session, if there is one, and lets no other begin.
func (s *Server) Stop() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped = true
	return s.detach()
}

func (s *Server) detach() error {
	if s.session == nil {
		return nil
	}
	closed, err := s.session.Detach()
	if s.session = nil; errors.Is(err, run.ErrClosed) {
		return nil
	}
	s.report(closed)
	return err
}

func (s *Server) report(closed run.Closed) {
	if s.Ended != nil {
		s.Ended(closed)
	}
}

func (s *Server) open(opts run.SessionOptions) (*run.Session, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.stopped:
		return nil, errorf(codeOrder, "the server is stopping")
	case s.session != nil && opts.Attach && opts.Name == s.name:
		s.users++
		s.session.SetManual(opts.Manual)
		return s.session, nil
	case s.session != nil && s.users > 0:
		return nil, errorf(codeOrder, "another connection has the session %q open, and a server has one at a time; attach to it, or start another server", s.name)
	}
	if err := s.detach(); err != nil {
		return nil, err
	}
	session, err := s.Workspace.OpenSession(opts)
	if err == nil {
		s.session, s.name, s.users = session, opts.Name, 1
	}
	return session, err
}

// leave says that a connection is done with a session, and whether it has closed it.
func (s *Server) leave(session *run.Session, closed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.session == session {
		if s.users--; closed {
			s.session = nil
		}
	}
}

// A conn is one client.
type conn struct {
	server  *Server
	redact  func(string) string
	methods map[string]method

	writing sync.Mutex
	out     io.Writer

	mu       sync.Mutex
	session  *run.Session
	pending  map[string]context.CancelFunc // by id
	calls    map[int]*run.Call
	numbered int
}

// Serve answers one client until its input ends. Its requests are then cancelled, and
// the session stays as it is.
func (s *Server) Serve(in io.Reader, out io.Writer) {
	c := &conn{
		server: s, redact: s.Workspace.Redactor().Redact, methods: methods(), out: out,
		pending: map[string]context.CancelFunc{}, calls: map[int]*run.Call{},
	}
	ctx, cancel := context.WithCancel(context.Background())
	var working sync.WaitGroup
	for r := bufio.NewReaderSize(in, 64<<10); ; {
		line, err := readLine(r, maxLine)
		if errors.Is(err, errTooLong) {
			c.reply(nil, nil, errorf(codeRequest, "a message has at most %d MiB; this one was skipped", maxLine>>20))
		} else if err != nil {
			break
		} else if len(bytes.TrimSpace(line)) > 0 {
			c.take(ctx, line, &working)
		}
	}
	cancel()
	working.Wait()
	for _, call := range c.calls {
		call.Abandon()
	}
	if c.session != nil {
		s.leave(c.session, false)
	}
}

func (c *conn) take(ctx context.Context, line []byte, working *sync.WaitGroup) {
	req, invalid := parse(line)
	switch {
	case invalid != nil:
		c.reply(req.ID, nil, invalid)
	case req.Method == "cancel":
		if err := c.cancel(req.Params); req.ID != nil {
			c.reply(req.ID, nil, err)
		}
	case req.ID == nil:
		// A notification could never be told that it was refused.
		c.reply(nil, nil, errorf(codeRequest, "%.40q needs an id; only cancel can do without", req.Method))
	default:
		ctx, done, err := c.admit(ctx, string(req.ID))
		if err != nil {
			c.reply(req.ID, nil, err)
			return
		}
		work := func() {
			result, err := c.answer(ctx, req)
			done()
			c.reply(req.ID, result, err)
		}
		// What follows an open finds the session there.
		if req.Method == "open" {
			work()
		} else {
			working.Go(work)
		}
	}
}

func (c *conn) admit(ctx context.Context, id string) (_ context.Context, done func(), _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pending[id] != nil {
		return nil, nil, errorf(codeRequest, "a request with this id is still in progress")
	} else if len(c.pending) >= maxPending {
		return nil, nil, errorf(codeRequest, "%d requests are in progress; wait for one", maxPending)
	}
	ctx, cancel := context.WithCancel(ctx)
	c.pending[id] = cancel
	return ctx, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.pending, id)
		cancel()
	}, nil
}

func (c *conn) cancel(params json.RawMessage) error {
	var p struct {
		ID json.RawMessage `json:"id"`
	}
	err := decode(params, &p)
	c.mu.Lock()
	defer c.mu.Unlock()
	if cancel := c.pending[string(p.ID)]; cancel != nil {
		cancel()
	}
	return err
}

func (c *conn) answer(ctx context.Context, req request) (result any, err error) {
	// No request may take the supervisor down, and the last checkpoint with it.
	defer func() {
		if r := recover(); r != nil {
			err = errorf(codeInternal, "belay failed on this request: %v", r)
		}
	}()
	method := c.methods[req.Method]
	if method == nil {
		return nil, errorf(codeMethod, "version %d of the protocol has no method %.40q", Version, req.Method)
	}
	c.mu.Lock()
	session := c.session
	c.mu.Unlock()
	if session == nil && req.Method != "open" {
		return nil, errorf(codeOrder, "no session is open; call open first")
	}
	return method(&exchange{c, ctx, session}, req.Params)
}

func (c *conn) reply(id json.RawMessage, result any, err error) {
	r := response{JSONRPC: "2.0", ID: id, Result: result}
	if err != nil {
		r.Result, r.Error = nil, classify(err)
		r.Error.Message = c.redact(r.Error.Message)
	} else if result == nil {
		r.Result = struct{}{}
	}
	line, err := encode(r)
	if err != nil {
		c.reply(id, nil, fmt.Errorf("encode the result: %w", err))
		return
	}
	c.writing.Lock()
	defer c.writing.Unlock()
	_, _ = c.out.Write(line) // the end of its input says that a client is gone
}
