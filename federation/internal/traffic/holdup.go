package traffic

import (
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
)

// holdup works out how long batches wait on a link because this site has no room for them, which can be hours.
// That time is part of their messages' age. The batches behind a held one wait unread, so the wait is
// followed on the sender's clock: no two clocks are compared, and no message is made older than it is.
type holdup struct {
	freeAt time.Duration // when the last batch was taken, if the link itself took no time
}

// age adds to a batch's ranges the time for which it has just been held, and the time that it spent behind others.
// It is called before each step of a batch, since the disk can fill between two of them.
func (h *holdup) age(batch *wire.Batch, held time.Duration) {
	h.freeAt = max(h.freeAt, batch.BuiltAt) + held
	// It is 0 in a session's first batch, which waits behind no other, and from a release that does not send it.
	if batch.BuiltAt > 0 {
		held, batch.BuiltAt = h.freeAt-batch.BuiltAt, h.freeAt
	}
	if held > 0 {
		for i := range batch.Ranges {
			batch.Ranges[i].Waited += held
		}
	}
}
