package broker

import "github.com/ferrymq/ferry/store"

// RoomUnderDiskLimit is how much more the node's limit lets it store. It does not ask the disk, which may hang.
func (b *Broker) RoomUnderDiskLimit(*store.Tx) (room int64, limited bool) {
	limit := int64(b.limit(Disk))
	return max(limit-b.use(Disk), 0), limit > 0
}
