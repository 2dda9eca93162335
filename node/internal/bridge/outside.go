package bridge

import (
	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/store"
)

// ParkReturned parks a message that an outside broker gave back, if there is room. Its journey
// still names the shovel's stand-in, so a replay sends it out again.
func (b *Bridge) ParkReturned(lane, reason string, message message.Message) (parked bool) {
	b.store.Update(func(tx *store.Tx) {
		parked = b.parkIfRoom(tx, federation.Parcel{Origin: b.site, Lane: lane, Born: tx.Now()}, reason, message)
	})
	return parked
}
