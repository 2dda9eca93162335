package federation

import (
	"time"

	"github.com/ferrymq/ferry/store"
)

// HeldBytes is what this site holds on one of its own lanes, counted once for each destination.
func (l Lanes) HeldBytes(_ *store.Tx, lane string) int64 { return l.engine.Origin.HeldBytes(lane) }

// HeldMessages is how many of this site's own messages on a lane a destination has not acknowledged.
func (l Lanes) HeldMessages(_ *store.Tx, lane, to string) int64 {
	return l.engine.Origin.HeldMessages(lane, to)
}

// Hurry asks for prompt receipts for a while, so that HeldMessages counts only what is on its way.
func (l Lanes) Hurry(tx *store.Tx, lane, to string, while time.Duration) {
	l.engine.Origin.Hurry(lane, to, tx.Now()+while)
}
