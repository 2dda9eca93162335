package broker

import (
	"bytes"
	"context"

	"github.com/ferrymq/ferry/store"
)

// A transaction waits in memory, so its size is bounded.
const (
	maxTransactionMessages = 100_000
	maxTransactionBytes    = 256 << 20
)

// transaction is what a session has done since its last commit. Nobody else can see any of it.
type transaction struct {
	publications []Publication
	bytes        int
	held         []unacked
	verdicts     []Verdict // one for each of held
}

var errNotTransactional = errorf(PreconditionFailed, "channel is not transactional")

// EnableTransactions makes every later publish and settlement wait for Commit.
func (s *Session) EnableTransactions() (err error) {
	s.client.broker.store.Update(func(*store.Tx) {
		if s.confirming {
			err = errorf(PreconditionFailed, "cannot switch from confirm to tx mode")
		} else if s.transaction == nil {
			s.transaction = &transaction{}
		}
	})
	return err
}

func (s *Session) stage(tx *store.Tx, batch []Publication) error {
	t := s.transaction
	for _, each := range batch {
		if _, err := s.route(tx, each.Message, FromClient, tx.Now()); err != nil {
			return err
		}
		t.bytes += len(each.Properties) + len(each.Body)
		if len(t.publications) == maxTransactionMessages || t.bytes > maxTransactionBytes {
			return errorf(PreconditionFailed, "a transaction holds at most %d messages and %d bytes; commit sooner", maxTransactionMessages, maxTransactionBytes)
		}
		each.Properties, each.Body = bytes.Clone(each.Properties), bytes.Clone(each.Body)
		t.publications = append(t.publications, each)
	}
	return nil
}

// Commit applies the transaction as one record, and returns once that is on
// disk. It waits while a backlog blocks any of its messages. After an error,
// nothing of it has happened, unless the error is that the broker is unavailable.
func (s *Session) Commit(ctx context.Context) error {
	b, synced := s.client.broker, make(chan struct{})
	err := s.withRoom(ctx, func(tx *store.Tx) (done bool, err error) {
		t := s.transaction
		if t == nil {
			return true, errNotTransactional
		}
		defer b.Finish(tx)
		if done, err = s.judgeTransaction(tx); !done || err != nil {
			return done, err
		}
		for i := range t.publications {
			_, _ = s.accept(tx, &t.publications[i], FromCommit, tx.Now()) // each was judged above, in this same record
		}
		for i, held := range t.held {
			held.conclude(tx, t.verdicts[i])
		}
		s.finishDoomed(tx, t.held)
		s.transaction = &transaction{}
		s.touchQueues()
		tx.AfterSync(func(*store.Tx) { close(synced) })
		return true, nil
	})
	if err != nil {
		return err
	}
	return b.wait(ctx, synced)
}

// finishDoomed kills what the transaction rejected now, and not in steps, so that it shares the record.
func (s *Session) finishDoomed(tx *store.Tx, settled []unacked) {
	for _, held := range settled {
		for queue := held.queue; !queue.deleted && len(queue.doomed) > 0; {
			s.client.broker.deadLetterBytes = 0
			queue.killDoomed(tx, tx.Now())
			s.client.broker.routeDeadLetters(tx)
		}
	}
}

// judgeTransaction reports whether every message can be placed, and changes nothing.
func (s *Session) judgeTransaction(tx *store.Tx) (fits bool, err error) {
	b := s.client.broker
	promisedTo, newProducers := map[*Queue]struct{}{}, map[string]struct{}{}
	defer func() {
		for queue := range promisedTo {
			queue.promised.messages, queue.promised.bytes = 0, 0
		}
	}()
	for _, each := range s.transaction.publications {
		r, err := s.route(tx, each.Message, FromClient, tx.Now())
		if err != nil {
			return false, err
		}
		outcome, settled, err := s.screen(tx, r)
		if err != nil {
			return false, err
		}
		if _, known := s.highestSequence(tx, r.producer); r.producer != "" && !known {
			if newProducers[r.producer] = struct{}{}; b.resends.producers+len(newProducers) > maxProducers {
				outcome, settled = Rejected, true
			}
		}
		if !settled {
			outcome, _ = b.judge(tx, r)
		}
		switch {
		case outcome == MustWait:
			return false, nil
		case outcome == Rejected:
			return false, errorf(PreconditionFailed, "a queue or a backlog has no room for the message with key '%s', so nothing was committed", each.Key)
		case settled:
			continue
		}
		for _, queue := range r.Queues {
			promisedTo[queue] = struct{}{}
			queue.promised.messages++
			queue.promised.bytes += int64(len(each.Body))
		}
	}
	return true, nil
}

// Rollback forgets the transaction. The deliveries that it settled are unacknowledged again.
func (s *Session) Rollback() (err error) {
	s.client.broker.store.Update(func(*store.Tx) {
		if s.transaction == nil {
			err = errNotTransactional
		}
		s.rollback()
	})
	return err
}

func (s *Session) rollback() {
	if t := s.transaction; t != nil {
		if len(t.held) > 0 {
			s.unacked.restore(t.held)
		}
		s.transaction = &transaction{}
	}
}
