package broker

import (
	"cmp"
	"math"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// fairShare is how much, of what the other vhosts leave, one may take by default. However many flood, some is always left.
const fairShare = 0.75

// account is the limits of the node or of one vhost, and its running totals.
type account struct {
	limits       quota.Limits
	counts       [quota.Resources]int64 // of those that are counted as they come and go
	hitAt        [quota.Resources]time.Time
	hits         [quota.Resources]int64
	writing      atomic.Int64 // memory that front ends have taken and not yet written
	blockedBytes int64        // memory that publishers hold while they are blocked

	publishes, deliveries pace
}

// SetLimits replaces the limits of the node and of its vhosts. What is already over one stays. Call it again when there are new vhosts.
func (b *Broker) SetLimits(tx *store.Tx, node quota.Limits, ofVhost func(name string) quota.Limits) {
	b.quota.limits = node
	for name, host := range b.vhosts {
		host.quota.limits = ofVhost(name)
	}
	b.quota.publishes.setRate(node[quota.PublishRate])
	sameRate := b.quota.deliveries.rate == node[quota.DeliverRate]
	b.quota.deliveries.setRate(node[quota.DeliverRate])
	for _, host := range b.vhosts {
		if !sameRate {
			host.deliveryBookedAt = time.Time{}
		}
		host.applyLimits()
		host.resumeDeliveries(tx)
	}
	if b.limitsChanged != nil {
		close(b.limitsChanged)
		b.limitsChanged = nil
	}
	b.recheckDisk(tx)
}

// applyLimits works out what the path of each message looks at.
func (v *vhost) applyLimits() {
	v.maxBodyBytes.Store(int64(min(v.limit(quota.MessageSize), v.broker.limit(quota.MessageSize))))
	v.quota.publishes.setRate(v.limit(quota.PublishRate))
	v.quota.deliveries.setRate(v.limit(quota.DeliverRate))
	v.publishesPaced.Store(v.limit(quota.PublishRate) > 0)
	v.deliveriesPaced = v.limit(quota.DeliverRate) > 0
	v.calmBytes = int64(v.broker.limit(quota.Memory) * fairShare / 2)
	if own := v.quota.limits[quota.Memory]; own > 0 {
		v.calmBytes = min(v.calmBytes, int64(own/2))
	}
	v.disk.allowance = 0
}

// limit is zero if there is none.
func (b *Broker) limit(r quota.Resource) float64 {
	limit := cmp.Or(b.quota.limits[r], quota.DefaultLimits[r])
	if r == quota.MessageSize { // a larger one would wait for the disk for ever
		return min(limit, float64(b.store.MaxBodyBytes()))
	}
	return limit
}

func (v *vhost) limit(r quota.Resource) float64 {
	b := v.broker
	switch node := b.limit(r); {
	case v.quota.limits[r] > 0:
		return v.quota.limits[r]
	case len(b.vhosts) == 1 || r == quota.MessageSize || node == 0:
		return node
	case r == quota.PublishRate || r == quota.DeliverRate:
		return node * fairShare
	default:
		return shareOf(node, v.usedByOthers(r))
	}
}

func shareOf(node float64, usedByOthers int64) float64 {
	return max(math.Ceil(fairShare*(node-float64(usedByOthers))), 1)
}

// usedByOthers counts no vhost's memory past the most that it may have, since one message may pass that alone.
func (v *vhost) usedByOthers(r quota.Resource) (total int64) {
	b := v.broker
	if r != quota.Memory {
		return b.use(r) - v.use(r)
	}
	for _, other := range b.vhosts {
		if other != v {
			total += min(other.use(r), int64(cmp.Or(other.quota.limits[r], fairShare*b.limit(r))))
		}
	}
	return total
}

// Share is how many the client's vhost may have of something that a front end limits for the whole node.
func (c *Client) Share(limit, usedByOthers int) (share int) {
	c.broker.store.Update(func(*store.Tx) {
		if share = limit; len(c.broker.vhosts) > 1 {
			share = int(shareOf(float64(limit), int64(usedByOthers)))
		}
	})
	return share
}

func (b *Broker) use(r quota.Resource) (total int64) {
	switch r {
	case quota.Memory:
		return b.quota.memory()
	case quota.Disk:
		return b.store.Health().LiveBytes
	}
	for _, host := range b.vhosts {
		total += host.use(r)
	}
	return total
}

func (v *vhost) use(r quota.Resource) int64 {
	switch r {
	case quota.Memory:
		return v.quota.memory()
	case quota.Disk:
		return v.disk.usedBytes
	case quota.Queues:
		return int64(len(v.queues))
	case quota.Exchanges:
		return int64(len(v.exchanges) - standardExchanges)
	}
	return v.quota.counts[r]
}

// exceeded names the quota, if any, that leaves no room for more of a resource.
func (v *vhost) exceeded(r quota.Resource, more int64) (over *account, limit float64) {
	b := v.broker
	if limit = b.limit(r); float64(v.usedByOthers(r)+v.use(r)+more) > limit {
		return &b.quota, limit
	}
	if limit = v.limit(r); float64(v.use(r)+more) > limit {
		return &v.quota, limit
	}
	return nil, 0
}

// admit refuses a client one more of something that is counted, if that would pass a limit.
func (v *vhost) admit(r quota.Resource, more int64) error {
	over, limit := v.exceeded(r, more)
	if over == nil {
		return nil
	}
	v.noteHit(over, r)
	return errs.Newf(errs.OverLimit, "%s has reached its limit of %.0f %s", v.describe(over), limit, r)
}

func (v *vhost) describe(q *account) string {
	if q == &v.quota {
		return "vhost '" + v.name + "'"
	}
	return "this node"
}

// hitMemory is how long a limit shows as reached after it has held something back.
const hitMemory = 10 * time.Second

func (v *vhost) noteHit(q *account, r quota.Resource) {
	if q.hits[r]++; !q.wasHit(r) {
		v.broker.logger.Warn("a limit is holding clients back", "limit", r.String(), "of", v.describe(q))
	}
	q.hitAt[r] = time.Now()
}

func (q *account) wasHit(r quota.Resource) bool {
	return !q.hitAt[r].IsZero() && time.Since(q.hitAt[r]) < hitMemory
}

// Admit is Connect for a client that the limit on connections may refuse.
func (b *Broker) Admit(vhostName string) (*Client, error) { return b.connect(vhostName, true) }

// OpenChannel is NewSession for a session that the client asks for, and that counts against the limit on channels.
func (c *Client) OpenChannel(id int) (session *Channel, err error) {
	c.broker.store.Update(func(*store.Tx) {
		if err = c.vhost.admit(quota.Channels, 1); err == nil {
			session = c.newChannelLocked(id)
			if session.counted = !session.closed; session.counted {
				c.vhost.quota.counts[quota.Channels]++
			}
		}
	})
	return session, err
}

// MaxBodyBytes is the largest body that the client may publish now.
func (c *Client) MaxBodyBytes() int { return int(c.vhost.maxBodyBytes.Load()) }

// CheckSize refuses a body past that limit, so that a front end need not read it.
func (c *Client) CheckSize(bodyBytes uint64) (err error) {
	if bodyBytes > uint64(c.MaxBodyBytes()) {
		c.broker.store.Update(func(*store.Tx) { err = c.vhost.refuseSize(bodyBytes) })
	}
	return err
}

func (v *vhost) refuseSize(bodyBytes uint64) error {
	over := &v.broker.quota
	if v.limit(quota.MessageSize) < v.broker.limit(quota.MessageSize) {
		over = &v.quota
	}
	v.noteHit(over, quota.MessageSize)
	return errs.Newf(errs.TooLarge, "message size %d is larger than max size %d", bodyBytes, v.maxBodyBytes.Load())
}

// weightOf is how many bindings one counts for, since each word of its key and each argument takes memory.
func weightOf(key, identity string) int64 {
	return int64(1 + strings.Count(key, ".")/16 + len(identity)/1024)
}

// admitBinding lets a binding that exists be made again.
func (v *vhost) admitBinding(spec routing.BindingSpec) error {
	if v.exchanges[spec.Source].outgoing[spec.Identity()] != nil {
		return nil
	}
	return v.admit(quota.Bindings, weightOf(spec.Key, spec.Identity()))
}

var standardExchanges = len(routing.StandardExchanges())
