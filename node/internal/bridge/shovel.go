package bridge

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
	"github.com/ferrymq/ferry/topology/match"
)

// One transaction moves about this much from each queue.
const (
	stepMessages = 1024
	stepBytes    = 1 << 20
)

var anywhere = []string{federation.Anywhere}

func shovelTakes(shovel *topology.Shovel, exchangeType, key string) bool {
	switch {
	case shovel.FromAll:
		return true
	case exchangeType == broker.Topic:
		return match.Topic(shovel.FromKey, key)
	}
	return exchangeType != broker.Direct || shovel.FromKey == key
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
func (b *Bridge) shovel(tx *store.Tx, shovel *topology.Shovel, message broker.Message, earlier *journey, born time.Duration) {
	next := journey{vhost: shovel.ToVhost, queue: shovel.ToQueue, moved: true}
	if earlier != nil {
		next.shovels = slices.Clip(earlier.shovels)
	}
	if !earlier.carriedBy(b.site, shovel) {
		next.shovels = append(next.shovels, stop{b.site, shovel.Lane})
	}
	c := consignment(shovel, message.Key)
	if shovel.ToQueue == "" {
		message.Exchange = shovel.ToExchange
	}
	message.Key, message.Journey = c.Subject, next.append(nil)
	b.send(tx, c.Lane, c.To, message, born)
}

// shovelAgain hands a message back to the shovel that owns a lane, if there still is one.
func (b *Bridge) shovelAgain(tx *store.Tx, lane string, message broker.Message, born time.Duration) bool {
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
		b.move(tx, b.broker.Watch(tx, shovel.Vhost, shovel.FromQueue), func(message broker.Message, born time.Duration) bool {
			earlier, _ := decodeJourney(message.Journey)
			if earlier.carriedBy(b.site, shovel) {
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
func (b *Bridge) move(tx *store.Tx, queue *broker.Queue, take func(broker.Message, time.Duration) bool) {
	size := 0
	measured := func(message broker.Message, born time.Duration) bool {
		size += sizeOf(&message)
		return take(message, born)
	}
	for moved := 0; queue != nil && moved < stepMessages && size < stepBytes; moved++ {
		if !queue.Move(tx, measured) {
			return
		}
	}
}
