package queue

import (
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology/match"
)

// Verdict is what a consumer says of a delivery.
type Verdict int

// The verdicts.
const (
	Ack     Verdict = iota
	Requeue         // back to its place in the queue
	Discard         // to the queue's dead-letter exchange, if it has one
	Unfit           // too large for the consumer; a subscription with no such exchange has it parked, and otherwise it is discarded
	Release         // Requeue for a message that the consumer has not tried, so that it counts as no failure
	Retry           // Requeue that is counted in any queue
)

// Start is where a consumer begins to read a stream. The zero value means the next message to come.
type Start struct {
	Offset *int64         // clamped to what the stream holds
	Time   *time.Time     // the first message added at or after it
	Ago    *time.Duration // the same, by the age clock
	Last   bool
}

// MaxUnacked bounds the deliveries that one channel may hold, whatever its prefetch.
const MaxUnacked = 1 << 20

// Receiver is where a consumer's deliveries go. Its methods run inside a transaction.
type Receiver interface {
	// FreeSlots is how many more deliveries it has room for, apart from the consumer's own prefetch.
	// After it has had none, the receiver must see to it that the queue advances.
	FreeSlots() int
	Deliver(*store.Tx, Delivery)
}

// Consumer takes messages from one queue. Once it has been added, only SetPrefetch may change it.
type Consumer struct {
	Receiver Receiver
	AutoAck  bool
	Prefetch int // 0: no limit
	Priority int64
	Selector *match.Selector // nil: every message
	Filter   StreamFilter    // only a stream looks at it
	MaxBytes int             // about the largest message that it takes; 0: any
	Browses  bool            // it is a browser

	queue         *Queue
	holding       int
	cancelled     bool
	inAll, inOpen spot
	turn          uint64 // rises with each delivery to any consumer of its queue
	readKey       uint64 // in a stream, or of a browser
	scans         []scan // by priority level, for a selector
}

// Holding counts the consumer's unsettled deliveries.
func (c *Consumer) Holding() int { return c.holding }

// Cancelled reports whether the consumer has been removed, or its queue deleted.
func (c *Consumer) Cancelled() bool { return c.cancelled }

func (c *Consumer) selective() bool { return c.Selector != nil || c.MaxBytes > 0 }

func (c *Consumer) freeSlots() int {
	free := c.Receiver.FreeSlots()
	if c.Prefetch > 0 && !c.AutoAck {
		free = min(free, c.Prefetch-c.holding)
	}
	return max(free, 0)
}

func (c *Consumer) full() bool { return c.Prefetch > 0 && !c.AutoAck && c.holding >= c.Prefetch }

// SetPrefetch changes the consumer's limit on unsettled deliveries.
func (c *Consumer) SetPrefetch(count int) {
	if c.Prefetch = count; c.full() {
		c.queue.consumers.open.remove(&c.inOpen)
	} else if !c.Browses {
		c.queue.consumers.reopen(c)
	}
	c.queue.Touch()
}

// Consumers yields the queue's consumers, oldest first. The loop may remove the one that it is given.
func (q *Queue) Consumers(yield func(*Consumer) bool) { q.consumers.all.each(yield) }

// ConsumerCount leaves out browsers.
func (q *Queue) ConsumerCount() int { return q.consumers.all.count }

// OldestConsumer is nil if there is none.
func (q *Queue) OldestConsumer() *Consumer {
	if first := q.consumers.all.first; first != nil {
		return first.consumer
	}
	return nil
}

// AddConsumer starts delivering to a consumer. Only a stream looks at start.
func (q *Queue) AddConsumer(tx *store.Tx, c *Consumer, start Start) {
	if c.queue = q; c.Browses {
		q.Browser.consumers.push(&c.inAll, c)
		return
	}
	q.consumers.add(c)
	if q.Touch(); q.Spec.Is(routing.Stream) {
		c.readKey = q.timeline().seek(tx, start)
	} else {
		q.gate.open(tx)
	}
}

// RemoveConsumer stops delivering to a consumer. What it holds stays unsettled.
func (q *Queue) RemoveConsumer(tx *store.Tx, c *Consumer) {
	if c.cancelled = true; c.Browses {
		q.Browser.consumers.remove(&c.inAll)
		return
	}
	q.consumers.remove(c)
	if q.Use(tx); q.ConsumerCount() == 0 {
		q.gate.shut(tx)
	}
}

// Delivery is a message that has been handed out.
type Delivery struct {
	Held    Held
	Message message.Message
	Headers []byte // encoded fields to add to its headers; usually nil
	Born    time.Duration
	// AwaitsCount is set for a redelivery whose count should reach the disk before the consumer has it.
	AwaitsCount bool
	// Failures is how many earlier deliveries ended in anything but Release. Where nothing has counted them, it is 0 or 1.
	Failures uint32
}

// Held is the right to settle a delivery. Settling the zero value does nothing.
type Held struct {
	queue    *Queue
	level    *level // nil for a stream, which keeps the message
	group    *group
	consumer *Consumer // nil for a Get, and where no ack is needed
	key      uint64
	size     int // of its body
	autoAck  bool
	seen     bool // it was a redelivery
}

// Position is the message's number in its queue, which no restart changes. It is 0 in a stream.
func (h Held) Position() uint64 { return h.key }

// QueueName names the queue that the message came from.
func (h Held) QueueName() string { return h.queue.Name() }

// Frees reports whether an ack removes the message, and the size of its body.
func (h Held) Frees() (bytes int, removes bool) { return h.size, h.level != nil }

// Settle carries out a verdict on the delivery. It must be called only once.
func (h Held) Settle(tx *store.Tx, verdict Verdict) {
	if taker := h.consumer; taker != nil {
		if taker.holding--; taker.holding == taker.Prefetch-1 {
			h.queue.consumers.reopen(taker)
		}
	}
	q := h.queue
	if q == nil || q.deleted {
		return
	}
	if verdict == Ack && !h.autoAck {
		q.stats.traffic.Acked++
	}
	q.Touch()
	q.consumers.leaveGroup(h.group)
	if h.level == nil {
		return
	}
	q.held--
	if verdict == Ack {
		q.remove(tx, h.level, h.key)
		return
	}
	back := verdict == Requeue || verdict == Release || verdict == Retry
	if back && !q.returns.countReturn(tx, h, verdict) {
		q.refilled = true
		q.Limit.readyBytes += int64(h.size)
		h.level.requeue(h.key)
		return
	}
	switch entry, ok := tx.Next(h.level.list, h.key-1); {
	case !ok:
	case verdict == Unfit && q.owner.Park(tx, entry):
		q.remove(tx, h.level, h.key)
	case back:
		q.kill(tx, item{Entry: entry, level: h.level}, reasonDeliveryLimit)
	default:
		q.kill(tx, item{Entry: entry, level: h.level}, ReasonRejected)
	}
}
