package amqp10

import (
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/frontend"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp10/wire"
)

// maxWaitingNotes is how far a client may run ahead of reading its replies before the server stops reading its requests.
const maxWaitingNotes = 256

// note is work for the writer, which reaches it through the client's outbox.
type note struct {
	do    func(*writer)
	slots frontend.Slots // nil: none to free
}

// notes posts them. Any goroutine may use it.
type notes struct {
	conn   *frontend.Conn
	client *broker.Client
	slots  frontend.Slots
}

// make waits until there is room for another note. If the connection is ending, the reader finds that out at its next read.
func (n notes) make(do func(*writer)) *note {
	if n.conn.Take(n.slots) != nil {
		return &note{do: do}
	}
	return &note{do, n.slots}
}

// post has the writer do something after every event so far.
func (n notes) post(do func(*writer)) { n.client.Post(n.make(do)) }

// settle gives the outcome of a delivery from the client.
func (n notes) settle(s *session, id uint32, state wire.State) {
	n.post(func(w *writer) {
		w.disposition(s, &wire.Disposition{Receiver: true, First: id, Last: id, Settled: true, State: state})
	})
}

// refuse rejects a delivery from the client. If it has settled that already, the only way to tell it is to end the link.
func (n notes) refuse(d arrival, reason *wire.Error) {
	if !d.settled {
		n.settle(d.link.session, d.id, wire.State{Outcome: wire.Rejected, Error: reason})
	}
	if lostTarget := reason.Condition == wire.NotFound && !d.link.relays; d.settled || lostTarget {
		n.fail(&d.link.link, reason)
	}
}

// fail detaches a link with an error.
func (n notes) fail(l *link, reason *wire.Error) {
	if !l.ended.Swap(true) {
		n.post(func(w *writer) { w.detach(l, true, reason) })
	}
}
