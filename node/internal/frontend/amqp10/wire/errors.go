package wire

import (
	"fmt"
	"strings"
)

// Condition names a kind of error.
type Condition string

// The conditions that Ferry sends.
const (
	InternalError         Condition = "amqp:internal-error"
	NotFound              Condition = "amqp:not-found"
	UnauthorizedAccess    Condition = "amqp:unauthorized-access"
	DecodeError           Condition = "amqp:decode-error"
	ResourceLimitExceeded Condition = "amqp:resource-limit-exceeded"
	NotAllowed            Condition = "amqp:not-allowed"
	InvalidField          Condition = "amqp:invalid-field"
	NotImplemented        Condition = "amqp:not-implemented"
	ResourceLocked        Condition = "amqp:resource-locked"
	PreconditionFailed    Condition = "amqp:precondition-failed"
	ResourceDeleted       Condition = "amqp:resource-deleted"
	IllegalState          Condition = "amqp:illegal-state"
	FrameSizeTooSmall     Condition = "amqp:frame-size-too-small"
	ConnectionForced      Condition = "amqp:connection:forced"
	FramingError          Condition = "amqp:connection:framing-error"
	HandleInUse           Condition = "amqp:session:handle-in-use"
	UnattachedHandle      Condition = "amqp:session:unattached-handle"
	MessageSizeExceeded   Condition = "amqp:link:message-size-exceeded"
	UnknownTransaction    Condition = "amqp:transaction:unknown-id"
	TransactionRollback   Condition = "amqp:transaction:rollback"
)

// maxDescriptionBytes lets an error fit the smallest frame.
const maxDescriptionBytes = 360

// Error is an error as the protocol carries it.
type Error struct {
	Condition   Condition
	Description string
}

// Errorf makes an Error.
func Errorf(condition Condition, format string, args ...any) *Error {
	return &Error{condition, fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return string(e.Condition) + ": " + e.Description }

// Error adds an error, or null for nil.
func (b *Builder) Error(e *Error) {
	if e == nil {
		b.Null()
		return
	}
	inner := BeginList(b.Bytes, errorType)
	inner.Symbol(string(e.Condition))
	inner.String(strings.ToValidUTF8(e.Description[:min(len(e.Description), maxDescriptionBytes)], "?"))
	b.Add(inner.End())
}

// Error reads an error, or nil.
func (f *Fields) Error() *Error {
	v := f.Next()
	if v.IsNull() {
		return nil
	}
	inner := fieldsOf(v, errorType)
	e := &Error{Condition(inner.Text()), string(inner.Text())}
	f.Fail(inner.Err())
	return e
}
