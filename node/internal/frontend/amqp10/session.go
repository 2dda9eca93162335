package amqp10

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/frontend"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp10/wire"
)

const (
	maxHandle = 4095
	// window is each session's, in frames. It never closes, because credit and the socket hold a client back already.
	window = math.MaxInt32
)

// session has the channel number that its client chose, and its links have the client's handles.
type session struct {
	channel  uint16
	inBroker *broker.Channel // nil if the session was refused

	// These are the reader's.
	inbound  map[uint32]*inbound
	outbound map[uint32]*outbound
	backlog  backlog

	// These are shared with the writer.
	unconfirmed  unconfirmed
	unsettled    unsettled
	nextIncoming atomic.Uint32
	windowEnd    atomic.Uint32 // the first transfer id that the client has no room for
	starved      atomic.Bool   // the writer waits for that to move

	sending sending // the writer's
}

func (c *connection) begin(frame *wire.Frame) error {
	var begin wire.Begin
	switch begin.Read(&frame.Fields); {
	case frame.Fields.Err() != nil:
		return frame.Fields.Err()
	case frame.Channel > min(maxChannel, c.peer.ChannelMax):
		return wire.Errorf(wire.FramingError, "channel %d is beyond the channel-max of %d", frame.Channel, min(maxChannel, c.peer.ChannelMax))
	case c.sessions[frame.Channel] != nil || begin.Answers:
		return wire.Errorf(wire.IllegalState, "a begin on channel %d names a session that exists", frame.Channel)
	}
	s := &session{channel: frame.Channel, inbound: map[uint32]*inbound{}, outbound: map[uint32]*outbound{}}
	s.nextIncoming.Store(begin.NextOutgoingID)
	s.windowEnd.Store(min(begin.IncomingWindow, window))
	var err error
	if s.inBroker, err = c.client.OpenChannel(int(s.channel)); err == nil {
		_ = s.inBroker.EnableConfirms() // only a transactional channel refuses
	}
	c.sessions[s.channel] = s
	c.notes.post(func(w *writer) {
		answer := wire.Begin{Answers: true, IncomingWindow: window, OutgoingWindow: window, HandleMax: maxHandle}
		if w.output = answer.Append(w.output, s.channel); err == nil {
			w.sessions[s.inBroker] = s
		} else {
			w.end(s, refusal(err))
		}
	})
	return nil
}

// end does not destroy a durable subscription, but it does a temporary queue.
func (c *connection) end(s *session) error {
	if err := c.flush(); err != nil {
		return err
	}
	s.backlog.finish(time.Now().Add(frontend.CloseTimeout))
	if delete(c.sessions, s.channel); s.inBroker == nil {
		return nil
	}
	s.inBroker.Close()
	for _, l := range s.inbound {
		c.dropInbound(l)
	}
	for _, l := range s.outbound {
		c.dropLink(&l.link)
	}
	c.notes.post(func(w *writer) { w.end(s, nil) })
	return nil
}

func (c *connection) flow(s *session, frame *wire.Frame) error {
	var flow wire.Flow
	if flow.Read(&frame.Fields); frame.Fields.Err() != nil {
		return frame.Fields.Err()
	}
	// Ids are compared by their difference, which a larger window would overflow.
	if s.windowEnd.Store(flow.NextIncomingID + min(flow.IncomingWindow, window)); s.starved.Swap(false) {
		c.notes.post(func(w *writer) { w.resume(s) })
	}
	switch in, out := s.inbound[flow.Handle], s.outbound[flow.Handle]; {
	case !flow.OnLink:
		if flow.Echo {
			c.notes.post(func(w *writer) { w.flow(s, wire.Flow{}) })
		}
	case out != nil:
		return c.grant(out, &flow)
	case in == nil:
		return unattached(flow.Handle)
	case flow.Echo || int32(flow.DeliveryCount-in.count) > 0: // a sender may give up credit by advancing its count
		in.count += uint32(max(int32(flow.DeliveryCount-in.count), 0))
		return c.renewCredit(in)
	}
	return nil
}
