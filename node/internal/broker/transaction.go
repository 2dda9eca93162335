package broker

import (
	"bytes"
	"context"

	"github.com/ferrymq/ferry/node/internal/dedupe"
	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/store"
)

// A transaction waits in memory, so its size is bounded: the bytes for all of a client's together.
const (
	maxTransactionMessages = 100_000
	maxTransactionBytes    = 256 << 20
)

// entryBytes is more than a queue's entry for a message takes in a record.
const entryBytes = 64

// transaction is what a session has done since its last commit. Nobody else can see any of it.
type transaction struct {
	publications []Publication
	bytes        int
	held         []unacked
	verdicts     []queue.Verdict // one for each of held
}

var errNotTransactional = errs.Newf(errs.PreconditionFailed, "channel is not transactional")

// EnableTransactions makes every later publish and settlement wait for Commit.
func (s *Channel) EnableTransactions() (err error) {
	s.client.broker.store.Update(func(*store.Tx) {
		if s.confirming {
			err = errs.Newf(errs.PreconditionFailed, "cannot switch from confirm to tx mode")
		} else if s.transaction == nil {
			s.transaction = &transaction{}
		}
	})
	return err
}

func (s *Channel) stage(tx *store.Tx, batch []Publication) error {
	if s.closed {
		return errClosed
	}
	t, staged := s.transaction, 0
	for _, session := range s.client.channels {
		if session.transaction != nil {
			staged += session.transaction.bytes
		}
	}
	for _, each := range batch {
		if _, err := s.route(tx, each.Message, FromClient, tx.Now()); err != nil {
			return err
		}
		size := len(each.Exchange) + len(each.Key) + len(each.Properties) + len(each.Body)
		if staged += size; len(t.publications) == maxTransactionMessages || staged > maxTransactionBytes {
			return errs.Newf(errs.PreconditionFailed, "a transaction holds at most %d messages, and a connection's transactions %d bytes; commit sooner", maxTransactionMessages, maxTransactionBytes)
		}
		if err := s.client.reserve(size); err != nil {
			return err
		}
		t.bytes += size
		each.Properties, each.Body = bytes.Clone(each.Properties), bytes.Clone(each.Body)
		t.publications = append(t.publications, each)
	}
	return nil
}

// Commit applies the transaction as one record, and returns once that is on
// disk. It waits while a backlog blocks any of its messages. After an error,
// nothing of it has happened, unless the error is that the broker is unavailable.
func (s *Channel) Commit(ctx context.Context) error {
	b, synced := s.client.broker, make(chan struct{})
	attempt := func(tx *store.Tx) (done bool, err error) {
		switch {
		case s.closed:
			return true, errClosed
		case s.transaction == nil:
			return true, errNotTransactional
		}
		if done, err = s.judgeTransaction(tx); done && err == nil {
			s.applyTransaction(tx)
			tx.AfterSync(func(*store.Tx) { close(synced) })
		}
		return done, err
	}
	var done bool
	var err error
	// Acks need no room. They are how a full disk is emptied.
	b.store.Update(func(tx *store.Tx) {
		if t := s.transaction; t == nil || len(t.publications) == 0 {
			done, err = attempt(tx)
		}
	})
	if !done && err == nil {
		err = s.withRoomUnless(ctx, func() bool { return s.transaction != nil && s.transaction.replacesAsMuch() }, attempt)
	}
	if err != nil {
		return err
	}
	return b.wait(ctx, synced)
}

func (s *Channel) applyTransaction(tx *store.Tx) {
	t := s.transaction
	for i := range t.publications {
		_, _ = s.accept(tx, &t.publications[i], FromCommit, tx.Now()) // each was judged in this same record
	}
	for i, held := range t.held {
		held.Settle(tx, t.verdicts[i])
	}
	s.client.release(t.bytes)
	s.transaction = &transaction{}
	s.touchQueues()
}

var errCommitTooLarge = errs.Newf(errs.PreconditionFailed,
	"the transaction's messages and their copies for other sites come to over %d bytes, so nothing was committed; commit sooner", message.MaxRecordBytes)

// recordBytes is at most what placing a judged message adds to the record.
func (r *Plan) recordBytes() int64 {
	m := &r.Message
	size := len(m.Exchange) + len(m.Key) + len(m.Path) + len(m.Journey) + len(m.Properties) + len(m.Body) + entryBytes
	return int64(size)*int64(max(r.Copies, 1)) + int64(len(r.Queues))*entryBytes
}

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
func (s *Channel) judgeTransaction(tx *store.Tx) (fits bool, err error) {
	b := s.client.broker
	promisedTo, newProducers := map[*Queue]struct{}{}, map[string]struct{}{}
	defer func() {
		for queue := range promisedTo {
			queue.ClearPromises()
		}
	}()
	var total int64
	write := store.Write{Move: s.transaction.replacesAsMuch()}
	for _, each := range s.transaction.publications {
		r, err := s.route(tx, each.Message, FromClient, tx.Now())
		if err != nil {
			return false, err
		}
		_, settled, err := s.screen(tx, r)
		if err != nil {
			return false, err
		}
		if settled {
			continue
		}
		if r.Producer != "" {
			if _, known := s.client.vhost.producers.Highest(tx, r.producerKey()); !known {
				newProducers[r.Producer] = struct{}{}
			}
		}
		r.replaces = write.Move
		switch outcome, _ := b.judge(tx, r); outcome {
		case MustWait:
			return false, nil
		case Rejected:
			return false, errs.Newf(errs.PreconditionFailed, "a queue or a backlog has no room for the message with key '%s', so nothing was committed", each.Key)
		}
		total += r.recordBytes()
		write.Bytes, write.BodyBytes = write.Bytes+r.write().Bytes, max(write.BodyBytes, r.write().BodyBytes)
		for _, queue := range r.Queues {
			promisedTo[queue] = struct{}{}
			queue.Promise(len(each.Body))
		}
	}
	switch {
	case total > message.MaxRecordBytes:
		return false, errCommitTooLarge
	case len(newProducers) > 0 && !s.client.vhost.producers.HaveRoom(tx, len(newProducers)):
		return false, dedupe.ErrTooManyProducers
	case b.quota.NeverFits(write):
		return false, errs.Newf(errs.PreconditionFailed, "the transaction's %d bytes are too many for this node's disk, so nothing was committed; commit sooner", write.Bytes)
	}
	return write.Bytes == 0 || s.client.vhost.quota.AdmitNew(tx, write), nil
}

// Rollback forgets the transaction. The deliveries that it settled are unacknowledged again.
func (s *Channel) Rollback() (err error) {
	s.client.broker.store.Update(func(*store.Tx) {
		if s.transaction == nil {
			err = errNotTransactional
		}
		s.rollback()
	})
	return err
}

func (s *Channel) rollback() {
	if t := s.transaction; t != nil {
		if len(t.held) > 0 {
			s.unacked.restore(t.held)
		}
		s.client.release(t.bytes)
		s.transaction = &transaction{}
	}
}
