package wire

import (
	"fmt"
	"strings"
)

// Code is a reply code.
type Code uint16

// The reply codes that Ferry sends.
const (
	NoRoute            Code = 312
	ConnectionForced   Code = 320
	AccessRefused      Code = 403
	NotFound           Code = 404
	ResourceLocked     Code = 405
	PreconditionFailed Code = 406
	FrameError         Code = 501
	SyntaxError        Code = 502
	CommandInvalid     Code = 503
	ChannelError       Code = 504
	UnexpectedFrame    Code = 505
	ResourceError      Code = 506
	NotAllowed         Code = 530
	NotImplemented     Code = 540
	InternalError      Code = 541
)

var codeNames = map[Code]string{
	NoRoute: "NO_ROUTE", ConnectionForced: "CONNECTION_FORCED", AccessRefused: "ACCESS_REFUSED",
	NotFound: "NOT_FOUND", ResourceLocked: "RESOURCE_LOCKED", PreconditionFailed: "PRECONDITION_FAILED",
	FrameError: "FRAME_ERROR", SyntaxError: "SYNTAX_ERROR", CommandInvalid: "COMMAND_INVALID",
	ChannelError: "CHANNEL_ERROR", UnexpectedFrame: "UNEXPECTED_FRAME", ResourceError: "RESOURCE_ERROR",
	NotAllowed: "NOT_ALLOWED", NotImplemented: "NOT_IMPLEMENTED", InternalError: "INTERNAL_ERROR",
}

// String returns the name that clients expect at the start of a reply text.
func (c Code) String() string { return codeNames[c] }

// ClosesChannel reports whether an error with this code ends only the channel
// on which it happened, rather than the connection.
func (c Code) ClosesChannel() bool { return c >= AccessRefused && c <= PreconditionFailed }

// Error is a reason to close a channel or a connection.
type Error struct {
	Code Code
	Text string
}

// Errorf returns an *Error.
func Errorf(code Code, format string, arguments ...any) error {
	return &Error{Code: code, Text: fmt.Sprintf(format, arguments...)}
}

// Error returns the reply text.
func (e *Error) Error() string { return e.Code.String() + " - " + e.Text }

// Reason returns the arguments of the close method that reports the error.
func (e *Error) Reason(cause ID) Reason {
	// Clients decode the text as UTF-8, so it must not be cut inside a character.
	const maxBytes, ellipsis = 255, "..."
	text := strings.ToValidUTF8(e.Error(), "?")
	if len(text) > maxBytes {
		text = strings.ToValidUTF8(text[:maxBytes-len(ellipsis)], "") + ellipsis
	}
	return Reason{Code: e.Code, Text: text, Cause: cause}
}

// Reason says why a channel or connection is being closed.
type Reason struct {
	Code Code
	Text string
	// Cause is the method that failed, or 0.
	Cause ID
}

func (r *Reason) fields(c *codec) {
	number(c, &r.Code, 2)
	c.short(&r.Text)
	number(c, &r.Cause, 4)
}
