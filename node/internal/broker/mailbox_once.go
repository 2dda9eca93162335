package broker

import (
	"context"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/session"
	"github.com/ferrymq/ferry/store"
)

// Letter is a message from a visitor, or its release of a receipt.
//
// A receipt is an id that is stored in the same record as its message. Until it
// is released, another letter with that id is a resend, whatever has crashed.
type Letter struct {
	Message message.Message
	Receipt uint16 // 0: none
	Release bool   // there is no message

	// What became of it. A release is Placed if the receipt was there, and otherwise Unrouted.
	Outcome Outcome
	Err     error // why it was Rejected, unless by a limit
}

// Send takes letters in order, and stops after one that is Rejected. It blocks as
// Publish does. For each run of them that it has dealt with it calls answer, under
// the store's lock; a note that this returns is posted once those are safe.
func (v *Connection) Send(ctx context.Context, letters []Letter, answer func(from, to int) (note any)) (done int, err error) {
	for err == nil && done < len(letters) && (done == 0 || letters[done-1].Outcome != Rejected) {
		end := len(letters)
		if v.session.vhost.quota.PublishesPaced() {
			if end, err = v.awaitTurn(ctx, letters, done); err != nil {
				break
			}
		}
		done, err = v.sendRun(ctx, letters[:end], done, answer)
	}
	return done, err
}

// awaitTurn says where the letters that may go now end. Releases are free.
func (v *Connection) awaitTurn(ctx context.Context, letters []Letter, from int) (end int, err error) {
	end = from + 1
	for end < len(letters) && letters[end].Release == letters[from].Release {
		end++
	}
	if letters[from].Release {
		return end, nil
	}
	allowed, err := v.Channel.client.vhost.quota.AwaitTurn(ctx, end-from, false)
	return from + allowed, err
}

func (v *Connection) sendRun(ctx context.Context, letters []Letter, done int, answer func(from, to int) (note any)) (int, error) {
	err := v.Channel.withRoom(ctx, func(tx *store.Tx) (finished bool, err error) {
		from, mustSync := done, false
		for finished = true; done < len(letters); {
			if v.Channel.turnIsOver() {
				finished = false
				break
			}
			letter := &letters[done]
			mustSync = v.send(tx, letter) || mustSync
			if letter.Outcome == MustWait {
				finished = false
				break
			}
			if done++; letter.Outcome == Rejected {
				break
			}
		}
		if note := answer(from, done); note != nil {
			v.answer(tx, note, mustSync)
		}
		return finished, nil
	})
	return done, err
}

func (v *Connection) send(tx *store.Tx, letter *Letter) (mustSync bool) {
	m := v.session
	known := m.HasReceived(letter.Receipt)
	switch {
	case letter.Release && !known:
		letter.Outcome = Unrouted
		return false
	case letter.Release:
		// If a crash brought the receipt back, the next message with its id would be taken for a resend.
		m.Release(tx, letter.Receipt)
		letter.Outcome = Placed
		return m.Durable
	case known:
		letter.Outcome = Placed
		return m.Durable
	}
	m.publishing, letter.Message.Presence = true, m.Will.ReplacedBy(&letter.Message)
	letter.Outcome, letter.Err = v.Channel.accept(tx, &Publication{Message: letter.Message}, FromClient, tx.Now())
	if m.publishing = false; letter.Err != nil {
		letter.Outcome = Rejected
	}
	if letter.Outcome == Rejected || letter.Outcome == MustWait {
		return false
	}
	if letter.Receipt != 0 {
		if m.Receive(tx, letter.Receipt); m.Durable {
			return true
		}
	}
	return m.home.broker.plan.mustSync
}

// Answer posts a note behind all the visit's earlier ones, including those that wait for the disk.
func (v *Connection) Answer(note any) {
	v.session.home.broker.store.Update(func(tx *store.Tx) { v.answer(tx, note, false) })
}

func (v *Connection) answer(tx *store.Tx, note any, mustSync bool) {
	client, event := v.Channel.client, Event{Kind: Noted, Note: note}
	if !mustSync && v.syncsAwaited == 0 {
		client.post(event)
		return
	}
	v.syncsAwaited++
	tx.AfterSync(func(*store.Tx) {
		v.syncsAwaited--
		client.post(event)
	})
}

// ReservePacketIDs records claims, and returns once they are on disk. A mailbox that will not last needs none.
func (v *Connection) ReservePacketIDs(claims []session.PacketID) error {
	m := v.session
	if !m.Durable || len(claims) == 0 {
		return nil
	}
	return m.home.broker.await(func(tx *store.Tx) (bool, error) {
		if v.Channel.closed {
			return false, errClosed
		}
		for _, claim := range claims {
			m.Send(tx, claim)
		}
		return true, nil
	})
}

// Settle settles deliveries and drops claims, in one record. A note, if there is one, is posted once that is safe.
func (v *Connection) Settle(settlements []Settlement, dropped []uint16, note any) {
	m, s := v.session, v.Channel
	m.home.broker.store.Update(func(tx *store.Tx) {
		if s.closed {
			return
		}
		for _, settlement := range settlements {
			_ = s.settle(tx, settlement) // the tags are the front end's own, and not its client's
		}
		for _, id := range dropped {
			m.Complete(tx, id)
		}
		if note != nil {
			v.answer(tx, note, m.Durable)
		}
		s.touchQueues()
	})
}
