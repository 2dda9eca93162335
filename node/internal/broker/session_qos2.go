package broker

import (
	"github.com/ferrymq/ferry/node/internal/session"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
)

// accept is Channel.accept for a session's client, whose packet ids tell a resend.
func (conn *Connection) accept(tx *store.Tx, r *vhosts.Plan, p *Publication) {
	m := conn.session
	switch known := m.HasReceived(p.PacketID); {
	case known:
		// If a crash brought a released id back, the next message with it would be taken for a resend.
		if p.Result, r.MustSync = (Result{Outcome: Placed, Resent: !p.Release}), m.Durable; p.Release {
			m.Release(tx, p.PacketID)
		}
	case p.Release:
		p.Result = Result{Outcome: Unrouted}
	default:
		m.publishing = true
		conn.Channel.accept(tx, r, p, vhosts.FromClient)
		if m.publishing = false; p.PacketID != 0 && (p.Outcome == Placed || p.Outcome == Unrouted) {
			m.Receive(tx, p.PacketID)
			r.MustSync = r.MustSync || m.Durable
		}
	}
}

// Answer posts a note behind all the connection's earlier ones, including those that wait for the disk.
func (conn *Connection) Answer(note any) {
	conn.session.home.broker.store.Update(func(tx *store.Tx) { conn.answer(tx, note, false) })
}

func (conn *Connection) answer(tx *store.Tx, note any, mustSync bool) {
	client, event := conn.Channel.client, Event{Kind: Noted, Note: note}
	if !mustSync && conn.syncsAwaited == 0 {
		client.post(event)
		return
	}
	conn.syncsAwaited++
	tx.AfterSync(func(*store.Tx) {
		conn.syncsAwaited--
		client.post(event)
	})
}

// ReservePacketIDs records packet ids, and returns once they are on disk. A session that will not last needs none.
func (conn *Connection) ReservePacketIDs(ids []session.PacketID) error {
	m := conn.session
	if !m.Durable || len(ids) == 0 {
		return nil
	}
	return m.home.broker.await(func(tx *store.Tx) (bool, error) {
		if conn.Channel.closed {
			return false, errClosed
		}
		for _, id := range ids {
			m.Send(tx, id)
		}
		return true, nil
	})
}

// Settle settles deliveries and drops packet ids, in one record. A note, if there is one, is posted once that is safe.
func (conn *Connection) Settle(settlements []Settlement, dropped []uint16, note any) {
	m, s := conn.session, conn.Channel
	m.home.broker.store.Update(func(tx *store.Tx) {
		if s.closed {
			return
		}
		for _, settlement := range settlements {
			_ = s.settle(tx, settlement, s.lastTag, nil) // the tags are the front end's own, and not its client's
		}
		for _, id := range dropped {
			m.Complete(tx, id)
		}
		if note != nil {
			conn.answer(tx, note, m.Durable)
		}
		s.resume(tx)
	})
}
