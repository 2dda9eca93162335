package auth

import (
	"errors"
	"fmt"
)

// The ways in which the gate refuses, for errors.Is. A refusal's text may be shown to the client.
var (
	ErrCredentials = errors.New("bad credentials")
	ErrForbidden   = errors.New("no access to the vhost")
	ErrNoVhost     = errors.New("no such vhost")
	ErrLimit       = errors.New("over a limit") // the client may try again later
)

type refusal struct {
	kind error
	text string
}

func (r *refusal) Error() string { return r.text }
func (r *refusal) Unwrap() error { return r.kind }

// Refuse returns an error of one of the kinds above, with a text of its own.
func Refuse(kind error, format string, args ...any) error {
	return &refusal{kind, fmt.Sprintf(format, args...)}
}
