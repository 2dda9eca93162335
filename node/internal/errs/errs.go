package errs

import "fmt"

// Kind classifies an Error, so that each front end can give its protocol's own code.
type Kind int

// The kinds of Error.
const (
	NotFound           Kind = iota + 1 // no such exchange, queue or vhost
	AccessRefused                      // a reserved name, or an exclusive consumer in the way
	Locked                             // the queue is exclusive to another client
	PreconditionFailed                 // not equivalent, in use, an unknown tag or a bad value
	NotAllowed                         // a consumer tag is reused
	UnknownType                        // no such exchange type
	Unsupported                        // this type of queue cannot do that
	Unavailable                        // the broker is stopping, or its store has failed
	OverLimit                          // the node or the vhost has no room for more
	TooLarge                           // a message is past the limit on its size
)

// Error is a refusal by the broker. It leaves the client and its sessions usable.
type Error struct {
	Kind Kind
	Text string
}

func (e *Error) Error() string { return e.Text }

// Newf makes an Error.
func Newf(kind Kind, format string, args ...any) error {
	return &Error{Kind: kind, Text: fmt.Sprintf(format, args...)}
}

// ErrRetired refuses a message that would wait for good, since no other site links to a retired one.
var ErrRetired = Newf(PreconditionFailed, "this site is retired: the topology no longer lists it, so it takes no messages for other sites")
