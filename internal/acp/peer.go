package acp

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"strconv"
	"sync"

	"github.com/belay-sh/belay/internal/history"
	"github.com/belay-sh/belay/internal/rpc"
)

// The protocol's own error codes.
const (
	codeCancelled = -32800
	codeNotFound  = -32002
)

const cancelRequest = "$/cancel_request"

// An object is JSON whose unknown members survive.
type object map[string]json.RawMessage

// asObject returns an empty one for anything but an object.
func asObject(data json.RawMessage) (o object) {
	if json.Unmarshal(data, &o) != nil || o == nil {
		return object{}
	}
	return o
}

// text returns a member that is a string, or "".
func (o object) text(name string) (text string) {
	_ = json.Unmarshal(o[name], &text)
	return text
}

func (o object) objects(name string) (all []object) {
	var items []json.RawMessage
	_ = json.Unmarshal(o[name], &items)
	all = []object{}
	for _, item := range items {
		all = append(all, asObject(item))
	}
	return all
}

func (o object) set(name string, value any) { o[name] = rpc.Marshal(value) }

func textBlock(text string) object {
	return object{"type": rpc.Marshal("text"), "text": rpc.Marshal(text)}
}

// A peer is the editor or the agent. Requests to it are numbered afresh, so that
// belay's own never clash with the other's.
type peer struct {
	*rpc.Conn
	redact func(string) string

	mu       sync.Mutex
	numbered int
	// waiting holds what is to be done with its answers, and is nil once it has gone.
	waiting map[string]func(rpc.Message)
	// serving holds its requests that have no answer yet.
	serving map[string]context.CancelFunc
}

func newPeer(conn *rpc.Conn, redact func(string) string) *peer {
	return &peer{Conn: conn, redact: redact, waiting: map[string]func(rpc.Message){}, serving: map[string]context.CancelFunc{}}
}

// A request is one that a peer has made. Its context ends if the peer cancels it.
type request struct {
	rpc.Message
	ctx  context.Context
	from *peer
}

// listen reads the peer's messages in order, until there are no more.
func (p *peer) listen(ctx context.Context, asked func(request), told func(rpc.Message)) {
	for {
		m, err := p.Read()
		switch {
		case err != nil:
			return
		case m.Method == "":
			p.mu.Lock()
			then := p.waiting[rpc.Key(m.ID)]
			delete(p.waiting, rpc.Key(m.ID))
			p.mu.Unlock()
			if then != nil {
				then(m)
			} else {
				p.complain(nil, "no request awaits an answer with the id %s", m.ID)
			}
		case m.ID != nil:
			if req, ok := p.admit(ctx, m); ok {
				asked(req)
			}
		case m.Method == cancelRequest:
			p.mu.Lock()
			if cancel := p.serving[rpc.Key(asObject(m.Params)["requestId"])]; cancel != nil {
				cancel()
			}
			p.mu.Unlock()
		default:
			told(m)
		}
	}
}

// complain, like send, leaves it to listen to notice a peer that has gone.
func (p *peer) complain(id json.RawMessage, format string, args ...any) {
	p.send(rpc.Message{ID: id, Error: rpc.Errorf(rpc.InvalidRequest, format, args...)})
}

func (p *peer) send(m rpc.Message) { _ = p.Write(m) }

func (p *peer) admit(ctx context.Context, m rpc.Message) (req request, ok bool) {
	key := rpc.Key(m.ID)
	p.mu.Lock()
	twice := p.serving[key] != nil
	if ok = !twice && len(p.serving) < rpc.MaxPending; ok {
		req = request{Message: m, from: p}
		req.ctx, p.serving[key] = context.WithCancel(ctx)
	}
	p.mu.Unlock()
	if twice {
		// With the id, this would pass for the answer to the first.
		p.complain(nil, "the id %s belongs to a request in progress", m.ID)
	} else if !ok {
		p.complain(m.ID, "%d requests are in progress; wait for an answer", rpc.MaxPending)
	}
	return req, ok
}

// pass answers with the result or the error of another response.
func (req request) pass(m rpc.Message) {
	p, key := req.from, rpc.Key(req.ID)
	p.mu.Lock()
	if cancel := p.serving[key]; cancel != nil {
		cancel()
	}
	delete(p.serving, key)
	p.mu.Unlock()
	p.send(rpc.Message{ID: req.ID, Result: m.Result, Error: m.Error})
}

func (req request) answer(result any, err error) {
	if err == nil {
		req.pass(rpc.Message{Result: rpc.Marshal(result)})
		return
	}
	failure, known := errors.AsType[*rpc.Error](err)
	if !known {
		failure = &rpc.Error{Code: rpc.Internal, Message: req.from.redact(err.Error())}
	}
	switch {
	case errors.Is(err, context.Canceled):
		failure = rpc.Errorf(codeCancelled, "the request was cancelled")
	case errors.Is(err, fs.ErrNotExist):
		// Some agents look for these words, and not for the code.
		failure.Code, failure.Message = codeNotFound, "Resource not found: "+failure.Message
	case errors.As(err, new(history.UsageError)):
		failure.Code = rpc.InvalidParams
	}
	req.pass(rpc.Message{Error: failure})
}

func (req request) refuse(code int, format string, args ...any) {
	req.answer(nil, rpc.Errorf(code, format, args...))
}

// ask sends a request, which is cancelled with ctx. then is called once, with the answer,
// before the peer's next message is read.
func (p *peer) ask(ctx context.Context, method string, params json.RawMessage, then func(rpc.Message)) {
	p.mu.Lock()
	if p.waiting == nil {
		p.mu.Unlock()
		then(goneAnswer())
		return
	}
	p.numbered++
	id, sent := json.RawMessage(strconv.Itoa(p.numbered)), make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		<-sent
		p.send(rpc.Message{Method: cancelRequest, Params: rpc.Marshal(object{"requestId": id})})
	})
	p.waiting[rpc.Key(id)] = func(m rpc.Message) {
		stop()
		then(m)
	}
	p.mu.Unlock()
	p.send(rpc.Message{ID: id, Method: method, Params: params})
	close(sent)
}

// leave fails the requests that the peer will now never answer.
func (p *peer) leave() {
	p.mu.Lock()
	waiting := p.waiting
	p.waiting = nil
	p.mu.Unlock()
	for _, then := range waiting {
		then(goneAnswer())
	}
}

func goneAnswer() rpc.Message {
	return rpc.Message{Error: rpc.Errorf(rpc.Internal, "belay: the other side ended before it answered; the work so far is kept, and `belay log` lists it")}
}
