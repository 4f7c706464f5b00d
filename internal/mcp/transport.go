package mcp

import (
	"context"
	"encoding/json"
	"io"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/belay-sh/belay/internal/rpc"
)

// lastCalls is how long the calls in progress may go on once the input has ended.
const lastCalls = 5 * time.Second

// A transport carries the SDK's messages in lines. The SDK's own ends the connection
// at the first bad line, and every call in progress with it.
type transport struct {
	conn   *rpc.Conn
	hangUp func()
	in     chan jsonrpc.Message
	closed chan struct{}
	once   sync.Once

	mu sync.Mutex
	// pending holds the peer's requests that have no answer yet.
	pending  map[string]*request
	answered chan struct{}
}

type request struct{ cancelled, endless bool }

// newTransport returns one whose Close calls hangUp.
func newTransport(in io.Reader, out io.Writer, hangUp func()) *transport {
	return &transport{
		conn: rpc.NewConn(in, out), hangUp: hangUp, in: make(chan jsonrpc.Message), closed: make(chan struct{}),
		pending: map[string]*request{}, answered: make(chan struct{}, 1),
	}
}

func (t *transport) Connect(context.Context) (sdk.Connection, error) {
	go t.receive()
	return t, nil
}

func (t *transport) receive() {
	defer close(t.in)
	for {
		m, err := t.conn.Read()
		if err != nil {
			t.awaitAnswers()
			return
		}
		id, refusal := t.admit(m)
		if refusal != nil {
			_ = t.conn.Write(*refusal) // the next read notices a peer that has gone
			continue
		}
		var message jsonrpc.Message = &jsonrpc.Request{ID: id, Method: m.Method, Params: m.Params}
		if m.Error != nil {
			message = &jsonrpc.Response{ID: id, Error: &jsonrpc.Error{Code: int64(m.Error.Code), Message: m.Error.Message, Data: m.Error.Data}}
		} else if m.Method == "" {
			message = &jsonrpc.Response{ID: id, Result: m.Result}
		}
		select {
		case t.in <- message:
		case <-t.closed:
			return
		}
	}
}

// admit takes note of a message, or returns the answer that refuses it.
func (t *transport) admit(m rpc.Message) (id jsonrpc.ID, refusal *rpc.Message) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if m.ID == nil {
		var params struct{ RequestID json.RawMessage }
		if m.Method == "notifications/cancelled" && json.Unmarshal(m.Params, &params) == nil {
			if r := t.pending[rpc.Key(params.RequestID)]; r != nil {
				r.cancelled = true
			}
		} else if m.Method == "tools/call" {
			return id, &rpc.Message{Error: rpc.Errorf(rpc.InvalidRequest, "tools/call needs an id, and was not carried out")}
		}
		return id, nil
	}
	var value any = json.Number(m.ID)
	if m.ID[0] == '"' {
		_ = json.Unmarshal(m.ID, &value) // it has been parsed
	}
	id, err := jsonrpc.MakeID(value)
	switch key := rpc.Key(rpc.Marshal(id.Raw())); {
	case m.Method == "":
	case err != nil:
		return id, &rpc.Message{ID: m.ID, Error: rpc.Errorf(rpc.InvalidRequest, "the id is too large a number")}
	case t.pending[key] != nil:
		// With the id, this would pass for the answer to the first.
		return id, &rpc.Message{Error: rpc.Errorf(rpc.InvalidRequest, "the id %s belongs to a request in progress", m.ID)}
	case len(t.pending) >= rpc.MaxPending:
		return id, &rpc.Message{ID: m.ID, Error: rpc.Errorf(rpc.InvalidRequest, "%d requests are in progress; wait for an answer", rpc.MaxPending)}
	default:
		t.pending[key] = &request{endless: m.Method == "subscriptions/listen"}
	}
	return id, nil
}

// awaitAnswers is for a client that sends its requests and closes the pipe.
func (t *transport) awaitAnswers() {
	for timeout := time.After(lastCalls); t.owes(); {
		select {
		case <-t.answered:
		case <-timeout:
			return
		}
	}
}

func (t *transport) owes() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, r := range t.pending {
		if !r.endless {
			return true
		}
	}
	return false
}

func (t *transport) Read(ctx context.Context) (jsonrpc.Message, error) {
	select {
	case m, ok := <-t.in:
		if ok {
			return m, nil
		}
	case <-t.closed:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	return nil, io.EOF
}

func (t *transport) Write(ctx context.Context, message jsonrpc.Message) error {
	var m rpc.Message
	data, err := jsonrpc.EncodeMessage(message)
	if err == nil {
		err = json.Unmarshal(data, &m)
	}
	if err != nil {
		return err
	} else if m.Method != "" {
		return t.send(ctx, m)
	}
	// The peer may use the id again as soon as it has the answer.
	t.mu.Lock()
	r := t.pending[rpc.Key(m.ID)]
	delete(t.pending, rpc.Key(m.ID))
	t.mu.Unlock()
	if r == nil || !r.cancelled {
		err = t.conn.Write(m)
	}
	select {
	case t.answered <- struct{}{}:
	default:
	}
	return err
}

// send hangs up on a peer that has stopped reading, once nobody waits for it.
func (t *transport) send(ctx context.Context, m rpc.Message) error {
	sent := make(chan struct{})
	defer close(sent)
	defer context.AfterFunc(ctx, func() {
		select {
		case <-sent:
		case <-time.After(lastCalls):
			_ = t.Close()
		}
	})()
	return t.conn.Write(m)
}

func (t *transport) Close() error {
	t.once.Do(func() {
		close(t.closed)
		t.hangUp()
	})
	return nil
}

func (t *transport) SessionID() string { return "" }
