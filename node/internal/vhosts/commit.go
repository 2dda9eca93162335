package vhosts

import (
	"cmp"

	"github.com/ferrymq/ferry/node/internal/dedupe"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/store"
)

// Stored writes the message into the transaction, once however often it is called.
func (r *Plan) Stored(tx *store.Tx) store.Body {
	if !r.written {
		set := r.Host.set
		set.header = r.Message.AppendHeader(set.header[:0])
		r.stored, r.written = tx.Write(set.header, r.Message.Body), true
	}
	return r.stored
}

// Judge says what Commit would do, and whether the message would go on to other sites.
func (set *Set) Judge(tx *store.Tx, r *Plan) (outcome Outcome, onward bool) {
	if r.Host.lacksDisk(tx, r) {
		return MustWait, false
	}
	// One copy must fit even if the message is refused, since a queue may dead-letter it.
	if verdict := set.judgeRoom(tx, r); verdict != Placed {
		return verdict, false
	}
	retained := r.Revision.Number != 0
	if retained && r.Source == FromClient && !r.Host.Retained(tx).Fits(&r.Message) {
		return Rejected, false
	}
	// The forwarder's plan may add queues, or remove those that another site feeds. The message is routed if it had one at either time.
	reached := len(r.Queues) > 0 || retained
	if set.forwarder != nil {
		if outcome = set.forwarder.Plan(tx, r); outcome == MustWait || outcome == Rejected {
			return outcome, false
		}
	}
	if onward = outcome == Placed; onward {
		// The disk is judged again, because only now is the number of copies known.
		if verdict := set.judgeRoom(tx, r); verdict != Placed {
			return verdict, false
		}
	}
	for _, queue := range r.Queues {
		if verdict := queue.admit(r); verdict != Placed {
			return verdict, false
		}
	}
	if reached || r.Resent || len(r.Queues) > 0 {
		outcome = Placed
	}
	return outcome, onward
}

// Commit puts a routed message into its queues, and forwards it where rules say so.
// It is all or nothing, so a publisher that is refused can send the message again without doubling it.
func (set *Set) Commit(tx *store.Tx, r *Plan) Outcome {
	outcome, onward := set.Judge(tx, r)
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
		r.Host.spendDisk(r)
	}
	if onward {
		r.MustSync = r.MustSync || r.asksForSync()
		r.Lasting = true
		set.forwarder.Send(tx, r)
	}
	// The journal also sees a message that is about to be dropped. If it keeps one, the confirm covers that copy.
	dropped := outcome == Unrouted && !r.Mandatory && r.Source != FromSite
	if set.journal != nil && (outcome == Placed || dropped) && set.journal(tx, r) && dropped {
		r.MustSync = r.Message.Persistent && r.asksForSync()
	}
	return outcome
}

// asksForSync reports whether the message's durability, or else the node's, has a confirm wait for the disk.
func (r *Plan) asksForSync() bool {
	return cmp.Or(r.Durability, r.Host.set.durability) == message.Sync
}

// Write is about what placing the message would add to the disk. Before the forwarder's plan, that is one copy.
func (r *Plan) Write() store.Write {
	size, copies := int64(r.Message.Size()), r.Copies
	if len(r.Queues) == 0 && r.Revision.Number == 0 {
		copies-- // only its lanes keep it
	}
	// Links take new messages only while there is room for them, so what arrives here has been let in already.
	return store.Write{Bytes: size*int64(max(copies, 1)) + int64(len(r.Queues))*entryBytes, BodyBytes: size, Move: r.Source != FromClient || r.Replaces}
}

// judgeRoom says whether the disk can take the message: Placed if it can now, and Rejected if it never could take all its copies.
func (set *Set) judgeRoom(tx *store.Tx, r *Plan) Outcome {
	switch w := r.Write(); {
	case r.Source == FromCommit: // its transaction was judged as a whole
	case r.Copies > 0 && set.Quota.NeverFits(w):
		return Rejected
	case r.Source != FromClient && !set.Quota.MayWrite(tx, w):
		return MustWait
	case r.Source == FromClient && !r.Host.Quota.AdmitNew(tx, w):
		return MustWait
	}
	return Placed
}

// lacksDisk reports whether a message must wait for the limit on the disk.
func (v *Vhost) lacksDisk(tx *store.Tx, r *Plan) bool {
	if v.Quota.HasAllowance() || r.Source.Forced() || r.Replaces || r.freesRetained(tx) {
		return false
	}
	return v.Quota.OutOfDisk(tx) && (r.Source == FromClient || v.Quota.HoldsArrivals())
}

// freesRetained reports whether a message clears a value that is there. Any other clearing only fills queues.
func (r *Plan) freesRetained(tx *store.Tx) bool {
	if r.Revision.Number == 0 || len(r.Message.Body) > 0 {
		return false
	}
	old := r.retainedSlot(tx)
	return r.Source == FromSite || old != nil && !old.Cleared
}

func (v *Vhost) spendDisk(r *Plan) {
	v.Quota.SpendDisk(int64(len(r.Message.Body) + len(r.Message.Properties) + len(r.Message.Key) + entryBytes*len(r.Queues)))
}

// entryBytes is more than a queue's entry for a message takes in a record.
const entryBytes = 64

// RecordBytes is at most what placing a judged message adds to the record.
func (r *Plan) RecordBytes() int64 {
	return int64(r.Message.Size()+entryBytes)*int64(max(r.Copies, 1)) + int64(len(r.Queues))*entryBytes
}

// deposit puts a message into its queues and nowhere else, whatever their limits. It is for one that has been committed before.
func (r *Plan) deposit(tx *store.Tx) {
	for _, queue := range r.Queues {
		queue.enqueue(tx, r)
	}
	if len(r.Queues) > 0 {
		r.Host.spendDisk(r)
	}
}

// Publish is Commit for a client's message. It also drops a resend, applies the rule for a message that nothing wants, and counts it.
func (set *Set) Publish(tx *store.Tx, r *Plan, refusals *dedupe.Refusals) (Outcome, error) {
	outcome, settled, err := r.Screen(tx, refusals)
	if err != nil {
		return outcome, err
	}
	if !settled {
		if outcome = set.Commit(tx, r); r.Refusal != nil {
			return outcome, r.Refusal
		}
		if outcome == Placed || outcome == Unrouted && !r.Mandatory && r.keepUnrouted(tx) {
			set.remember(tx, r)
		}
	}
	set.Inventory.totals.countPublish(outcome)
	return outcome, nil
}
