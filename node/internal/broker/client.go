package broker

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/node/internal/acl"
	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/wake"
)

// Client is one connection to a vhost. It owns exclusive queues, channels and an outbox of events.
type Client struct {
	outbox
	broker *Broker
	vhost  *vhosts.Vhost
	pacer  *pacer // the vhost's
	owner  *vhosts.Owner

	granted atomic.Pointer[acl.Rights]

	channels      []*Channel
	reservedBytes int
	blocked       int // publishers that wait for the disk or a backlog
	closed        bool
	onClose       []func()
}

// Connect admits a client to a vhost.
func (b *Broker) Connect(vhostName string) (*Client, error) { return b.connect(vhostName, false) }

func (b *Broker) connect(vhostName string, limited bool) (client *Client, err error) {
	b.store.Update(func(*store.Tx) {
		host := b.Vhosts.Find(vhostName)
		if host == nil {
			err = errs.Newf(errs.NotFound, "vhost %s not found", vhostName)
			return
		}
		if limited {
			if err = host.Quota.Admit(quota.Connections, 1); err != nil {
				return
			}
		}
		host.Quota.Count(quota.Connections, 1)
		if b.pacers[host] == nil {
			b.pacers[host] = &pacer{limits: host.Quota, alarms: b.Vhosts.Alarms}
		}
		client = &Client{broker: b, vhost: host, pacer: b.pacers[host], owner: host.NewOwner(), outbox: outbox{quota: host.Quota, ready: wake.NewSignal()}}
		client.granted.Store(b.Binders.Rights(host, acl.Permit{}))
	})
	return client, err
}

// Take returns the waiting events, and makes room for more. It reuses spent,
// the slice from the previous call. It may wait briefly for the disk.
func (c *Client) Take(spent []Event) (events []Event) {
	clear(spent)
	var counted chan struct{}
	c.broker.store.Update(func(tx *store.Tx) {
		var awaitsCount bool
		if events, awaitsCount = c.take(tx, spent); awaitsCount {
			counted = syncOrStallSignal(tx)
		}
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
// It works in steps: first what the client held is requeued, and then its consumers and queues go.
func (c *Client) Close() {
	var after []func()
	c.broker.inSteps(func(tx *store.Tx, budget *quota.Step) (done bool) {
		if !c.closed {
			c.closed = true
			c.vhost.Quota.Count(quota.Connections, -1)
			c.release(c.reservedBytes)
			for _, channel := range c.channels {
				channel.stop(tx)
			}
		}
		for _, channel := range c.channels {
			if !channel.requeueSome(tx, budget) {
				return false
			}
		}
		for len(c.channels) > 0 {
			if !c.channels[0].closeStep(tx, budget) {
				return false
			}
		}
		if !c.owner.Release(tx, budget) {
			return false
		}
		c.Written()
		after, c.onClose = c.onClose, nil
		return true
	})
	for _, fn := range after {
		fn()
	}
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
