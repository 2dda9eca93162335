package bridge

import (
	"errors"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

const (
	// An evicted list holds a subscription's messages until they are parked. Its name gives the reason.
	evictedPrefix = "bridge/evicted/"
	// An early list holds the ids of parked work that came before its claim, as it does to a wiped site.
	earlyPrefix = "bridge/early/"
)

func earlyList(subject resource) string { return storeKey(earlyPrefix, "", subject) }

// listed reads the name that storeKey made for a list.
func listed(prefix, name string) (label string, subject resource) {
	names := message.Names([]byte(strings.TrimPrefix(name, prefix)))
	return names[0], resource{names[1], names[2]}
}

func (b *Bridge) evictedList(tx *store.Tx, subscription resource, reason string) *store.List {
	name := storeKey(evictedPrefix, reason, subscription)
	if !slices.Contains(b.shares.evicted, name) {
		b.shares.evicted = append(b.shares.evicted, name)
	}
	return tx.List(name)
}

func (o sharing) Park(tx *store.Tx, queue *broker.Queue, entry store.Entry, reason string) {
	s, _ := o.shareOf(queue)
	list := o.evictedList(tx, s.resource, reason)
	tx.Append(list, store.Entry{Key: list.Last() + 1, Born: entry.Born, Transient: entry.Transient, Body: entry.Body})
	o.rouse()
}

// CountEvicted counts the messages of ended subscriptions that are about to be parked.
func (b *Bridge) CountEvicted(tx *store.Tx) (count int) {
	for _, name := range b.shares.evicted {
		count += tx.List(name).Len()
	}
	return count
}

// drain gives one step of the entries of some lists to take, until that declines one. It returns the lists that are left.
func (b *Bridge) drain(tx *store.Tx, lists []string, take func(list string, entry store.Entry) bool) []string {
	for count, limit := 0, b.movedBytes+stepBytes; len(lists) > 0; count++ {
		list := tx.List(lists[0])
		switch entry, ok := tx.Next(list, 0); {
		case !ok:
			tx.Drop(list)
			lists = lists[1:]
		case count >= stepMessages || b.movedBytes >= limit:
			b.rouse()
			return lists
		case !take(lists[0], entry):
			return lists
		default:
			tx.Remove(list, entry.Key)
		}
	}
	return nil
}

func (b *Bridge) parkEvicted(tx *store.Tx) {
	b.shares.evicted = b.drain(tx, b.shares.evicted, func(list string, entry store.Entry) bool {
		if !b.broker.MayMove(tx, entry.Body.Size()) {
			return false
		}
		var message message.Message
		if stored, err := tx.Read(entry.Body); errors.Is(err, store.ErrDamaged) {
			records.CountDamaged(tx, records.InQueue, 1)
			return true
		} else if err != nil || message.Decode(stored) != nil {
			return false // the store has failed
		}
		b.movedBytes += entry.Body.Size()
		reason, subscription := listed(evictedPrefix, list)
		earlier, _ := decodeJourney(message.Journey)
		earlier.vhost = subscription.vhost
		work := earlier.asWork(routing.SubscriptionQueue(subscription.name))
		work.claim = earlier.claim
		message.Journey, message.Seen = work.append(nil), message.Seen || entry.Mark == 1
		return b.parkIfRoom(tx, federation.Parcel{Origin: b.feeder(&earlier), Lane: laneIn(subscriptionLane, subscription.vhost), Born: entry.Born}, reason, message)
	})
}

// replayEarly places the parked work of claims that have since arrived. What cannot be placed stays parked.
func (b *Bridge) replayEarly(tx *store.Tx) {
	b.shares.early = slices.DeleteFunc(b.shares.early, func(list string) bool {
		_, subject := listed(earlyPrefix, list)
		return b.shares.claims[subject] == nil
	})
	b.shares.early = b.drain(tx, b.shares.early, func(list string, mark store.Entry) bool {
		_, subject := listed(earlyPrefix, list)
		c := b.shares.claims[subject]
		if !b.shares.of(c).takes(c) {
			return true
		}
		if p, ok := b.parked.Get(tx, mark.Key); ok {
			b.movedBytes += len(p.Payload)
			if b.arrival.decode(p.Origin, p.Payload) == nil && b.admits(tx, p.Origin, p.Lane) && b.Replay(tx, &p) {
				b.parked.Remove(tx, p.ID)
			}
		}
		return true
	})
}
