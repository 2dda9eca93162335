package bridge

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// A shared queue moves work only on credit. A site whose consumers are idle
// grants each other site as many messages as they could take, and renews the
// grant of a site that has used some. With no idle consumer there are no
// grants, so nothing bounces.
const (
	maxGrant = 1024
	// busyPatience is how long consumers stay busy before their grants are withdrawn.
	busyPatience = time.Second

	grantPrefix  = "bridge/grant/"
	askingPrefix = "bridge/asking/"
)

// pool is a shared queue that this site takes part in.
type pool struct {
	topology.SharedQueue
	subject resource          // what its grants are filed under
	grants  map[string]uint64 // what each site may still be sent

	asking    bool            // our own grants stand
	owed      map[string]bool // sites that need a fresh one
	busySince time.Duration   // 0: not busy

	share   *share         // nil unless it is a subscription's
	unspent map[string]int // for that: how much more each site may send before its grant is renewed
}

func (p *pool) resource() resource { return resource{p.Vhost, p.Name} }

func (b *Bridge) pool(queue resource) *pool {
	for _, p := range b.pools {
		if p.resource() == queue {
			return p
		}
	}
	return nil
}

func (b *Bridge) joinPools(tx *store.Tx) {
	b.pools = nil
	for _, shared := range b.part.SharedQueues {
		if slices.Contains(shared.Sites, b.site) {
			b.pools = append(b.pools, newPool(tx, shared, resource{shared.Vhost, shared.Name}))
		}
	}
}

func newPool(tx *store.Tx, shared topology.SharedQueue, subject resource) *pool {
	p := &pool{SharedQueue: shared, subject: subject, grants: map[string]uint64{}, owed: map[string]bool{}}
	for _, site := range p.To {
		p.grants[site] = number(tx, storeKey(grantPrefix, site, subject))
	}
	_, p.asking = tx.Get(storeKey(askingPrefix, "", subject))
	for _, site := range p.From {
		p.owed[site] = true
	}
	return p
}

// spend notes a message from a site. Its grant is renewed when half has been used, so a trickle costs few signals.
func (p *pool) spend(site string) {
	if p.unspent[site]--; p.unspent[site] <= 0 {
		p.owed[site] = true
	}
}

func (b *Bridge) queueOf(tx *store.Tx, p *pool) *broker.Queue {
	if p.share != nil {
		return b.broker.SubscriptionQueue(tx, p.Vhost, p.share.name)
	}
	return b.broker.Watch(tx, p.Vhost, p.Name)
}

// setGrant stores a grant even for a queue that is not shared here yet: the site that gave it may be a topology ahead.
func (b *Bridge) setGrant(tx *store.Tx, site string, queue resource, count uint64) {
	if key := storeKey(grantPrefix, site, queue); count == 0 {
		tx.Delete(key)
	} else {
		tx.Put(key, binary.AppendUvarint(nil, count))
	}
	p := b.pool(queue)
	if c := b.shares.claims[queue]; c != nil && b.shares.of(c).current == c {
		p = b.shares.of(c).pool
		b.review(b.shares.of(c))
	}
	if p != nil && slices.Contains(p.To, site) {
		p.grants[site] = count
	}
}

// handOver sends what local consumers cannot take to the nearest site that is up and wants it.
func (b *Bridge) handOver(tx *store.Tx, p *pool) {
	queue := b.queueOf(tx, p)
	if queue == nil {
		return
	}
	if appetite := queue.Credit(tx); appetite.Ready == 0 || appetite.FreeSlots > 0 {
		return
	}
	hungry := slices.DeleteFunc(slices.Clone(p.To), func(site string) bool { return p.grants[site] == 0 })
	for {
		site, live := b.nearest(tx, hungry)
		if !live {
			return
		}
		to, left := []string{site}, p.grants[site]
		next := queue.Move
		if p.share != nil {
			next = func(tx *store.Tx, take taker) bool { return b.moveShared(tx, p.share, queue, site, take) }
		}
		b.moveBy(tx, next, func(message message.Message, born time.Duration) bool {
			c := federation.Consignment{Lane: p.Lane, To: to, Subject: message.Key}
			if ok, _ := b.lanes.Offer(tx, c, sizeOf(&message)); !ok || left == 0 {
				return false
			}
			earlier, _ := decodeJourney(message.Journey) // at worst the trail is forgotten
			earlier.vhost = p.Vhost
			work := earlier.asWork(p.Name)
			work.returns = message.Returns
			if p.share != nil {
				work.claim = stop{b.feeder(&earlier), p.share.current.id}
			}
			b.notes = work.append(b.notes[:0])
			message.Journey = b.notes
			b.send(tx, p.Lane, to, message, born)
			left--
			return true
		})
		if left != p.grants[site] {
			b.setGrant(tx, site, p.subject, left)
			return // the queue's change brings the worker back for more
		}
		hungry = slices.DeleteFunc(hungry, func(other string) bool { return other == site })
	}
}

// askForWork grants or withdraws credit. It returns how soon it wants another look, or zero.
func (b *Bridge) askForWork(tx *store.Tx, p *pool) (wait time.Duration) {
	var appetite queue.Credit
	if queue := b.queueOf(tx, p); queue != nil {
		appetite = queue.Credit(tx)
	}
	if spare := appetite.FreeSlots - appetite.Ready; spare > 0 {
		to := slices.DeleteFunc(slices.Clone(p.From), func(site string) bool { return p.asking && !p.owed[site] })
		if !p.asking {
			tx.Put(storeKey(askingPrefix, "", p.subject), []byte{1})
		}
		p.asking, p.busySince = true, 0
		clear(p.owed)
		for i := 0; p.share != nil && i < len(to); i++ {
			p.unspent[to[i]] = min(spare, maxGrant) / 2
		}
		b.signal(tx, to, signalGrant, p.subject, props.Table{{Name: "count", Value: int64(min(spare, maxGrant))}})
		return 0
	}
	if !p.asking {
		return 0
	}
	if appetite.Consumers > 0 {
		if p.busySince == 0 {
			p.busySince = max(tx.Now(), 1)
		}
		if wait = p.busySince + busyPatience - tx.Now(); wait > 0 {
			return wait
		}
	}
	b.stopAsking(tx, p)
	return 0
}

func (b *Bridge) stopAsking(tx *store.Tx, p *pool) {
	if p.asking {
		p.asking, p.busySince = false, 0
		tx.Delete(storeKey(askingPrefix, "", p.subject))
		b.signal(tx, p.From, signalGrant, p.subject, props.Table{{Name: "count", Value: int64(0)}})
	}
}
