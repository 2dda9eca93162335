package broker

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
)

// Inventory describes the vhosts, and the clients' consumers in them.
type Inventory struct{ *vhosts.Inventory }

// ConsumerDetails is a consumer at one moment.
type ConsumerDetails struct {
	Vhost    string
	Spec     ConsumerSpec
	Client   *Client
	Channel  int
	Prefetch int
	Holding  int           // unsettled deliveries
	Timeout  time.Duration // 0: none
	Standby  bool          // another is its queue's single active consumer
}

// ChannelDetails is a channel at one moment.
type ChannelDetails struct {
	ID, Consumers, Unacked, Unconfirmed, Prefetch int
	Confirming, Transactional                     bool
}

// Consumers describes the consumers of queues, by vhost and queue.
func (inv Inventory) Consumers(scope vhosts.Scope) (all []ConsumerDetails) {
	inv.EachQueue(scope, func(q *vhosts.Queue) { all = appendConsumers(all, q, math.MaxInt) })
	slices.SortStableFunc(all, func(a, b ConsumerDetails) int {
		return cmp.Or(cmp.Compare(a.Vhost, b.Vhost), cmp.Compare(a.Spec.Queue, b.Spec.Queue))
	})
	return all
}

// ConsumersOf lists the first few consumers of one queue, and counts them all.
func (inv Inventory) ConsumersOf(vhost, name string, limit int) (some []ConsumerDetails, total int) {
	if vhost != "" && name != "" {
		inv.EachQueue(vhosts.Scope{Vhost: vhost, Name: name}, func(q *vhosts.Queue) { some, total = appendConsumers(nil, q, limit), q.ConsumerCount() })
	}
	return some, total
}

func appendConsumers(all []ConsumerDetails, q *vhosts.Queue, limit int) []ConsumerDetails {
	for each := range q.Consumers {
		if limit--; limit < 0 {
			break
		}
		c := consumerOf(each)
		spec := c.spec
		spec.Queue = q.Name()
		standby := routing.ValueOf(q.Spec.SingleActive) && each != q.OldestConsumer()
		all = append(all, ConsumerDetails{q.Host.Name, spec, c.channel.client, c.channel.ID, c.Prefetch, c.Holding(), c.timeout(), standby})
	}
	return all
}

// Describe lists a client's channels, and says whether it waits for room to publish.
func (c *Client) Describe() (channels []ChannelDetails, blocked bool) {
	c.broker.store.Update(func(*store.Tx) {
		blocked = c.blocked > 0
		for _, s := range c.channels {
			channels = append(channels, ChannelDetails{s.ID, len(s.consumers), s.holding(), s.unconfirmed(), s.consumerPrefetch, s.confirming, s.transaction != nil})
		}
	})
	return channels, blocked
}
