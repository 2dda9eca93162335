package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"unicode"

	"github.com/quic-go/quic-go"

	"github.com/ferrymq/ferry/federation/internal/transport/mux"
)

// Code tells the peer why a connection was closed. The numbers are part of the wire format.
type Code uint64

const (
	// Failed means that one end could not go on, and may fail again.
	Failed Code = iota + 1
	// Leaving means that the site is shutting down.
	Leaving
	// Replaced means that another connection takes this one's place.
	Replaced
	// Silent means that a heartbeat went unanswered.
	Silent
	// InStep means that versions were exchanged and no link joins the two sites.
	InStep
	// Refused means that the peer is not welcome as it is.
	Refused
	// Stalled means that heartbeats pass and little else does.
	Stalled
	// Cloned means that another node is running as the peer's site, and keeps the link.
	Cloned
)

const (
	maxReasonBytes = 300
	notAccepted    = "its TLS handshake did not accept the other end"
)

var errHungUp = errors.New("the peer hung up")

// ErrNoAnswer reports a dial that timed out.
var ErrNoAnswer = errors.New("no answer")

// ErrRestarted reports a connection that the peer has no memory of.
var ErrRestarted = errors.New("the peer restarted")

// ClosedError reports a connection that one end closed on purpose.
type ClosedError struct {
	Code   Code
	Remote bool
	Reason string
}

func (e *ClosedError) Error() string {
	if e.Remote {
		return "closed by the peer: " + e.Reason
	}
	return e.Reason
}

// CodeOf returns the code that err carries, or 0.
func CodeOf(err error) Code {
	if closed, ok := errors.AsType[*ClosedError](err); ok {
		return closed.Code
	}
	return 0
}

// Close ends the connection and tells the peer why. Only the first call counts.
func (c *Conn) Close(code Code, reason string) {
	c.carrier.close(code, printable(reason))
}

// Fail closes the connection after an error in reading or writing, unless that
// error was the connection's own end, and returns why it ended.
func (c *Conn) Fail(err error) error {
	c.Close(Failed, err.Error())
	return c.Err()
}

// Err says why the connection ended, or is nil.
func (c *Conn) Err() error { return explain(context.Cause(c.Context())) }

// explain puts QUIC's and TLS's errors in an operator's words.
func explain(err error) error {
	if closed, ok := errors.AsType[*quic.ApplicationError](err); ok {
		return &ClosedError{Code: Code(closed.ErrorCode), Remote: closed.Remote, Reason: printable(closed.ErrorMessage)}
	}
	if closed, ok := errors.AsType[*mux.ClosedError](err); ok {
		return &ClosedError{Code: Code(closed.Code), Remote: closed.Remote, Reason: printable(closed.Reason)}
	}
	if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Op == "remote error" {
		return &ClosedError{Code: Refused, Remote: true, Reason: notAccepted}
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errHungUp
	}
	if _, ok := errors.AsType[*quic.StatelessResetError](err); ok {
		return ErrRestarted
	}
	if _, ok := errors.AsType[*quic.IdleTimeoutError](err); ok {
		return ErrNoAnswer
	}
	if _, ok := errors.AsType[*quic.HandshakeTimeoutError](err); ok {
		return fmt.Errorf("%w in time to finish the handshake", ErrNoAnswer)
	}
	if failure, ok := errors.AsType[*quic.TransportError](err); ok && failure.ErrorCode.IsCryptoError() {
		reason := notAccepted
		if !failure.Remote {
			reason = failure.Error()
			for _, cause := range failure.Unwrap()[1:] {
				reason = cause.Error()
			}
		}
		return &ClosedError{Code: Refused, Remote: failure.Remote, Reason: printable(reason)}
	}
	return err
}

// printable bounds a reason and keeps it to one line of text.
func printable(reason string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, reason[:min(len(reason), maxReasonBytes)])
}

// IsRefusal reports whether dialling again at once would end the same way.
func (c Code) IsRefusal() bool { return c == Refused || c == Failed || c == Cloned }

// SecondConnection is the reason that goes with Replaced when two connections join the same sites.
const SecondConnection = "another connection joins these sites"
