package broker

import (
	"github.com/ferrymq/ferry/store"
)

// The limit called disk is in quota_disk.go. This is about the file system itself: whatever writes a
// message asks the store first, with the size, so that nothing can use up the room that draining needs.

// MayMove reports whether the disk has room to write a stored message anew. If not, the outlet hears QueueHasRoom and QueueChanged when it has.
func (b *Broker) MayMove(tx *store.Tx, bytes int) bool {
	return tx.Admit(store.Write{Bytes: int64(bytes), Move: true}, &b.diskRoom)
}

// MayAdd is MayMove for a copy that replaces nothing.
func (b *Broker) MayAdd(tx *store.Tx, bytes int) bool {
	return tx.Admit(store.Write{Bytes: int64(bytes)}, &b.diskRoom)
}

// diskHasRoom wakes all that the store has refused.
func (b *Broker) diskHasRoom(tx *store.Tx) {
	if b.stopped {
		return
	}
	b.lateWills.retry(tx)
	b.deadLetters.retry()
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
	case r.Copies > 0 && b.neverFits(w):
		return Rejected
	case r.Source != FromClient && !tx.Admit(w, &b.diskRoom):
		return MustWait
	case r.Source == FromClient && !r.vhost.admitNew(tx, w):
		return MustWait
	}
	return Placed
}

func (b *Broker) neverFits(w store.Write) bool {
	return w.Bytes+2*w.BodyBytes > b.store.MaxWriteBytes()
}

// admitNew reports whether the disk has room for what a client adds, and remembers that as the reason for its wait.
func (v *vhost) admitNew(tx *store.Tx, w store.Write) bool {
	v.disk.refused = !tx.Admit(w, &v.broker.diskRoom)
	return !v.disk.refused
}
