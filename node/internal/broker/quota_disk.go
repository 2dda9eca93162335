package broker

import (
	"github.com/ferrymq/ferry/node/internal/retained"
	"github.com/ferrymq/ferry/store"
)

// SetElsewhere says how to learn the bytes of a vhost that are in backlogs for other sites, or parked.
func (b *Broker) SetElsewhere(_ *store.Tx, bytes func(tx *store.Tx, vhost string) int64) {
	b.elsewhere = bytes
}

// lacksDisk reports whether a message must wait for the limit on the disk.
func (v *vhost) lacksDisk(tx *store.Tx, r *Plan) bool {
	if v.quota.HasAllowance() || r.Source.Forced() || r.replaces || r.freesRetained(tx) {
		return false
	}
	return v.quota.OutOfDisk(tx) && (r.Source == FromClient || v.quota.HoldsArrivals())
}

// freesRetained reports whether a message clears a value that is there. Any other clearing only fills queues.
func (r *Plan) freesRetained(tx *store.Tx) bool {
	if r.Revision.Number == 0 || len(r.Message.Body) > 0 {
		return false
	}
	old := r.retainedSlot(tx)
	return r.Source == FromSite || old != nil && !old.Cleared
}

func (v *vhost) spendDisk(r *Plan) {
	v.quota.SpendDisk(int64(len(r.Message.Body) + len(r.Message.Properties) + len(r.Message.Key) + entryBytes*len(r.Queues)))
}

// measureDisk gives the bytes that a vhost has in its queues, and in its retained values, backlogs and parked messages.
func (b *Broker) measureDisk(tx *store.Tx, name string) (queued, other int64) {
	queued = b.engine.DeadLetterBytes(name)
	for _, q := range b.vhosts[name].queues {
		status := q.Status()
		queued += status.Bytes + status.DelayedBytes
	}
	if _, other = retained.Size(tx, name); b.elsewhere != nil {
		other += b.elsewhere(tx, name)
	}
	return queued, other
}

// RoomBytes is how much more the node may store: before the disk is full, or its limit on that is reached.
func (b *Broker) RoomBytes(*store.Tx) (room int64, known bool) { return b.quota.RoomBytes() }

// MayMove reports whether the disk has room to write a stored message anew. If not, the observer hears QueueHasRoom and QueueChanged when it has.
func (b *Broker) MayMove(tx *store.Tx, bytes int) bool { return b.quota.MayMove(tx, bytes) }

// MayAdd is MayMove for a copy that replaces nothing.
func (b *Broker) MayAdd(tx *store.Tx, bytes int) bool {
	return b.quota.MayWrite(tx, store.Write{Bytes: int64(bytes)})
}

// diskHasRoom wakes all that the store has refused.
func (b *Broker) diskHasRoom(tx *store.Tx) {
	if b.stopped {
		return
	}
	b.lateWills.Retry(tx)
	b.engine.DiskHasRoom()
	b.RoomMade(tx)
	b.observer.QueueHasRoom(tx)
	b.observer.QueueChanged(tx)
}

// write is about what placing the message would add to the disk. Before the outlet's plan, that is one copy.
func (r *Plan) write() store.Write {
	m := &r.Message
	size := int64(len(m.Exchange) + len(m.Key) + len(m.Path) + len(m.Journey) + len(m.Properties) + len(m.Body))
	copies := r.Copies
	if len(r.Queues) == 0 && r.Revision.Number == 0 {
		copies-- // only its lanes keep it
	}
	// Links take new messages only while there is room for them, so what arrives here has been let in already.
	return store.Write{Bytes: size*int64(max(copies, 1)) + int64(len(r.Queues))*entryBytes, BodyBytes: size, Move: r.Source != FromClient || r.replaces}
}

// judgeRoom says whether the disk can take the message: Placed if it can now, and Rejected if it never could take all its copies.
func (b *Broker) judgeRoom(tx *store.Tx, r *Plan) Outcome {
	switch w := r.write(); {
	case r.Source == FromCommit: // its transaction was judged as a whole
	case r.Copies > 0 && b.quota.NeverFits(w):
		return Rejected
	case r.Source != FromClient && !b.quota.MayWrite(tx, w):
		return MustWait
	case r.Source == FromClient && !r.vhost.quota.AdmitNew(tx, w):
		return MustWait
	}
	return Placed
}
