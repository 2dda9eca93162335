package amqp10

import (
	"bytes"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp10/mapping"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp10/wire"
	"github.com/ferrymq/ferry/node/internal/vhosts"
)

// linkCredit is what a sender is given, and given again whenever the broker has taken half as many messages.
const linkCredit = 2048

// inbound is a link on which the client sends.
type inbound struct {
	link
	relays      bool // it has no address, so each message's "to" counts
	coordinates bool // its messages start and end transactions
	presettles  bool

	to     mapping.Address // if it relays, that of the latest message
	toText string

	count, creditedAt uint32 // of its deliveries: now, and when it was last given credit
	assembly          assembly
}

// arrival is a delivery from the client.
type arrival struct {
	link    *inbound
	id      uint32
	settled bool
}

func (c *connection) attachInbound(l *inbound, asked *wire.Attach, answer wire.Attach) (err error) {
	l.count, l.creditedAt, l.presettles = asked.InitialCount, asked.InitialCount, asked.SendMode == wire.SendSettled
	switch kind, _ := asked.Target.Describe(); {
	case kind == wire.CoordinatorType:
		l.coordinates, answer.Target = true, coordinator()
	case asked.Target.IsNull():
		return wire.Errorf(wire.InvalidField, "a link to send on needs a target")
	default:
		if answer.Target, err = c.openTarget(l, asked.Target); err != nil {
			return err
		}
	}
	answer.MaxMessageBytes, answer.Offered = uint64(c.client.MaxBodyBytes()+mapping.MaxSectionBytes), wire.Symbols("DELAYED_DELIVERY")
	encoded, count := answer.Append(nil, l.session.channel), l.count
	c.notes.post(func(w *writer) {
		w.frame(encoded)
		w.credit(l, count)
	})
	return nil
}

func (c *connection) openTarget(l *inbound, asked wire.Value) (wire.Value, error) {
	target, err := wire.ParseTerminus(asked, wire.TargetType)
	if l.relays = target.Address == "" && !target.Dynamic; err == nil && !l.relays {
		l.to, err = c.resolve(&l.link, &target)
		// A JMS client makes a temporary queue with such a link, and may have no right to send.
		if keyUnknown := l.to.KeyInSubject && l.to.Exchange == ""; err == nil && !target.Dynamic && !keyUnknown {
			err = c.checkTarget(l.to)
		}
	}
	return target.Encode(wire.TargetType), err
}

func (c *connection) checkTarget(to mapping.Address) error {
	return c.declaring(to, func() error { return c.client.CheckTarget(to.Exchange, to.Key) })
}

func (c *connection) dropInbound(l *inbound) {
	if c.intake.drop(&l.assembly); l.coordinates {
		c.transactions.abandon(l)
	}
	c.dropLink(&l.link)
}

func (c *connection) transfer(s *session, frame *wire.Frame) error {
	var t wire.Transfer
	if t.Read(&frame.Fields); frame.Fields.Err() != nil {
		return frame.Fields.Err()
	}
	s.nextIncoming.Add(1)
	l := s.inbound[t.Handle]
	if l == nil {
		return unattached(t.Handle)
	}
	a := &l.assembly
	switch {
	case l.ended.Load():
		return nil
	case a.started && t.First && t.ID != a.first.ID:
		return wire.Errorf(wire.IllegalState, "delivery %d began on a link before delivery %d had ended", t.ID, a.first.ID)
	case !a.started && !t.First:
		return wire.Errorf(wire.InvalidField, "the first frame of a delivery has no delivery-id")
	}
	var err error
	switch {
	case t.Aborted:
		c.intake.drop(a)
	case !a.started && !t.More: // it is never copied here
		err = c.receive(l, &t, frame.Payload, nil)
	default:
		if err = c.assemble(a, &t, frame.Payload); err != nil || t.More {
			return err
		}
		if err = c.receive(l, &a.first, a.payload, a.refused); c.batch != nil {
			c.batch.assembled = append(c.batch.assembled, a.payload)
		}
		if err == nil && a.reserved > 0 {
			err = c.flush() // before its memory is given back
		}
		c.intake.drop(a)
	}
	if l.count++; err == nil && l.count-l.creditedAt >= linkCredit/2 {
		err = c.renewCredit(l)
	}
	return err
}

