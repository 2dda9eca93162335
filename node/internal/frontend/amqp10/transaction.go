package amqp10

import (
	"cmp"
	"context"
	"encoding/binary"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp10/wire"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/vhosts"
)

// Open transactions wait in memory, so all of a connection's are bounded together.
const (
	maxTransactions        = maxChannel + 1
	maxTransactionMessages = 100_000
	maxTransactionBytes    = 256 << 20
)

// transaction is work on any of a connection's sessions, which the broker sees only at the commit.
type transaction struct {
	coordinator  *inbound
	publications []broker.Publication
	bytes        int // reserved in the broker
	retirements  []retirement
	failure      error // some of its work was refused, so it can only roll back
}

// retirement is an outcome that waits for a commit.
type retirement struct {
	id      uint32
	link    *outbound
	tag     uint64
	outcome wire.State
}

type transactions struct {
	client          *broker.Client
	open            map[string]*transaction
	declared        uint64
	messages, bytes int
}

func coordinator() wire.Value {
	b := wire.BeginList(nil, wire.CoordinatorType)
	b.Value(wire.Symbols("amqp:local-transactions", "amqp:multi-txns-per-ssn", "amqp:multi-ssns-per-txn"))
	return b.Finish()
}

func unknownTransaction(id []byte) error {
	return wire.Errorf(wire.UnknownTransaction, "this connection has no open transaction %.32x", id)
}

// coordinate carries out a message to a coordinator.
func (c *connection) coordinate(d arrival, m *wire.Message) error {
	kind, list := m.Body.Value.Describe()
	if kind != wire.DeclareType && kind != wire.DischargeType {
		return wire.Errorf(wire.InvalidField, "a coordinator takes only declare and discharge")
	}
	if d.settled {
		return wire.Errorf(wire.IllegalState, "a message to a coordinator must be unsettled, or it could have no answer")
	}
	f := wire.NewFields(kind, list)
	if kind == wire.DeclareType {
		if !f.Next().IsNull() {
			return wire.Errorf(wire.NotImplemented, "distributed transactions are not implemented")
		}
		return cmp.Or(f.Err(), c.declare(d))
	}
	id, fail := f.Required().Binary(), f.Bool()
	if err := cmp.Or(f.Err(), c.flush()); err != nil {
		return err
	}
	t, notes, s := c.transactions.take(string(id)), c.notes, d.link.session
	switch {
	case t == nil:
		return unknownTransaction(id)
	case fail:
		t.finish(c.client, false)
		notes.settle(s, d.id, wire.State{Outcome: wire.Accepted})
	default:
		// Its messages have reserved their own memory.
		c.later(s, messageBytes, func(ctx context.Context) error { return t.commit(ctx, notes, d) })
	}
	return nil
}

func (c *connection) declare(d arrival) error {
	all := &c.transactions
	if len(all.open) == maxTransactions {
		return wire.Errorf(wire.ResourceLimitExceeded, "a connection may have %d open transactions", maxTransactions)
	}
	if all.declared++; all.open == nil {
		all.open = map[string]*transaction{}
	}
	id := binary.BigEndian.AppendUint64(nil, all.declared)
	all.open[string(id)] = &transaction{coordinator: d.link}
	c.notes.settle(d.link.session, d.id, wire.State{Outcome: wire.Declared, Transaction: id})
	return nil
}

func (all *transactions) take(id string) *transaction {
	t := all.open[id]
	if t != nil {
		delete(all.open, id)
		all.messages, all.bytes = all.messages-len(t.publications), all.bytes-t.bytes
	}
	return t
}

// abandon rolls back those that were declared on a link.
func (all *transactions) abandon(coordinator *inbound) {
	for id, t := range all.open {
		if t.coordinator == coordinator {
			all.take(id).finish(all.client, false)
		}
	}
}

// enlist adds a message to a transaction, unless it has been refused already.
func (c *connection) enlist(d arrival, id []byte, m *wire.Message, err error) error {
	t := c.transactions.open[string(id)]
	if t == nil {
		return cmp.Or(err, unknownTransaction(id))
	}
	if err == nil {
		err = c.addPublication(t, d, m)
	}
	state := wire.State{Outcome: wire.Accepted, Transaction: append([]byte(nil), id...)}
	if err != nil {
		if state.Outcome, state.Error = wire.Rejected, localRefusal(err); state.Error == nil {
			return err
		}
		t.failure = cmp.Or(t.failure, err)
	}
	if !d.settled {
		c.notes.settle(d.link.session, d.id, state)
	}
	return nil
}

