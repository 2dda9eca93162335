// Package usage marks an error as a mistake on the command line, as opposed to an operation that failed.
package usage

import "fmt"

// Error ends a command with exit status 2 and a pointer to its help.
type Error struct{ error }

// Errorf formats an [Error].
func Errorf(format string, args ...any) error { return Error{fmt.Errorf(format, args...)} }
