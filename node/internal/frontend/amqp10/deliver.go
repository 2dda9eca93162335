package amqp10

import (
	"bytes"
	"math"
	"slices"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp10/mapping"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp10/wire"
	"github.com/ferrymq/ferry/node/internal/queue"
)

// sending is the writer's state for one session.
type sending struct {
	ended                      bool
	nextTransfer, nextDelivery uint32

	// withheld waits for the client's window. The broker pauses the session's consumers meanwhile, which bounds it.
	withheld                     []outgoing
	withheldBytes, reportedBytes int

	settlements []broker.Settlement // for the broker
	listed      bool                // among the writer's changed sessions
}

// outgoing is a delivery, or what is left to send of it.
type outgoing struct {
	link    *outbound
	tag     uint64
	rest    mapping.Encoded
	started bool
	bytes   int // that it counts for while it is withheld
}

func (w *writer) change(s *session) *sending {
	if !s.sending.listed {
		s.sending.listed, w.changed = true, append(w.changed, s)
	}
	return &s.sending
}

func (w *writer) settle(s *session, tag uint64, verdict queue.Verdict) {
	state := w.change(s)
	state.settlements = append(state.settlements, broker.Settlement{Tag: tag, Verdict: verdict})
}

func (s *sending) report(inBroker *broker.Channel) {
	if s.listed = false; len(s.settlements) > 0 {
		_ = inBroker.Settle(s.settlements...) // a channel that has been closed has given them back already
		s.settlements = s.settlements[:0]
	}
	if s.withheldBytes != s.reportedBytes {
		s.reportedBytes = s.withheldBytes
		inBroker.Withhold(s.withheldBytes)
	}
}

func (w *writer) deliver(l *outbound, event *broker.Event) {
	s := l.session
	if l.ended.Load() {
		w.settle(s, event.Tag, queue.Release)
		return
	}
	out := outgoing{link: l, tag: event.Tag}
	out.rest = mapping.Encode(w.scratch[:0], mapping.Delivery{Message: &event.Message, Headers: event.Headers, Redelivered: event.Redelivered, Failures: event.Failures})
	w.scratch = out.rest[0]
	size := out.rest.Size()
	switch {
	case l.maxBytes != 0 && uint64(size) > l.maxBytes:
		s.inBroker.Cancel(l.tag)
		w.settle(s, event.Tag, queue.Release)
		w.failOutbound(l, wire.Errorf(wire.MessageSizeExceeded, "the next message has %d bytes, and the link takes only %d", size, l.maxBytes))
	case len(s.sending.withheld) > 0 || !w.send(&out):
		state := w.change(s)
		out.rest[0], out.bytes = bytes.Clone(out.rest[0]), size+messageBytes
		state.withheld, state.withheldBytes = append(state.withheld, out), state.withheldBytes+out.bytes
		l.withheld++
	}
}

// hasWindow reports whether the client has room for a frame. If not, the reader will say when that may have changed.
func (s *session) hasWindow() bool {
	open := func() bool { return int32(s.windowEnd.Load()-s.sending.nextTransfer) > 0 }
	if open() {
		return true
	}
	s.starved.Store(true)
	return open() // in case the reader has just looked
}

// send writes as much of a delivery as the window allows, and reports whether that was all of it.
func (w *writer) send(out *outgoing) (finished bool) {
	l, s := out.link, out.link.session
	for left := out.rest.Size(); left > 0; {
		if w.flushAt(writeBytes); w.conn.Broken() || !s.hasWindow() {
			return false
		}
		size := min(left, w.frameBytes-wire.MaxTransferBytes)
		left -= size
		transfer := wire.Transfer{Handle: l.handle, First: !out.started, ID: s.sending.nextDelivery, Settled: l.presettles, More: left > 0}
		if s.sending.nextTransfer++; transfer.First {
			if out.started, s.sending.nextDelivery = true, transfer.ID+1; !l.presettles {
				s.unsettled.add(transfer.ID, delivery{link: l, tag: out.tag})
			}
		}
		w.output = transfer.Append(w.output, s.channel, size)
		for i, part := range out.rest {
			taken := min(size, len(part))
			w.output, out.rest[i], size = append(w.output, part[:taken]...), part[taken:], size-taken
		}
	}
	if l.presettles { // only now, so that one which never leaves is not lost
		w.settle(s, out.tag, queue.Ack)
	}
	return true
}

// resume sends what has waited for the window.
func (w *writer) resume(s *session) {
	state := &s.sending
	for len(state.withheld) > 0 && w.send(&state.withheld[0]) {
		l := state.withheld[0].link
		w.change(s).withheldBytes -= state.withheld[0].bytes
		state.withheld[0], state.withheld = outgoing{}, state.withheld[1:]
		l.withheld--
		w.sendAnswer(l)
	}
}

// answerFlow tells a client of a link's credit, after the deliveries that it counts.
func (w *writer) answerFlow(l *outbound, credit broker.Credit, drain bool) {
	l.answer = &wire.Flow{OnLink: true, Handle: l.handle, DeliveryCount: credit.Count, Credit: credit.Left, Available: uint32(min(credit.Ready, math.MaxInt32)), Drain: drain}
	w.sendAnswer(l)
}

func (w *writer) sendAnswer(l *outbound) {
	if l.answer != nil && l.withheld == 0 && !l.detached {
		w.flow(l.session, *l.answer)
		l.answer = nil
	}
}

// failOutbound detaches a link whose consumer has stopped. Outcomes that are on their way still count, until the client answers.
func (w *writer) failOutbound(l *outbound, reason *wire.Error) {
	if !l.ended.Swap(true) {
		w.dropWithheld(l)
		w.detach(&l.link, true, reason)
	}
}

// endOutbound answers the client's detach, and gives back what the link holds.
func (w *writer) endOutbound(l *outbound, verdict queue.Verdict, closed bool, reason *wire.Error) {
	delete(w.links, l.tag)
	w.dropWithheld(l)
	state := w.change(l.session)
	state.settlements = l.session.unsettled.abandon(state.settlements, l, verdict)
	w.detach(&l.link, closed, reason)
}

func (w *writer) dropWithheld(l *outbound) {
	s := l.session
	s.sending.withheld = slices.DeleteFunc(s.sending.withheld, func(out outgoing) bool {
		if out.link != l {
			return false
		}
		if w.change(s).withheldBytes -= out.bytes; !out.started || l.presettles { // otherwise it is among the unsettled
			w.settle(s, out.tag, queue.Release)
		}
		return true
	})
	l.withheld = 0
}
