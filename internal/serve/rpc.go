// Package serve offers a [run.Session] as JSON-RPC 2.0, one message to a line.
// docs/serve.md is its contract.
package serve

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/belay-sh/belay/internal/history"
	"github.com/belay-sh/belay/internal/run"
	"github.com/belay-sh/belay/internal/wire"
)

// Version is the protocol's. Within one, methods and fields are only added.
const Version = 1

const (
	maxLine    = 64 << 20
	maxID      = 256
	maxPending = 256 // requests of one connection, and its open calls
)

// The error codes.
const (
	codeParse    = -32700
	codeRequest  = -32600
	codeMethod   = -32601
	codeParams   = -32602
	codeInternal = -32603

	codeFailed    = 1
	codeOrder     = 2
	codeRefused   = 3
	codeConflict  = 4
	codeNotFound  = 5
	codeHalted    = 6
	codeStale     = 7
	codeCancelled = 8
	codeVersion   = 9
	codeClosed    = 10
)

type request struct {
	JSONRPC, Method string
	ID, Params      json.RawMessage
}

type response struct {
	JSONRPC string          `json:"jsonrpc"`
	ID      json.RawMessage `json:"id"`
	Result  any             `json:"result,omitempty"`
	Error   *rpcError       `json:"error,omitempty"`
}

type rpcError struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
	Data    any    `json:"data,omitempty"`
}

func (e *rpcError) Error() string { return e.Message }

func errorf(code int, format string, args ...any) *rpcError {
	return &rpcError{Code: code, Message: fmt.Sprintf(format, args...)}
}

func classify(err error) *rpcError {
	if e, ok := errors.AsType[*rpcError](err); ok {
		return e
	}
	e := &rpcError{Code: codeFailed, Message: err.Error()}
	var conflict *run.ConflictError
	switch {
	case errors.As(err, &conflict):
		e.Code, e.Data = codeConflict, map[string]any{"paths": conflict.Paths}
	case errors.As(err, new(history.UsageError)):
		e.Code = codeParams
	case errors.As(err, new(run.RefusedError)):
		e.Code = codeRefused
	case errors.As(err, new(run.NoCheckpointError)), errors.Is(err, history.ErrNoSession), errors.Is(err, fs.ErrNotExist):
		e.Code = codeNotFound
	case errors.Is(err, run.ErrNotHalted):
		e.Code = codeOrder
	case errors.Is(err, run.ErrClosed):
		e.Code = codeClosed
	case errors.Is(err, run.ErrHalted):
		e.Code = codeHalted
	case errors.Is(err, run.ErrStale):
		e.Code = codeStale
	case errors.Is(err, context.Canceled):
		e.Code, e.Message = codeCancelled, "the request was cancelled"
	}
	return e
}

var errTooLong = errors.New("the line is too long")

// readLine skips a line past the limit. A last line with no end is a client's dying
// word, and counts only if it is whole JSON.
func readLine(r *bufio.Reader, limit int) (line []byte, err error) {
	size := 0
	for err = bufio.ErrBufferFull; errors.Is(err, bufio.ErrBufferFull); {
		var part []byte
		part, err = r.ReadSlice('\n')
		if size += len(part); size <= limit {
			line = append(line, part...)
		}
	}
	switch {
	case size > limit && err == nil:
		return nil, errTooLong
	case size <= limit && errors.Is(err, io.EOF) && json.Valid(line):
		return line, nil
	}
	return line, err
}

// parse returns with an error as much of the id as there is.
func parse(line []byte) (req request, _ *rpcError) {
	if !json.Valid(line) {
		return req, errorf(codeParse, "the line is not JSON: %v", json.Unmarshal(line, new(json.RawMessage)))
	}
	fields := maps.Collect(wire.Members(line))
	req.ID, req.Params = fields["id"], fields["params"]
	err := cmp.Or(json.Unmarshal(fields["jsonrpc"], &req.JSONRPC), json.Unmarshal(fields["method"], &req.Method))
	if id := req.ID; id != nil && (len(id) > maxID || !utf8.Valid(id) || !strings.ContainsRune(`"-0123456789`, rune(id[0]))) {
		return request{}, errorf(codeRequest, "an id is a number, or a string of at most %d bytes", maxID-2)
	}
	if err != nil || req.JSONRPC != "2.0" || req.Method == "" {
		return req, errorf(codeRequest, `a request is one object, with "jsonrpc":"2.0", an "id" and a "method"; there are no batches`)
	}
	return req, nil
}

// decode refuses an unknown field, which may be a safeguard that this version lacks.
func decode(params json.RawMessage, into any) error {
	if len(params) == 0 {
		return nil
	} else if !utf8.Valid(params) {
		return errorf(codeParams, "the parameters are not UTF-8; write other bytes as base64")
	}
	if u, ok := into.(interface {
		takeMessages(json.RawMessage) json.RawMessage
	}); ok {
		params = u.takeMessages(params)
	}
	d := json.NewDecoder(bytes.NewReader(params))
	d.DisallowUnknownFields()
	err := d.Decode(into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field == "" {
		return errorf(codeParams, "params must be an object")
	} else if ok {
		return errorf(codeParams, "the parameter %.100s cannot be this %.40s", wrong.Field[strings.LastIndexByte(wrong.Field, '.')+1:], wrong.Value)
	} else if err != nil {
		return errorf(codeParams, "%.200s", strings.TrimPrefix(err.Error(), "json: "))
	}
	return nil
}

// exact is a string that must not change on its way, as a path or a file's content. The
// decoder would turn half of a surrogate pair into U+FFFD.
type exact string

func (s *exact) UnmarshalJSON(data []byte) error {
	if err := json.Unmarshal(data, (*string)(s)); err != nil || !strings.Contains(string(*s), "\uFFFD") {
		return err
	}
	var first rune // of a pair
	for i := 0; i < len(data); i++ {
		var r rune
		if data[i] == '\\' {
			if i++; data[i] == 'u' {
				n, _ := strconv.ParseUint(string(data[i+1:i+5]), 16, 16)
				r, i = rune(n), i+4
			}
		}
		switch {
		case first != 0 && utf16.DecodeRune(first, r) == utf8.RuneError:
			return errorf(codeParams, "a string holds half of a surrogate pair; write such bytes as base64")
		case first == 0 && utf16.IsSurrogate(r):
			first = r
		default:
			first = 0
		}
	}
	return nil
}
