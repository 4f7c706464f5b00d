// Package rpc reads and writes JSON-RPC 2.0, one message to a line. A line that is
// malformed or too long costs only itself, and is known by its id if it shows one.
package rpc

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"unicode/utf8"
)

// The limits.
const (
	MaxLine    = 32 << 20 // bytes of one message
	MaxPending = 256      // requests of one peer that await their answers

	maxID = 256
)

// The error codes of JSON-RPC itself.
const (
	Parse          = -32700
	InvalidRequest = -32600
	NoMethod       = -32601
	InvalidParams  = -32602
	Internal       = -32603
)

// A Message is a request, a notification, which has no ID, or a response, which has
// no Method.
type Message struct {
	ID     json.RawMessage `json:"id,omitempty"`
	Method string          `json:"method,omitempty"`
	Params json.RawMessage `json:"params,omitempty"`
	Result json.RawMessage `json:"result,omitempty"`
	Error  *Error          `json:"error,omitempty"`
}

// An Error is what a response holds in place of a result.
type Error struct {
	Code    int             `json:"code"`
	Message string          `json:"message"`
	Data    json.RawMessage `json:"data,omitempty"`
}

func (e *Error) Error() string { return e.Message }

// Errorf returns an error with a code.
func Errorf(code int, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// Key returns the same text for every spelling of an id.
func Key(id json.RawMessage) string {
	var text string
	if json.Unmarshal(id, &text) == nil {
		return `"` + text
	}
	return string(id)
}

// Marshal encodes a value that is known to be JSON.
func Marshal(value any) json.RawMessage {
	var b bytes.Buffer
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		panic(err)
	}
	return bytes.TrimSuffix(b.Bytes(), []byte("\n"))
}

// A Conn is one end of a connection. Write is safe for concurrent use.
type Conn struct {
	in    *bufio.Reader
	limit int

	writing sync.Mutex
	out     io.Writer
}

// NewConn returns the connection to a peer.
func NewConn(in io.Reader, out io.Writer) *Conn {
	return &Conn{in: bufio.NewReaderSize(in, 64<<10), limit: MaxLine, out: out}
}

// Write sends a message.
func (c *Conn) Write(m Message) error {
	if m.Method == "" && m.ID == nil {
		m.ID = json.RawMessage("null")
	}
	line := append(Marshal(struct {
		Version string `json:"jsonrpc"`
		Message
	}{"2.0", m}), '\n')
	c.writing.Lock()
	defer c.writing.Unlock()
	_, err := c.out.Write(line)
	return err
}

// Read returns the next good message. It answers a bad request itself. A bad response
// comes back as an error with its id, so that nobody waits for it for ever.
func (c *Conn) Read() (Message, error) {
	for {
		line, whole, err := c.readLine()
		if err != nil {
			return Message{}, err
		} else if whole && len(bytes.TrimSpace(line)) == 0 {
			continue
		}
		m, responds, bad := parse(line)
		if !whole {
			bad = Errorf(InvalidRequest, "a message has at most %d MiB, and this one was skipped; send the data in parts", c.limit>>20)
		}
		switch {
		case bad == nil && responds && m.ID == nil:
			// The peer's complaint about a line. To answer it could go on for ever.
		case bad == nil:
			return m, nil
		case responds && m.ID != nil:
			return Message{ID: m.ID, Error: Errorf(Internal, "the answer was refused: %v", bad)}, nil
		default:
			if err := c.Write(Message{ID: m.ID, Error: bad}); err != nil {
				return Message{}, err
			}
		}
	}
}

// readLine returns only the outline of a line past the limit. A last line with no end
// counts if it is whole JSON.
func (c *Conn) readLine() (line []byte, whole bool, err error) {
	var rest *outline
	for err = bufio.ErrBufferFull; errors.Is(err, bufio.ErrBufferFull); {
		var part []byte
		part, err = c.in.ReadSlice('\n')
		if rest == nil && len(line)+len(part) > c.limit {
			rest = new(outline)
			rest.add(line)
			line = nil
		}
		if rest != nil {
			rest.add(part)
		} else {
			line = append(line, part...)
		}
	}
	if rest != nil {
		return rest.text, false, err
	} else if errors.Is(err, io.EOF) && json.Valid(line) {
		err = nil
	}
	return line, true, err
}

// An outline is a JSON object whose members' own objects and lists are emptied.
type outline struct {
	text            []byte
	depth           int
	quoted, escaped bool
}

func (o *outline) add(part []byte) {
	for _, b := range part {
		before := o.depth
		switch {
		case o.escaped:
			o.escaped = false
		case o.quoted:
			o.escaped, o.quoted = b == '\\', b != '"'
		case b == '"':
			o.quoted = true
		case b == '{' || b == '[':
			o.depth++
		case b == '}' || b == ']':
			o.depth--
		}
		if min(before, o.depth) <= 1 && len(o.text) < 4096 {
			o.text = append(o.text, b)
		}
	}
}

// parse returns with an error as much of the id as there is. Names match exactly, as
// they do for the peers.
func parse(line []byte) (m Message, responds bool, _ *Error) {
	var members map[string]json.RawMessage
	err := json.Unmarshal(line, &members)
	if _, malformed := errors.AsType[*json.SyntaxError](err); malformed {
		return m, false, Errorf(Parse, "the line is not JSON: %v", err)
	} else if members == nil {
		return m, false, Errorf(InvalidRequest, "a message is one JSON object; there are no batches")
	}
	responds = members["method"] == nil && (members["result"] != nil || members["error"] != nil)
	if id := members["id"]; id != nil && (!responds || string(id) != "null") {
		if len(id) > maxID || !utf8.Valid(id) || id[0] != '"' && strings.Trim(string(id), "-0123456789") != "" {
			return m, responds, Errorf(InvalidRequest, "an id is a whole number, or a string of at most %d bytes", maxID-2)
		}
		m.ID = id
	}
	if string(members["params"]) != "null" {
		m.Params = members["params"]
	}
	switch {
	case !utf8.Valid(line):
		return m, responds, Errorf(Parse, "the line is not UTF-8")
	case string(members["jsonrpc"]) != `"2.0"`:
		return m, responds, Errorf(InvalidRequest, `a message needs "jsonrpc":"2.0"`)
	case responds:
		if raw := members["error"]; raw != nil && json.Unmarshal(raw, &m.Error) != nil || m.Error == nil && members["result"] == nil {
			return m, true, Errorf(InvalidRequest, "an error is an object with a code and a message")
		} else if m.Params = nil; m.Error == nil {
			m.Result = members["result"]
		}
	case json.Unmarshal(members["method"], &m.Method) != nil || m.Method == "":
		return m, false, Errorf(InvalidRequest, `a message needs a "method", a "result" or an "error"`)
	case m.Params != nil && m.Params[0] != '{' && m.Params[0] != '[':
		return m, false, Errorf(InvalidRequest, "params are an object or a list")
	}
	return m, responds, nil
}
