package broker

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/wake"
)

// EventKind says what an Event tells the client.
type EventKind int

// The kinds of Event.
const (
	Delivered EventKind = iota + 1 // Message for ConsumerTag, numbered Tag
	Fetched                        // Message for a Get, numbered Tag, with Remaining left behind
	Confirmed                      // every publish up to number Tag that was not Refused is safe
	Refused                        // publish number Tag was turned away by a limit
	Returned                       // Message, publish number Tag, was mandatory and had nowhere to go
	Cancelled                      // the queue of ConsumerTag is gone, or can no longer serve it
	Blocked                        // publishing waits, for Reason
	Unblocked
	TimedOut // the channel held a delivery for too long and has lost its consumers and deliveries; the front end ends it, for Reason
	Noted    // Note, posted by the front end itself
)

// Event is something to tell a client. Events come in the order in which it must hear them.
type Event struct {
	Kind        EventKind
	Channel     *Channel // nil for Blocked, Unblocked and Noted
	Tag         uint64
	ConsumerTag string
	Redelivered bool
	Failures    uint32 // as in a queue.Delivery
	Remaining   int
	Message     message.Message
	Headers     []byte // encoded fields to add with props.AppendWithHeaders; usually nil
	Reason      string
	Note        any

	// Of a delivery: its number in its queue, which no restart changes, and when it was published on the store's clock.
	Position uint64
	Born     time.Duration

	// Set for a delivery that needs no ack: it leaves its queue when the event is taken.
	autoAck queue.Held
	// Set for a redelivery whose count should reach the disk before the consumer has it.
	awaitsCount bool
}

// Deliveries pause while a client's outbox is this full, and publishing at four times as much.
const (
	outboxEvents = 1024
	outboxBytes  = 1 << 20
)

// outbox holds a client's events until its front end takes them, and counts their memory until they are written.
type outbox struct {
	quota   *quota.Vhost
	ready   wake.Signal
	events  []Event
	bytes   int
	writing atomic.Int64  // bytes that were taken and are yet to be written
	stalled stalled       // consumers that it has had no room for
	drained chan struct{} // closed at the next take, if a publisher waits for it
}

// Ready receives a value when Take may have events. Asking for it says that the last ones are Written.
func (o *outbox) Ready() <-chan struct{} {
	o.Written()
	return o.ready
}

// Written says that the events from Take are no longer held. Ready says the same.
func (o *outbox) Written() { o.setWriting(0) }

func (o *outbox) setWriting(bytes int) {
	if change := int64(bytes) - o.writing.Swap(int64(bytes)); change != 0 {
		o.quota.AddWriting(change)
	}
}

func (o *outbox) post(event Event) {
	o.events = append(o.events, event)
	if o.count(&event, 1); len(o.events) == 1 {
		o.ready.Raise()
	}
}

func (o *outbox) count(event *Event, sign int) {
	bytes := sign * (len(event.Message.Body) + len(event.Message.Properties))
	o.bytes += bytes
	o.quota.AddMemory(bytes)
}

// take empties the outbox. It also reports whether a redelivery among the events waits for its count to reach the disk.
func (o *outbox) take(tx *store.Tx, spent []Event) (events []Event, awaitsCount bool) {
	o.quota.AddMemory(-o.bytes)
	o.setWriting(o.bytes)
	events, o.events, o.bytes = o.events, spent[:0], 0
	for i := range events {
		events[i].autoAck.Settle(tx, queue.Ack)
		awaitsCount = awaitsCount || events[i].awaitsCount
	}
	if o.drained != nil {
		close(o.drained)
		o.drained = nil
	}
	o.stalled.resume(tx, func() bool { return !o.behind() })
	return events, awaitsCount
}

// withdraw takes back the events of a channel that is closing.
func (o *outbox) withdraw(tx *store.Tx, ch *Channel) {
	o.events = slices.DeleteFunc(o.events, func(event Event) bool {
		if event.Channel == ch {
			o.count(&event, -1)
			event.autoAck.Settle(tx, queue.Requeue)
		}
		return event.Channel == ch
	})
}

func (o *outbox) full(times int) bool {
	return len(o.events) >= times*outboxEvents || o.bytes >= times*outboxBytes
}

// behind reports whether the client must read before it is given more. Past half of the vhost's memory, that is after every message.
func (o *outbox) behind() bool { return o.full(1) || o.bytes > 0 && o.quota.MemoryIsTight() }

// blocksPublishing gives the signal to wait for if the client must read before it publishes more, and otherwise nil.
func (o *outbox) blocksPublishing() <-chan struct{} {
	if !o.full(4) {
		return nil
	}
	if o.drained == nil {
		o.drained = make(chan struct{})
	}
	return o.drained
}
