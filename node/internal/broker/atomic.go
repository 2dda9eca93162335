package broker

import (
	"context"
	"errors"
	"fmt"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/store"
)

// Atomic applies a batch as Commit applies a transaction, with no need for a transactional
// channel: as one record, whole or not at all. Publish then returns once that is on disk.
type Atomic struct {
	Settlements []SettlementOn
	// Key, if set, makes a repeat of the batch do nothing. Content tells a repeat from another batch with that key.
	Key, Content string
	// Along, if set, runs once the batch is known to fit, and what it writes joins the record. Its error calls the batch off.
	Along func(tx *store.Tx) error
}

// SettlementOn is a settlement for any channel of the same client.
type SettlementOn struct {
	Settlement
	Channel *Channel
}

// Tally says what became of an atomic batch's messages.
type Tally struct{ Stored, Resent, Unrouted int }

// TallyOf counts the results of a batch that was taken whole.
func TallyOf(batch []Publication) (tally Tally) {
	for i := range batch {
		switch result := batch[i].Result; {
		case result.Resent:
			tally.Resent++
		case result.Outcome == Placed:
			tally.Stored++
		default:
			tally.Unrouted++
		}
	}
	return tally
}

// ErrKeyReused is the answer to an atomic batch that has the key of a different one.
var ErrKeyReused = errors.New("the key was used before, for other messages")

// InvalidMessage is the refusal of one of an atomic batch's messages, for what it is and not for lack of room.
type InvalidMessage struct {
	Index int
	Cause error
}

func (e *InvalidMessage) Error() string { return fmt.Sprintf("message %d: %v", e.Index+1, e.Cause) }
func (e *InvalidMessage) Unwrap() error { return e.Cause }

func (ch *Channel) publishAtomically(ctx context.Context, batch []Publication, options *Atomic) (taken int, err error) {
	attempt := func(tx *store.Tx) (done bool, err error) { return ch.tryAtomic(tx, batch, options) }
	if len(batch) == 0 { // acks need no room
		ch.client.broker.store.Update(func(tx *store.Tx) { _, err = attempt(tx) })
	} else if _, err = ch.client.vhost.Quota.AwaitTurn(ctx, len(batch), true); err == nil {
		err = ch.client.withRoom(ctx, func() bool { return len(options.Settlements) > 0 }, attempt)
	}
	if err != nil {
		return 0, err
	}
	return len(batch), ch.client.Sync(ctx)
}

func (ch *Channel) tryAtomic(tx *store.Tx, batch []Publication, options *Atomic) (done bool, err error) {
	if ch.closed {
		return true, errClosed
	}
	var marks []records.Digest
	if options.Key != "" {
		marks = []records.Digest{records.DigestOf(ch.client.vhost.Name, "unit", options.Key), records.DigestOf(ch.client.vhost.Name, "unit", options.Key, options.Content)}
		if ch.client.vhost.IDs.Has(tx, marks[1]) {
			for i := range batch {
				batch[i].Result = Result{Outcome: Placed, Resent: true}
			}
			return true, nil
		}
		if ch.client.vhost.IDs.Has(tx, marks[0]) {
			return true, ErrKeyReused
		}
	}
	for i := range batch {
		if err := ch.routeLocked(tx, ch.client.broker.Vhosts.SharedPlan(), &batch[i]); err != nil {
			return true, &InvalidMessage{i, err}
		}
	}
	t := &transaction{publications: batch}
	ch.transaction = t
	defer func() { ch.transaction = nil }()
	giveBack, err := t.gather(options.Settlements)
	if err == nil {
		done, err = ch.judgeTransaction(tx)
	}
	if done && err == nil && options.Along != nil {
		err = options.Along(tx)
	}
	if !done || err != nil {
		giveBack()
		return done, err
	}
	if kept, lasting := ch.applyTransaction(tx); kept {
		for _, mark := range marks {
			ch.client.vhost.IDs.Add(tx, mark, !lasting)
		}
	}
	return true, nil
}

// gather takes deliveries out of their channels' lists of unacknowledged ones.
func (t *transaction) gather(settlements []SettlementOn) (giveBack func(), err error) {
	taken := map[*Channel][]unacked{}
	giveBack = func() {
		for channel, held := range taken {
			channel.unacked.restore(held)
		}
	}
	covered := map[*Channel]uint64{}
	for _, each := range settlements {
		if from, through, known := each.Channel.unacked.covered(each.Tag, each.Multiple, each.Channel.lastTag); known {
			each.Channel.unacked.take(from, through, nil, func(held unacked) {
				taken[each.Channel] = append(taken[each.Channel], held)
				t.held, t.verdicts = append(t.held, held), append(t.verdicts, each.Verdict)
			})
		} else if each.Tag > covered[each.Channel] {
			return giveBack, errs.Newf(errs.PreconditionFailed, "unknown delivery tag %d", each.Tag)
		}
		if each.Multiple {
			covered[each.Channel] = max(covered[each.Channel], each.Tag)
		}
	}
	return giveBack, nil
}