func (c *connection) assemble(a *assembly, t *wire.Transfer, payload []byte) error {
	if !a.started {
		a.started, a.first = true, *t
	}
	if a.first.Settled = a.first.Settled || t.Settled; t.State.Transaction != nil {
		a.first.State.Transaction = bytes.Clone(t.State.Transaction)
	}
	if c.intake.mustReserve(a, len(payload)) { // which may wait, and this client's acks may be what it waits for
		if err := c.flush(); err != nil {
			return err
		}
	}
	return c.intake.add(c.conn.Context(), a, payload)
}

// renewCredit takes effect once the broker has taken the link's messages so far. So a blocked link runs out of credit.
func (c *connection) renewCredit(l *inbound) error {
	b, err := c.batchFor(l.session)
	if err == nil {
		l.creditedAt, b.renewals = l.count, append(b.renewals, renewal{l, l.count})
	}
	return err
}

// receive takes a whole delivery, which may have been refused on its way in. An error that it returns ends the connection.
func (c *connection) receive(l *inbound, t *wire.Transfer, payload []byte, err error) error {
	d := arrival{l, t.ID, t.Settled || l.presettles}
	var m wire.Message
	if err == nil && t.Format != 0 {
		err = wire.Errorf(wire.NotImplemented, "message format %#x is not implemented", t.Format)
	}
	if err == nil {
		err = m.Parse(payload)
	}
	switch id := t.State.Transaction; {
	case err == nil && l.coordinates:
		err = c.coordinate(d, &m)
	case id != nil:
		err = c.enlist(d, id, &m, err)
	case err == nil:
		err = c.publish(d, &m)
	}
	if err == nil {
		return nil
	}
	refused := localRefusal(err)
	if refused == nil {
		return err
	}
	c.notes.refuse(d, refused)
	return nil
}

// translate makes a publication whose properties are appended to arena.
func (c *connection) translate(p *broker.Publication, d arrival, m *wire.Message, arena []byte) ([]byte, error) {
	l, fields := d.link, m.Fields()
	if l.relays {
		if err := c.relay(l, m, fields[wire.To].Text()); err != nil {
			return arena, err
		}
	}
	if p.Exchange, p.Key = l.to.Exchange, l.to.Key; l.to.KeyInSubject {
		if p.Key = string(fields[wire.Subject].Text()); len(p.Key) > 255 {
			return arena, wire.Errorf(wire.InvalidField, "a subject that is a routing key may have 255 bytes")
		}
	}
	arena, err := c.translator.Translate(&p.Message, m, &fields, arena)
	// Few clients make a message durable by default, and one that waits for an outcome takes "accepted" to mean that it is safe.
	p.Persistent = p.Persistent || !d.settled
	// A sender that waits hears that nothing wanted its message. One that does not would lose it unawares to a missing queue.
	p.Mandatory = !d.settled && !l.to.Topic
	p.NeedsQueue = p.Exchange == "" && (!l.relays || d.settled && !vhosts.Fleeting(p.Key))
	return arena, err
}

// relay sets the link's address to that of a message.
func (c *connection) relay(l *inbound, m *wire.Message, to []byte) (err error) {
	if len(to) == 0 {
		return wire.Errorf(wire.PreconditionFailed, `a message on a link with no address needs the property "to"`)
	}
	if topic := mapping.IsForTopic(m); string(to) != l.toText || topic != l.to.Topic {
		l.toText = ""
		if l.to, err = mapping.ParseAddress(string(to), topic); err != nil {
			return err
		}
		l.toText = string(to)
	}
	if l.to.Declares {
		return c.checkTarget(l.to)
	}
	return nil
}
