package bridge

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
	"github.com/ferrymq/ferry/topology/match"
)

// One transaction moves about this much from each queue.
const (
	stepMessages = 1024
	stepBytes    = 1 << 20
)

// turnBytes bounds what one transaction moves from all queues together.
const turnBytes = 16 << 20

var anywhere = []string{federation.Anywhere}

func shovelTakes(shovel *topology.Shovel, exchangeType string, r *broker.Plan) bool {
	switch {
	case shovel.FromAll:
		return true
	case exchangeType == routing.Topic:
		return r.AnyKey(func(key string) bool { return match.Topic(shovel.FromKey, key) })
	}
	return exchangeType != routing.Direct || r.AnyKey(func(key string) bool { return key == shovel.FromKey })
}

func (j *journey) carriedBy(site string, shovel *topology.Shovel) bool {
	return j != nil && slices.Contains(j.shovels, stop{site, shovel.Lane})
}

func consignment(shovel *topology.Shovel, key string) federation.Consignment {
	c := federation.Consignment{Lane: shovel.Lane, To: shovel.ToSites, Subject: key}
	if len(c.To) > 1 {
		c.To = anywhere
	}
	if shovel.RewriteKey {
		c.Subject = shovel.ToKey
	}
	return c
}

// shovel addresses a message to the shovel's target, and puts it on the shovel's lane.
func (b *Bridge) shovel(tx *store.Tx, shovel *topology.Shovel, message message.Message, earlier *journey, born time.Duration) {
	c, message := b.readdress(shovel, message, earlier)
	b.send(tx, c.Lane, c.To, message, born)
}

// readdress gives a message as it is on a shovel's lane. That is valid until the next call.
func (b *Bridge) readdress(shovel *topology.Shovel, message message.Message, earlier *journey) (federation.Consignment, message.Message) {
	next := journey{vhost: shovel.ToVhost, queue: shovel.ToQueue, moved: true}
	b.trail = b.trail[:0]
	if earlier != nil {
		b.trail = append(b.trail, earlier.shovels...)
	}
	if !earlier.carriedBy(b.site, shovel) {
		b.trail = append(b.trail, stop{b.site, shovel.Lane})
	}
	next.shovels = b.trail
	b.notes = next.append(b.notes[:0])
	c := consignment(shovel, message.Key)
	if shovel.ToQueue == "" {
		message.Exchange = shovel.ToExchange
	}
	message.Key, message.Journey = c.Subject, b.notes
	return c, message
}

// shovelAgain hands a message back to the shovel that owns a lane, if there still is one.
func (b *Bridge) shovelAgain(tx *store.Tx, lane string, message message.Message, born time.Duration) bool {
	at := slices.IndexFunc(b.part.Shovels, func(s topology.Shovel) bool { return s.Lane == lane })
	if at >= 0 {
		earlier, _ := decodeJourney(message.Journey) // at worst the trail is forgotten
		b.shovel(tx, &b.part.Shovels[at], message, &earlier, born)
	}
	return at >= 0
}

// runShovels empties each shovel's source queue into its lane, while that has room.
// Shovels that share a queue compete for it, like consumers.
func (b *Bridge) runShovels(tx *store.Tx) {
	count := len(b.part.Shovels)
	b.shovelTurn++
	for i := range count {
		shovel := &b.part.Shovels[(b.shovelTurn+i)%count]
		if shovel.FromQueue == "" {
			continue
		}
		b.move(tx, b.broker.Watch(tx, shovel.Vhost, shovel.FromQueue), func(message message.Message, born time.Duration) bool {
			earlier, _ := decodeJourney(message.Journey)
			if earlier.carriedBy(b.site, shovel) {
				// A replay puts it back in this queue alone, with a clean trail.
				message.Journey = (&journey{vhost: shovel.Vhost}).asWork(shovel.FromQueue).append(nil)
				parcel := federation.Parcel{Origin: b.site, Lane: shovel.Lane, Born: born}
				return b.parkIfRoom(tx, parcel, "it came back to a shovel that had already carried it", message)
			}
			if ok, _ := b.lanes.Offer(tx, consignment(shovel, message.Key), sizeOf(&message)); !ok {
				return false
			}
			b.shovel(tx, shovel, message, &earlier, born)
			return true
		})
	}
}

// move offers one step of a queue's messages to take. The queue's own change then rouses the worker for the next.
func (b *Bridge) move(tx *store.Tx, queue *broker.Queue, take taker) {
	if queue != nil {
		b.moveBy(tx, queue.Move, take)
	}
}

// taker accepts or declines a message that is leaving its queue.
type taker = func(message message.Message, born time.Duration) bool

func (b *Bridge) moveBy(tx *store.Tx, next func(*store.Tx, taker) bool, take taker) {
	if b.movedBytes >= turnBytes {
		b.rouse()
		return
	}
	limit := b.movedBytes + stepBytes
	measured := func(message message.Message, born time.Duration) bool {
		taken := b.broker.MayMove(tx, sizeOf(&message)) && take(message, born)
		if taken {
			b.movedBytes += sizeOf(&message)
		}
		return taken
	}
	for moved := 0; moved < stepMessages && b.movedBytes < limit; moved++ {
		if !next(tx, measured) {
			return
		}
	}
}
