package bubble

import (
	"errors"
	"fmt"
	"os"
	"runtime/pprof"
)

// StuckError says that virtual time stood still, or that goroutines outlived the run.
type StuckError struct {
	Reason string
	// StacksPath is a file with every goroutine's stack, which is far too much for a terminal.
	StacksPath string
}

func (e *StuckError) Error() string {
	return fmt.Sprintf("%s. This is a bug in Ferry; please report it with the stacks in %s", e.Reason, e.StacksPath)
}

func stuck(reason string) error {
	file, err := os.CreateTemp("", "ferry-sim-stacks-*.txt")
	if err == nil {
		const asInAPanic = 2
		err = errors.Join(pprof.Lookup("goroutine").WriteTo(file, asInAPanic), file.Close())
	}
	if err != nil {
		return fmt.Errorf("%s, and its stacks could not be saved: %w", reason, err)
	}
	return &StuckError{Reason: reason, StacksPath: file.Name()}
}
