package broker

import (
	"cmp"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/store"
)

// Stored writes the message into the transaction, once however often it is called.
func (r *Plan) Stored(tx *store.Tx) store.Body {
	if !r.written {
		b := r.vhost.broker
		b.header = r.Message.AppendHeader(b.header[:0])
		r.stored, r.written = tx.Write(b.header, r.Message.Body), true
	}
	return r.stored
}

// judge says what Commit would do, and whether the message would go on to other sites.
func (b *Broker) judge(tx *store.Tx, r *Plan) (outcome Outcome, onward bool) {
	if r.vhost.lacksDisk(tx, r) {
		return MustWait, false
	}
	// One copy must fit even if the message is refused, since a queue may dead-letter it.
	if verdict := b.judgeRoom(tx, r); verdict != Placed {
		return verdict, false
	}
	retained := r.Revision.Number != 0
	if retained && r.Source == FromClient && !r.vhost.retained(tx).Fits(&r.Message) {
		return Rejected, false
	}
	// The forwarder's plan may add queues, or remove those that another site feeds. The message is routed if it had one at either time.
	reached := len(r.Queues) > 0 || retained
	if b.forwarder != nil {
		if outcome = b.forwarder.Plan(tx, r); outcome == MustWait || outcome == Rejected {
			return outcome, false
		}
	}
	if onward = outcome == Placed; onward {
		// The disk is judged again, because only now is the number of copies known.
		if verdict := b.judgeRoom(tx, r); verdict != Placed {
			return verdict, false
		}
	}
	for _, queue := range r.Queues {
		if verdict := queue.admit(r); verdict != Placed {
			return verdict, false
		}
	}
	if reached || r.resent || len(r.Queues) > 0 {
		outcome = Placed
	}
	return outcome, onward
}

// Commit puts a routed message into its queues, and forwards it where rules say so.
// It is all or nothing, so a publisher that is refused can send the message again without doubling it.
func (b *Broker) Commit(tx *store.Tx, r *Plan) Outcome {
	outcome, onward := b.judge(tx, r)
	if outcome == Placed && r.Revision.Number != 0 {
		r.retain(tx)
	}
	for _, queue := range r.Queues {
		if outcome == Placed {
			queue.enqueue(tx, r)
		} else if outcome == Rejected && queue.admit(r) == Rejected {
			queue.CountRefusal()
			queue.turnAway(tx, r)
		}
	}
	if outcome == Placed {
		r.vhost.spendDisk(r)
	}
	if onward {
		r.mustSync = r.mustSync || r.asksForSync()
		r.lasting = true
		b.forwarder.Send(tx, r)
	}
	// The journal also sees a message that is about to be dropped. If it keeps one, the confirm covers that copy.
	dropped := outcome == Unrouted && !r.mandatory && r.Source != FromSite
	if b.journal != nil && (outcome == Placed || dropped) && b.journal(tx, r) && dropped {
		r.mustSync = r.Message.Persistent && r.asksForSync()
	}
	return outcome
}

// asksForSync reports whether the message's durability, or else the node's, has a confirm wait for the disk.
func (r *Plan) asksForSync() bool {
	return cmp.Or(r.Durability, r.vhost.broker.durability) == message.Sync
}

// write is about what placing the message would add to the disk. Before the forwarder's plan, that is one copy.
func (r *Plan) write() store.Write {
	size, copies := int64(r.Message.Size()), r.Copies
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
