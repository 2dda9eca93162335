package amqp091

import (
	"sync"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/frontend"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp091/wire"
)

// writeBytes is how much output gathers before it is written, if more is waiting.
const writeBytes = 128 << 10

var outputBuffers = sync.Pool{New: func() any { return new([writeBytes + maxFrameBytes]byte) }}

// writer turns a client's events into frames. Only its own goroutine touches it.
type writer struct {
	conn     *frontend.Conn
	params   params
	output   []byte // borrowed while there are events to write
	confirms map[uint16]*confirms

	holding  bool
	cancels  []byte          // the frames that are held back
	timedOut map[uint16]bool // the channels that the writer has closed, until they are opened again
}

func (w *writer) heartbeat() {
	_ = w.conn.Write(wire.AppendFrame(nil, wire.FrameHeartbeat, 0, nil)) // the connection remembers a failure
}

func (w *writer) writeEvents(events []broker.Event) {
	buffer := outputBuffers.Get().(*[writeBytes + maxFrameBytes]byte)
	w.output = buffer[:0]
	for i := 0; i < len(events) && !w.conn.Broken(); i++ {
		w.encode(&events[i])
		w.flushAt(writeBytes)
	}
	w.flushAt(1)
	w.output = nil
	outputBuffers.Put(buffer)
}

// flushAt writes the output if it has reached the given size.
func (w *writer) flushAt(bytes int) {
	if len(w.output) < bytes {
		return
	}
	_ = w.conn.Write(w.output) // the connection remembers a failure
	w.output = w.output[:0]
}

func (w *writer) encode(event *broker.Event) {
	var channel uint16
	if event.Channel != nil {
		channel = uint16(event.Channel.ID)
	}
	if len(w.timedOut) > 0 && w.timedOut[channel] {
		return
	}
	message := &event.Message
	switch event.Kind {
	case broker.Delivered:
		w.output = wire.AppendDeliver(w.output, channel, &wire.BasicDeliver{
			ConsumerTag: event.ConsumerTag, Tag: event.Tag, Redelivered: event.Redelivered, Exchange: message.Exchange, Key: message.Key,
		})
		w.content(channel, event)
	case broker.Fetched:
		w.method(channel, &wire.BasicGetOk{
			Tag: event.Tag, Redelivered: event.Redelivered, Exchange: message.Exchange, Key: message.Key, Messages: count(event.Remaining),
		})
		w.content(channel, event)
	case broker.Returned:
		w.method(channel, &wire.BasicReturn{Code: wire.NoRoute, Text: wire.NoRoute.String(), Exchange: message.Exchange, Key: message.Key})
		w.content(channel, event)
	case broker.Confirmed:
		w.output = w.confirmsOf(event.Channel).appendAcks(w.output, event.Tag)
	case broker.Refused:
		w.output = w.confirmsOf(event.Channel).appendNack(w.output, event.Tag)
	case broker.Cancelled:
		if w.params.wantsCancel {
			w.cancels = wire.AppendMethod(w.cancels, channel, &wire.BasicCancel{ConsumerTag: event.ConsumerTag, NoWait: true})
		}
		if !w.holding {
			w.releaseCancels()
		}
	case broker.TimedOut:
		w.releaseCancels()
		w.method(channel, &wire.ChannelClose{Reason: (&wire.Error{Code: wire.PreconditionFailed, Text: event.Reason}).Reason(0)})
		if w.timedOut == nil {
			w.timedOut = map[uint16]bool{}
		}
		w.timedOut[channel] = true
	case broker.Blocked:
		if w.params.wantsBlocked {
			w.method(0, &wire.ConnectionBlocked{Reason: event.Reason})
		}
	case broker.Unblocked:
		if w.params.wantsBlocked {
			w.method(0, &wire.ConnectionUnblocked{})
		}
	case broker.Noted:
		w.writeNote(event.Note.(*note))
	}
}

func (w *writer) writeNote(n *note) {
	method := n.method
	switch method.(type) {
	case *wire.ChannelOpenOk:
		delete(w.timedOut, n.channel)
	case *wire.ChannelCloseOk:
	default:
		if w.timedOut[n.channel] { // the reader had not yet seen the timeout
			method = nil
		}
	}
	if _, deleted := method.(*wire.QueueDeleteOk); !deleted {
		w.releaseCancels()
	}
	if method != nil {
		w.method(n.channel, method)
	}
	w.releaseCancels()
	w.holding = n.holdsCancels
	if n.slots != nil {
		n.slots.Free()
	}
}

func (w *writer) releaseCancels() { w.output, w.cancels = append(w.output, w.cancels...), nil }

func (w *writer) method(channel uint16, method wire.Method) {
	w.output = wire.AppendMethod(w.output, channel, method)
}

func (w *writer) content(channel uint16, event *broker.Event) {
	body := event.Message.Body
	w.output = wire.AppendContentHeader(w.output, channel, len(body), event.Message.Properties, event.Headers)
	for len(body) > 0 && !w.conn.Broken() {
		w.flushAt(writeBytes)
		w.output, body = wire.AppendBodyFrame(w.output, channel, body, w.params.frameBytes)
	}
}

func (w *writer) confirmsOf(inBroker *broker.Channel) *confirms {
	channel := uint16(inBroker.ID)
	state := w.confirms[channel]
	if state == nil || state.inBroker != inBroker {
		if w.confirms == nil {
			w.confirms = map[uint16]*confirms{}
		}
		state = &confirms{inBroker: inBroker}
		w.confirms[channel] = state
	}
	return state
}
