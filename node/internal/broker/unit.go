package broker

import (
	"context"
	"errors"
	"fmt"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/store"
)

// Unit is a transaction that a front end has gathered itself, and that needs no transactional session.
type Unit struct {
	Publications []Publication // Mandatory ones are as in Offer
	Settlements  []SettlementOn

	// Key, if set, makes a repeat of the unit do nothing. Content tells a repeat from another unit with that key.
	Key, Content string
}

// SettlementOn is a settlement for any session of the same client.
type SettlementOn struct {
	Settlement
	Channel *Channel
}

// Tally says what became of a unit's messages.
type Tally struct{ Stored, Resent, Unrouted int }

// ErrKeyReused is the answer to a unit that has the key of a different one.
var ErrKeyReused = errors.New("the key was used before, for other messages")

// InvalidMessage is the refusal of one of a unit's messages, for what it is and not for lack of room.
type InvalidMessage struct {
	Index int
	Cause error
}

func (e *InvalidMessage) Error() string { return fmt.Sprintf("message %d: %v", e.Index+1, e.Cause) }
func (e *InvalidMessage) Unwrap() error { return e.Cause }

// Transact applies a unit as Commit applies a transaction: as one record, whole or not at all, and it returns once that is on disk.
func (s *Channel) Transact(ctx context.Context, unit Unit) (tally Tally, err error) {
	b := s.client.broker
	attempt := func(tx *store.Tx) (done bool, err error) {
		return s.tryUnit(tx, &unit, &tally)
	}
	if len(unit.Publications) > 0 {
		if _, err = s.client.vhost.quota.AwaitTurn(ctx, len(unit.Publications), true); err == nil {
			err = s.withRoomUnless(ctx, func() bool { return len(unit.Settlements) > 0 }, attempt)
		}
	} else { // acks need no room
		b.store.Update(func(tx *store.Tx) { _, err = attempt(tx) })
	}
	if err != nil {
		return Tally{}, err
	}
	return tally, s.client.Sync(ctx)
}

func (s *Channel) tryUnit(tx *store.Tx, unit *Unit, tally *Tally) (done bool, err error) {
	if s.closed {
		return true, errClosed
	}
	var marks []records.Digest
	if unit.Key != "" {
		marks = []records.Digest{records.DigestOf(s.client.vhost.name, "unit", unit.Key), records.DigestOf(s.client.vhost.name, "unit", unit.Key, unit.Content)}
		if s.client.vhost.ids.Has(tx, marks[1]) {
			tally.Resent = len(unit.Publications)
			return true, nil
		}
		if s.client.vhost.ids.Has(tx, marks[0]) {
			return true, ErrKeyReused
		}
	}
	t := &transaction{publications: make([]Publication, len(unit.Publications))}
	for i, each := range unit.Publications {
		if err = s.checkQueue(&each); err == nil {
			_, err = s.route(tx, each.Message, FromClient, tx.Now())
		}
		if err != nil {
			return true, &InvalidMessage{i, err}
		}
		t.publications[i].Message = each.Message
	}
	s.transaction = t
	defer func() { s.transaction = nil }()
	giveBack, err := t.gather(unit.Settlements)
	if err == nil {
		done, err = s.judgeTransaction(tx)
	}
	if !done || err != nil {
		giveBack()
		return done, err
	}
	kept, lasting := s.placeAll(tx, t.publications, tally)
	t.publications = nil
	s.applyTransaction(tx)
	if kept {
		for _, mark := range marks {
			s.client.vhost.ids.Add(tx, mark, !lasting)
		}
	}
	return true, nil
}

// gather takes deliveries out of their sessions' ledgers.
func (t *transaction) gather(settlements []SettlementOn) (giveBack func(), err error) {
	taken := map[*Channel][]unacked{}
	giveBack = func() {
		for session, held := range taken {
			session.unacked.restore(held)
		}
	}
	covered := map[*Channel]uint64{}
	for _, each := range settlements {
		known := each.Channel.unacked.take(each.Tag, each.Multiple, func(held unacked) {
			taken[each.Channel] = append(taken[each.Channel], held)
			t.held, t.verdicts = append(t.held, held), append(t.verdicts, each.Verdict)
		})
		if !known && each.Tag > covered[each.Channel] {
			return giveBack, errs.Newf(errs.PreconditionFailed, "unknown delivery tag %d", each.Tag)
		}
		if each.Multiple {
			covered[each.Channel] = max(covered[each.Channel], each.Tag)
		}
	}
	return giveBack, nil
}

// placeAll reports whether any message was stored or parked, and whether any will outlast a restart.
func (s *Channel) placeAll(tx *store.Tx, judged []Publication, tally *Tally) (kept, lasting bool) {
	r := &s.client.broker.plan
	for i := range judged {
		switch outcome, _ := s.accept(tx, &judged[i], FromCommit, tx.Now()); {
		case r.resent:
			tally.Resent++
		case outcome == Placed:
			tally.Stored++
		default:
			tally.Unrouted++
		}
		kept, lasting = kept || r.parked, lasting || r.lasting
	}
	return kept || tally.Stored > 0, lasting
}
