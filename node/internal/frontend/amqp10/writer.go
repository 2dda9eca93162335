package amqp10

import (
	"sync"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/frontend"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp10/wire"
)

// writeBytes is how much output gathers before it is written, if more is waiting.
const writeBytes = 128 << 10

var outputBuffers = sync.Pool{New: func() any { return new([writeBytes + maxFrameBytes]byte) }}

// writer turns a client's events into frames. Only its own goroutine touches it.
type writer struct {
	conn       *frontend.Conn
	frameBytes int

	sessions map[*broker.Channel]*session
	links    map[string]*outbound // by their consumers' tags

	output  []byte     // borrowed while there are events to write
	scratch []byte     // the start of the message that is being sent
	changed []*session // those that have something to tell the broker before the next write
}

func newWriter(conn *frontend.Conn, frameBytes int) *writer {
	return &writer{conn: conn, frameBytes: frameBytes, sessions: map[*broker.Channel]*session{}, links: map[string]*outbound{}}
}

func (w *writer) heartbeat() {
	_ = w.conn.Write([]byte(wire.Heartbeat)) // the connection remembers a failure
}

func (w *writer) shrink() { w.scratch = nil }

func (w *writer) writeEvents(events []broker.Event) {
	buffer := outputBuffers.Get().(*[writeBytes + maxFrameBytes]byte)
	w.output = buffer[:0]
	for i := 0; i < len(events) && !w.conn.Broken(); i++ {
		w.encode(&events[i])
		w.flushAt(writeBytes)
	}
	w.flushAt(0)
	w.output = nil
	outputBuffers.Put(buffer)
}

// flushAt writes the output if it has reached the given size. The broker hears first, so that whatever the client does next comes after.
func (w *writer) flushAt(bytes int) {
	if len(w.output) < bytes {
		return
	}
	for _, s := range w.changed {
		s.sending.report(s.inBroker)
	}
	clear(w.changed)
	if w.changed = w.changed[:0]; len(w.output) > 0 {
		_ = w.conn.Write(w.output) // the connection remembers a failure
		w.output = w.output[:0]
	}
}

var errNoRoom = wire.Errorf(wire.ResourceLimitExceeded, "a queue or a backlog has no room for the message")

func (w *writer) encode(event *broker.Event) {
	switch event.Kind {
	case broker.Delivered:
		w.deliver(w.links[event.ConsumerTag], event)
	case broker.Confirmed:
		s := w.sessions[event.Channel]
		w.output = s.unconfirmed.appendAccepted(w.output, s.channel, event.Tag)
	case broker.Refused:
		w.answerPublish(event, wire.State{Outcome: wire.Rejected, Error: errNoRoom})
	case broker.Returned:
		w.answerPublish(event, wire.State{Outcome: wire.Released})
	case broker.Cancelled:
		w.failOutbound(w.links[event.ConsumerTag], wire.Errorf(wire.ResourceDeleted, "the queue is gone, or this user may no longer read it"))
	case broker.TimedOut:
		w.conn.End(wire.Errorf(wire.PreconditionFailed, "%s", event.Reason))
	case broker.Noted:
		n := event.Note.(*note)
		n.do(w)
		n.slots.Free()
	}
}

func (w *writer) answerPublish(event *broker.Event, state wire.State) {
	s := w.sessions[event.Channel]
	if id, awaited := s.unconfirmed.answer(event.Tag); awaited {
		w.disposition(s, &wire.Disposition{Receiver: true, First: id, Last: id, Settled: true, State: state})
	}
}

// frame sends one that repeats what the client has sent, and so may be too large for it.
func (w *writer) frame(encoded []byte) {
	if len(encoded) > w.frameBytes {
		w.conn.End(wire.Errorf(wire.FrameSizeTooSmall, "an attach needs a frame of %d bytes, and the client takes only %d", len(encoded), w.frameBytes))
		return
	}
	w.output = append(w.output, encoded...)
}

func (w *writer) disposition(s *session, d *wire.Disposition) {
	if !s.sending.ended {
		w.output = d.Append(w.output, s.channel)
	}
}

// flow adds the session's state to a link's, or sends it alone.
func (w *writer) flow(s *session, flow wire.Flow) {
	flow.NextIncomingID, flow.IncomingWindow = s.nextIncoming.Load(), window
	flow.NextOutgoingID, flow.OutgoingWindow = s.sending.nextTransfer, window
	if !s.sending.ended {
		w.output = flow.Append(w.output, s.channel)
	}
}

func (w *writer) credit(l *inbound, count uint32) {
	if !l.detached {
		w.flow(l.session, wire.Flow{OnLink: true, Handle: l.handle, DeliveryCount: count, Credit: linkCredit})
	}
}

// detach does nothing the second time, as when both sides detach at once.
func (w *writer) detach(l *link, closed bool, reason *wire.Error) {
	if !l.detached && !l.session.sending.ended {
		l.detached, w.output = true, (&wire.Detach{Handle: l.handle, Closed: closed, Error: reason}).Append(w.output, l.session.channel)
	}
}

func (w *writer) end(s *session, reason *wire.Error) {
	delete(w.sessions, s.inBroker)
	for tag, l := range w.links {
		if l.session == s {
			delete(w.links, tag)
		}
	}
	s.sending, w.output = sending{ended: true}, wire.AppendEnding(w.output, s.channel, wire.EndType, reason)
}
