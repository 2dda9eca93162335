package broker

import (
	"bytes"
	"context"

	"github.com/ferrymq/ferry/node/internal/dedupe"
	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
)

// A transaction waits in memory, so its size is bounded: the bytes for all of a client's together.
const (
	maxTransactionMessages = 100_000
	maxTransactionBytes    = 256 << 20
)

// transaction is what a channel has done since its last commit. Nobody else can see any of it.
type transaction struct {
	publications []Publication
	bytes        int
	held         []unacked
	verdicts     []queue.Verdict // one for each of held
}

var errNotTransactional = errs.Newf(errs.PreconditionFailed, "channel is not transactional")

// EnableTransactions makes every later publish and settlement wait for Commit.
func (ch *Channel) EnableTransactions() (err error) {
	ch.client.broker.store.Update(func(*store.Tx) {
		if ch.confirming {
			err = errs.Newf(errs.PreconditionFailed, "cannot switch from confirm to tx mode")
		} else if ch.transaction == nil {
			ch.transaction = &transaction{}
		}
	})
	return err
}

// stage adds messages to the transaction, and says how many: after an error, those before the one that caused it.
func (ch *Channel) stage(tx *store.Tx, batch []Publication, plans []*vhosts.Plan) (taken int, err error) {
	t, staged := ch.transaction, 0
	for _, channel := range ch.client.channels {
		if channel.transaction != nil {
			staged += channel.transaction.bytes
		}
	}
	for i, r := range plans {
		each := batch[i]
		if err := ch.routeLocked(tx, r, &each); err != nil {
			return i, err
		}
		size := len(each.Exchange) + len(each.Key) + len(each.Properties) + len(each.Body)
		if staged += size; len(t.publications) == maxTransactionMessages || staged > maxTransactionBytes {
			return i, errs.Newf(errs.PreconditionFailed, "a transaction holds at most %d messages, and a connection's transactions %d bytes; commit sooner", maxTransactionMessages, maxTransactionBytes)
		}
		if err := ch.client.reserve(size); err != nil {
			return i, err
		}
		t.bytes += size
		each.Properties, each.Body = bytes.Clone(each.Properties), bytes.Clone(each.Body)
		t.publications = append(t.publications, each)
	}
	return len(plans), nil
}

// Commit applies the transaction as one record, and returns once that is on
// disk. It waits while a backlog blocks any of its messages. After an error,
// nothing of it has happened, unless the error is that the broker is unavailable.
func (ch *Channel) Commit(ctx context.Context) error {
	b, synced := ch.client.broker, make(chan struct{})
	attempt := func(tx *store.Tx) (done bool, err error) {
		switch {
		case ch.closed:
			return true, errClosed
		case ch.transaction == nil:
			return true, errNotTransactional
		}
		if done, err = ch.judgeTransaction(tx); done && err == nil {
			ch.applyTransaction(tx)
			tx.AfterSync(func(*store.Tx) { close(synced) })
		}
		return done, err
	}
	var done bool
	var err error
	// Acks need no room. They are how a full disk is emptied.
	b.store.Update(func(tx *store.Tx) {
		if t := ch.transaction; t == nil || len(t.publications) == 0 {
			done, err = attempt(tx)
		}
	})
	if !done && err == nil {
		err = ch.client.withRoom(ctx, func() bool { return ch.transaction != nil && ch.transaction.replacesAsMuch() }, attempt)
	}
	if err != nil {
		return err
	}
	return b.wait(ctx, synced)
}

// applyTransaction reports whether any message was stored or parked, and whether any will outlast a restart.
func (ch *Channel) applyTransaction(tx *store.Tx) (kept, lasting bool) {
	t := ch.transaction
	r := ch.client.broker.Vhosts.SharedPlan()
	for i := range t.publications {
		p := &t.publications[i]
		ch.accept(tx, r, p, vhosts.FromCommit) // it was judged in this same record
		kept, lasting = kept || r.Parked || p.Outcome == Placed && !p.Resent, lasting || r.Lasting
	}
	for i, held := range t.held {
		held.Settle(tx, t.verdicts[i])
	}
	ch.client.release(t.bytes)
	ch.transaction = &transaction{}
	ch.resume(tx)
	return kept, lasting
}

