package broker

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/node/internal/errs"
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
	Noted // Note, posted by the front end itself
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

// Client is one connection to a vhost. It owns exclusive queues, channels and an outbox of events.
type Client struct {
	broker *Broker
	vhost  *vhost
	ready  wake.Signal

	granted atomic.Pointer[rights]

	channels      []*Channel
	exclusive     map[*Queue]struct{}
	outbox        []Event
	outboxBytes   int
	writing       atomic.Int64 // bytes that were taken and are yet to be written
	reservedBytes int
	stalled       stalled       // by a full outbox
	drained       chan struct{} // closed at the next Take, if a publisher waits for it
	blocked       int           // publishers that wait for the disk or a backlog
	closed        bool
	onClose       []func()
}

// Connect admits a client to a vhost.
func (b *Broker) Connect(vhostName string) (*Client, error) { return b.connect(vhostName, false) }

func (b *Broker) connect(vhostName string, limited bool) (client *Client, err error) {
	b.store.Update(func(*store.Tx) {
		host := b.vhosts[vhostName]
		if host == nil {
			err = errs.Newf(errs.NotFound, "vhost %s not found", vhostName)
			return
		}
		if limited {
			if err = host.quota.Admit(quota.Connections, 1); err != nil {
				return
			}
		}
		host.quota.Count(quota.Connections, 1)
		client = &Client{broker: b, vhost: host, ready: wake.NewSignal()}
		client.granted.Store(&rights{vhost: host})
	})
	return client, err
}

// Ready receives a value when Take may have events. Asking for it says that the last ones are Written.
func (c *Client) Ready() <-chan struct{} {
	c.Written()
	return c.ready
}

// Take returns the waiting events, and makes room for more. It reuses spent,
// the slice from the previous call. It may wait briefly for the disk.
func (c *Client) Take(spent []Event) (events []Event) {
	clear(spent)
	var counted chan struct{}
	c.broker.store.Update(func(tx *store.Tx) {
		c.vhost.quota.AddMemory(-c.outboxBytes)
		c.setWriting(c.outboxBytes)
		events, c.outbox, c.outboxBytes = c.outbox, spent[:0], 0
		for i := range events {
			if events[i].autoAck.Settle(tx, queue.Ack); events[i].awaitsCount && counted == nil {
				counted = syncOrStallSignal(tx)
			}
		}
		if c.drained != nil {
			close(c.drained)
			c.drained = nil
		}
		c.stalled.resume(tx, func() bool { return !c.behind() })
	})
	if counted != nil {
		c.broker.awaitCounts(counted)
	}
	return events
}

// Post puts a value of the front end's own behind the events so far, as a
// Noted event. The front end bounds how many it has waiting.
func (c *Client) Post(note any) {
	c.broker.store.Update(func(*store.Tx) { c.post(Event{Kind: Noted, Note: note}) })
}

// OnClose adds a function for Close to call once, outside the store's lock.
func (c *Client) OnClose(fn func()) {
	c.broker.store.Update(func(*store.Tx) { c.onClose = append(c.onClose, fn) })
}

// Close ends every channel and deletes the client's exclusive queues. Noted events can still be taken.
func (c *Client) Close() {
	var after []func()
	c.broker.store.Update(func(tx *store.Tx) {
		if !c.closed {
			c.vhost.quota.Count(quota.Connections, -1)
		}
		c.closed = true
		c.release(c.reservedBytes)
		c.Written()
		after, c.onClose = c.onClose, nil
		for _, channel := range slices.Clone(c.channels) {
			channel.close(tx)
		}
		c.stopExpecting(nil)
		for queue := range c.exclusive {
			c.vhost.deleteQueue(tx, queue)
		}
	})
	for _, fn := range after {
		fn()
	}
}

func (c *Client) post(event Event) {
	c.outbox = append(c.outbox, event)
	bytes := len(event.Message.Body) + len(event.Message.Properties)
	c.outboxBytes += bytes
	c.vhost.quota.AddMemory(bytes)
	if len(c.outbox) == 1 {
		c.ready.Raise()
	}
}

func (c *Client) full(times int) bool {
	return len(c.outbox) >= times*outboxEvents || c.outboxBytes >= times*outboxBytes
}

// awaitCounts holds redeliveries back until their counts are on disk, so that a message which takes the whole machine
// down is stopped too. It gives up on a disk that does not answer, because consumers must be able to drain that.
func (b *Broker) awaitCounts(synced <-chan struct{}) {
	timer := time.NewTimer(diskTimeout)
	defer timer.Stop()
	select {
	case <-synced:
	case <-timer.C:
	case <-b.closed:
	}
}

// Sync returns once all that the client has done is on disk.
func (c *Client) Sync(ctx context.Context) error {
	synced := make(chan struct{})
	c.broker.store.Update(func(tx *store.Tx) { tx.AfterSync(func(*store.Tx) { close(synced) }) })
	return c.broker.wait(ctx, synced)
}

// PostSynced is Post, once all that the client has done is on disk. Such notes keep their order.
func (c *Client) PostSynced(note any) {
	c.broker.store.Update(func(tx *store.Tx) {
		tx.AfterSync(func(*store.Tx) { c.post(Event{Kind: Noted, Note: note}) })
	})
}

// SyncOrStall is Sync for consumers, who must be able to drain a disk that cannot be written.
func (c *Client) SyncOrStall(ctx context.Context) error {
	var synced chan struct{}
	c.broker.store.Update(func(tx *store.Tx) { synced = syncOrStallSignal(tx) })
	return c.broker.wait(ctx, synced)
}

func syncOrStallSignal(tx *store.Tx) chan struct{} {
	synced := make(chan struct{})
	tx.AfterSyncOrStall(func(*store.Tx) { close(synced) })
	return synced
}
