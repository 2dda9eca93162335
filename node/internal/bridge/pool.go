package bridge

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/props"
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
	grants map[string]uint64 // what each site may still be sent

	asking    bool            // our own grants stand
	owed      map[string]bool // sites that need a fresh one
	busySince time.Duration   // 0: not busy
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
		if !slices.Contains(shared.Sites, b.site) {
			continue
		}
		p := &pool{SharedQueue: shared, grants: map[string]uint64{}, owed: map[string]bool{}}
		for _, site := range p.To {
			p.grants[site] = number(tx, storeKey(grantPrefix, site, p.resource()))
		}
		_, p.asking = tx.Get(storeKey(askingPrefix, "", p.resource()))
		for _, site := range p.From {
			p.owed[site] = true
		}
		b.pools = append(b.pools, p)
	}
}

// setGrant stores a grant even for a queue that is not shared here yet: the site that gave it may be a topology ahead.
func (b *Bridge) setGrant(tx *store.Tx, site string, queue resource, count uint64) {
	if key := storeKey(grantPrefix, site, queue); count == 0 {
		tx.Delete(key)
	} else {
		tx.Put(key, binary.AppendUvarint(nil, count))
	}
	if p := b.pool(queue); p != nil && slices.Contains(p.To, site) {
		p.grants[site] = count
	}
}

// handOver sends what local consumers cannot take to the nearest site that is up and wants it.
func (b *Bridge) handOver(tx *store.Tx, p *pool) {
	queue := b.broker.Watch(tx, p.Vhost, p.Name)
	if queue == nil {
		return
	}
	if appetite := queue.Appetite(tx); appetite.Ready == 0 || appetite.FreeSlots > 0 {
		return
	}
	hungry := slices.DeleteFunc(slices.Clone(p.To), func(site string) bool { return p.grants[site] == 0 })
	for {
		site, live := b.nearest(tx, hungry)
		if !live {
			return
		}
		to, left := []string{site}, p.grants[site]
		b.move(tx, queue, func(message broker.Message, born time.Duration) bool {
			c := federation.Consignment{Lane: p.Lane, To: to, Subject: message.Key}
			if ok, _ := b.lanes.Offer(tx, c, sizeOf(&message)); !ok || left == 0 {
				return false
			}
			earlier, _ := decodeJourney(message.Journey) // at worst the trail is forgotten
			earlier.vhost = p.Vhost
			b.notes = earlier.asWork(p.Name).append(b.notes[:0])
			message.Journey = b.notes
			b.send(tx, p.Lane, to, message, born)
			left--
			return true
		})
		if left != p.grants[site] {
			b.setGrant(tx, site, p.resource(), left)
			return // the queue's change brings the worker back for more
		}
		hungry = slices.DeleteFunc(hungry, func(other string) bool { return other == site })
	}
}

// askForWork grants or withdraws credit. It returns how soon it wants another look, or zero.
func (b *Bridge) askForWork(tx *store.Tx, p *pool) (wait time.Duration) {
	var appetite broker.Appetite
	if queue := b.broker.Watch(tx, p.Vhost, p.Name); queue != nil {
		appetite = queue.Appetite(tx)
	}
	key := storeKey(askingPrefix, "", p.resource())
	if spare := appetite.FreeSlots - appetite.Ready; spare > 0 {
		to := slices.DeleteFunc(slices.Clone(p.From), func(site string) bool { return p.asking && !p.owed[site] })
		if !p.asking {
			tx.Put(key, []byte{1})
		}
		p.asking, p.busySince = true, 0
		clear(p.owed)
		b.signal(tx, to, signalGrant, p.resource(), props.Table{{Name: "count", Value: int64(min(spare, maxGrant))}})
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
	p.asking, p.busySince = false, 0
	tx.Delete(key)
	b.signal(tx, p.From, signalGrant, p.resource(), props.Table{{Name: "count", Value: int64(0)}})
	return 0
}