var errCommitTooLarge = errs.Newf(errs.PreconditionFailed,
	"the transaction's messages and their copies for other sites come to over %d bytes, so nothing was committed; commit sooner", message.MaxRecordBytes)

// replacesAsMuch reports whether the transaction acknowledges at least the bytes that it
// publishes. Such a worker is draining the disk, so it must not wait for that to drain.
func (t *transaction) replacesAsMuch() bool {
	acked, freedBytes := false, 0
	for i, held := range t.held {
		if bytes, removes := held.Frees(); t.verdicts[i] == queue.Ack && removes {
			acked, freedBytes = true, freedBytes+bytes
		}
	}
	for _, each := range t.publications {
		freedBytes -= len(each.Body)
	}
	return acked && freedBytes >= 0
}

// judgeTransaction reports whether every message can be placed, and changes nothing.
func (ch *Channel) judgeTransaction(tx *store.Tx) (fits bool, err error) {
	b := ch.client.broker
	promisedTo, newProducers := map[*vhosts.Queue]struct{}{}, map[string]struct{}{}
	defer func() {
		for queue := range promisedTo {
			queue.Limit.ClearPromises()
		}
	}()
	var total int64
	write := store.Write{Move: ch.transaction.replacesAsMuch()}
	r := b.Vhosts.SharedPlan()
	for i := range ch.transaction.publications {
		each := &ch.transaction.publications[i]
		if err := ch.routeLocked(tx, r, each); err != nil {
			return false, err
		}
		_, settled, err := r.Screen(tx, &ch.refusals)
		if err != nil {
			return false, err
		}
		if settled {
			continue
		}
		if r.Producer != "" {
			if _, known := ch.client.vhost.Producers.Highest(tx, r.ProducerKey()); !known {
				newProducers[r.Producer] = struct{}{}
			}
		}
		r.Replaces = write.Move
		switch outcome, _ := b.Vhosts.Judge(tx, r); outcome {
		case MustWait:
			return false, nil
		case Rejected:
			if r.Refusal != nil {
				return false, r.Refusal
			}
			return false, errs.Newf(errs.PreconditionFailed, "a queue or a backlog has no room for the message with key '%s', so nothing was committed", each.Key)
		}
		total += r.RecordBytes()
		write.Bytes, write.BodyBytes = write.Bytes+r.Write().Bytes, max(write.BodyBytes, r.Write().BodyBytes)
		for _, queue := range r.Queues {
			promisedTo[queue] = struct{}{}
			queue.Limit.Promise(len(each.Body))
		}
	}
	switch {
	case total > message.MaxRecordBytes:
		return false, errCommitTooLarge
	case len(newProducers) > 0 && !ch.client.vhost.Producers.HaveRoom(tx, len(newProducers)):
		return false, dedupe.ErrTooManyProducers
	case b.Vhosts.Quota.NeverFits(write):
		return false, errs.Newf(errs.PreconditionFailed, "the transaction's %d bytes are too many for this node's disk, so nothing was committed; commit sooner", write.Bytes)
	}
	return write.Bytes == 0 || ch.client.vhost.Quota.AdmitNew(tx, write), nil
}

// Rollback forgets the transaction. The deliveries that it settled are unacknowledged again.
func (ch *Channel) Rollback() (err error) {
	ch.client.broker.store.Update(func(*store.Tx) {
		if ch.transaction == nil {
			err = errNotTransactional
		}
		ch.rollback()
	})
	return err
}

func (ch *Channel) rollback() {
	if t := ch.transaction; t != nil {
		if len(t.held) > 0 {
			ch.unacked.restore(t.held)
		}
		ch.client.release(t.bytes)
		ch.transaction = &transaction{}
	}
}