func (c *connection) addPublication(t *transaction, d arrival, m *wire.Message) error {
	var p broker.Publication
	if _, err := c.translate(&p, d, m, nil); err != nil {
		return err
	}
	// It has been accepted before it is routed, so only the commit can say that its queue is missing.
	p.Mandatory, p.NeedsQueue = false, p.Exchange == "" && !vhosts.Fleeting(p.Key)
	all, size := &c.transactions, keep(&p)
	if all.messages == maxTransactionMessages || all.bytes+size > maxTransactionBytes {
		return wire.Errorf(wire.ResourceLimitExceeded, "a connection's transactions hold at most %d messages and %d bytes; commit sooner", maxTransactionMessages, maxTransactionBytes)
	}
	if err := c.flush(); err != nil { // its acks may be what frees memory
		return err
	}
	if err := c.client.Reserve(c.conn.Context(), size); err != nil {
		return err
	}
	t.publications, t.bytes = append(t.publications, p), t.bytes+size
	all.messages, all.bytes = all.messages+1, all.bytes+size
	return nil
}

// retire gives a transaction the outcome of some deliveries.
func (c *connection) retire(s *session, told *wire.Disposition) error {
	t := c.transactions.open[string(told.State.Transaction)]
	if t == nil {
		return unknownTransaction(told.State.Transaction)
	}
	outcome := wire.State{Outcome: told.State.Outcome, Failed: told.State.Failed, Undeliverable: told.State.Undeliverable}
	s.unsettled.update(told.First, told.Last, func(id uint32, d delivery) (delivery, bool) {
		if !d.retired {
			t.retirements = append(t.retirements, retirement{id, d.link, d.tag, outcome})
		}
		d.retired, d.settled = true, d.settled || told.Settled
		return d, true
	})
	return nil
}

// commit applies the transaction as one record, and answers the discharge once that is on disk.
func (t *transaction) commit(ctx context.Context, n notes, discharge arrival) error {
	s, err := discharge.link.session, t.failure
	if err == nil {
		var atomic broker.Atomic
		for _, r := range t.retirements {
			settlement := broker.Settlement{Tag: r.tag, Verdict: verdictOf(&r.outcome, r.link)}
			atomic.Settlements = append(atomic.Settlements, broker.SettlementOn{Settlement: settlement, Channel: r.link.session.inBroker})
		}
		_, err = s.inBroker.Publish(ctx, t.publications, broker.PublishOptions{Atomic: &atomic})
	}
	awaited, refused := t.finish(n.client, err == nil), localRefusal(err)
	switch {
	case err == nil:
		n.post(func(w *writer) {
			for _, r := range awaited {
				w.disposition(r.link.session, &wire.Disposition{First: r.id, Last: r.id, Settled: true, State: r.outcome})
			}
			w.disposition(s, &wire.Disposition{Receiver: true, First: discharge.id, Last: discharge.id, Settled: true, State: wire.State{Outcome: wire.Accepted}})
		})
	case refused != nil:
		n.refuse(discharge, wire.Errorf(wire.TransactionRollback, "%s", refused.Description))
	default:
		return err // it may have happened, so the client must hear neither answer
	}
	return nil
}

// finish lets go of the transaction's memory and deliveries. After a commit, it returns those that the client waits to see settled.
// After a rollback, a delivery is the client's again if it still knows of it, and otherwise goes back to its queue.
func (t *transaction) finish(client *broker.Client, committed bool) (awaited []retirement) {
	client.Release(t.bytes)
	returned := map[*session][]broker.Settlement{}
	for _, r := range t.retirements {
		s := r.link.session
		s.unsettled.update(r.id, r.id, func(_ uint32, d delivery) (delivery, bool) {
			known := !d.settled && !d.link.ended.Load()
			if d.retired = false; committed && known {
				awaited = append(awaited, r)
			} else if !committed && !known {
				returned[s] = append(returned[s], broker.Settlement{Tag: d.tag, Verdict: queue.Retry})
			}
			return d, !committed && known
		})
	}
	for s, settlements := range returned {
		_ = s.inBroker.Settle(settlements...) // a session that has ended has given them back already
	}
	return awaited
}
