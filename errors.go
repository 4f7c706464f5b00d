package belay

import (
	"context"
	"errors"
	"io/fs"
)

// Errors to test for with [errors.Is]. A missing file, checkpoint or session is
// [fs.ErrNotExist].
var (
	// ErrRefused is the guard's or a pipe's refusal. The error's text is for the model.
	ErrRefused = errors.New("belay: refused")
	// ErrConflict means that nothing was changed, since someone else has changed the
	// same lines.
	ErrConflict = errors.New("belay: conflict")
	// ErrHalted means that a verifier gave no verdict. The session changes no file until
	// a later verdict or a rollback.
	ErrHalted = errors.New("belay: halted, as the verifier gave no verdict")
	// ErrClosed means that the session has been closed.
	ErrClosed = errors.New("belay: the session is closed")

	errStale = errors.New("belay: the messages have changed")
)

// A serverError is the protocol's error object.
type serverError struct {
	Code    int
	Message string
}

func (e *serverError) Error() string {
	if errors.Is(e, ErrRefused) {
		return e.Message
	}
	return "belay: " + e.Message
}

func (e *serverError) Unwrap() error {
	return map[int]error{3: ErrRefused, 4: ErrConflict, 5: fs.ErrNotExist, 6: ErrHalted, 7: errStale, 8: context.Canceled, 10: ErrClosed}[e.Code]
}
