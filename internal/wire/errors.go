// Package wire is the vocabulary of Hermod's protocol: endpoints, their queries,
// the envelope, and the codes of errors and closes. It does no I/O.
package wire

import (
	"errors"
	"fmt"
	"slices"

	"github.com/hermod-broker/hermod/backend"
)

// ErrShutdown is the fate of a request that the broker's shutdown does not wait for.
var ErrShutdown = errors.New("the broker is shutting down")

// Code says what kind of fault an [Error] is, for programs. Packages hermod and client
// export it, so its methods are public.
type Code string //nolint:errname // it is the protocol's word

// The codes of the protocol.
//
//nolint:errname // they are the protocol's words
const (
	BadRequest   Code = "bad_request"
	Unauthorized Code = "unauthorized"
	Forbidden    Code = "forbidden"
	NotFound     Code = "not_found"
	Conflict     Code = "conflict"
	TooLarge     Code = "too_large"
	TooMany      Code = "too_many"
	QueueFull    Code = "queue_full"
	StateFull    Code = "state_full"
	NoStorage    Code = "no_storage"
	Unavailable  Code = "unavailable"
	CallFailed   Code = "failed"
)

func (c Code) Error() string { return string(c) }

// What a subscription returns to a Go caller, in process or over a socket.
var (
	ErrLost   = errors.New("lost")
	ErrClosed = errors.New("closed")
)

// LostError is an [ErrLost] with its reason. Packages hermod and client export it.
type LostError struct {
	// Reason is "expired" if the messages left the broker's window, and "reset" if the
	// broker has another history, as after a restart.
	Reason string
}

func (e *LostError) Error() string {
	return fmt.Sprintf("%v (%s): %s", ErrLost, e.Reason, LossReason(e.Reason).Sentence())
}

// Unwrap returns [ErrLost].
func (*LostError) Unwrap() error { return ErrLost }

// Error is a refusal that is fit to be shown to the client.
type Error struct {
	Code Code
	// Cause is a sentence, for people.
	Cause string
	// Retry is set if the request only came too soon, and is to be repeated as it is.
	Retry bool
}

// Errorf returns an [*Error]. Quote what the client wrote with %q.
func Errorf(code Code, format string, args ...any) error {
	return &Error{Code: code, Cause: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return string(e.Code) + ": " + e.Cause }

// IsFull reports whether a send was refused for lack of room, which others may make at any time.
func (e *Error) IsFull() bool { return e.Code == QueueFull }

// IsFinal reports whether a client gives a send up after this refusal, and does not repeat it.
func (e *Error) IsFinal() bool {
	return slices.Contains([]Code{QueueFull, StateFull, NoStorage, Conflict, NotFound}, e.Code)
}

// IsMoving reports whether a send was refused with [backend.ErrMoving], here or beyond a link.
func (e *Error) IsMoving() bool { return e.Cause == backend.ErrMoving.Error() }

// AsError returns the [*Error] in err. Any other error counts as [Unavailable].
func AsError(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	return &Error{Code: Unavailable, Cause: err.Error()}
}

// CloseCode is the status of a WebSocket close frame.
type CloseCode uint16

// The codes with which the broker closes a socket.
const (
	CloseNormal        CloseCode = 1000
	CloseShutdown      CloseCode = 1001
	CloseBadFrame      CloseCode = 1002
	CloseBadText       CloseCode = 1007
	CloseTooLarge      CloseCode = 1009
	CloseTryAgain      CloseCode = 1013
	CloseUnauthorized  CloseCode = 4001
	CloseLostUnnoticed CloseCode = 4008
)
