package journal

import (
	"strconv"
	"strings"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/oracle"
)

// Run is one run of a shovel's jq program, as its site reported it. Its outputs are in Journal.Messages, as if the shovel had published them.
type Run struct {
	Intake  oracle.Place
	Start   int   // of a broker; later ones have higher numbers
	Before  int64 // the inputs that the shovel had finished with
	At      time.Duration
	Synced  bool
	Key     string
	Inputs  []Input
	Outputs []Output

	UsesLast bool
	Last     uint32 // the checksum of $last, or 0 for null
	Mistake  string // how it differs from the oracle's run on the same inputs
}

// Input is a message that a program was given.
type Input struct {
	Arrival
	Size    int
	Failure string
}

// Output is a message that a program made.
type Output struct {
	Message int    // in Journal.Messages
	ID      string // what consumers see
}

// Identify sets an arrival's Message and Part from a message id. The journal must be locked.
func (j *Journal) Identify(a *Arrival, messageID string) {
	number, part, _ := strings.Cut(messageID, "#")
	id, err := strconv.Atoi(number)
	if err != nil || id < 0 || id >= len(j.Messages) {
		id = -1
	}
	a.Message, a.Part = id, part
}
