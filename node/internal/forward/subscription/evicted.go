package subscription

import (
	"errors"
	"slices"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/forward/header"
	"github.com/ferrymq/ferry/node/internal/forward/local"
	"github.com/ferrymq/ferry/node/internal/forward/signal"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/parking"
	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
)

const (
	// An evicted list holds a subscription's messages until they are parked. Its name gives the reason.
	evictedPrefix = "bridge/evicted/"
	// An early list holds the ids of parked work that came before its record, as it does to a wiped site.
	earlyPrefix = "bridge/early/"
)

func earlyList(subject graph.Resource) string { return signal.Key(earlyPrefix, "", subject) }

func (reg *Registry) evictedList(tx *store.Tx, subject graph.Resource, reason string) *store.List {
	name := signal.Key(evictedPrefix, reason, subject)
	if !slices.Contains(reg.evicted, name) {
		reg.evicted = append(reg.evicted, name)
	}
	return tx.List(name)
}

// Park sets aside a message that is leaving a queue, so that it can be replayed to the subscription alone.
func (reg *Registry) Park(tx *store.Tx, q *vhosts.Queue, entry store.Entry, reason string) {
	s, _ := reg.subscriptionOf(q)
	list := reg.evictedList(tx, s.Resource, reason)
	tx.Append(list, store.Entry{Key: list.Last() + 1, Born: entry.Born, Transient: entry.Transient, Body: entry.Body})
	reg.here.Wake()
}

// CountEvicted counts the messages of ended subscriptions that are about to be parked.
func (reg *Registry) CountEvicted(tx *store.Tx) (count int) {
	for _, name := range reg.evicted {
		count += tx.List(name).Len()
	}
	return count
}

// drain gives one step of the entries of some lists to take, until that declines one. It returns the lists that are left.
func (reg *Registry) drain(tx *store.Tx, lists []string, take func(list string, entry store.Entry) bool) []string {
	for count, limit := 0, reg.here.MovedBytes+local.StepBytes; len(lists) > 0; count++ {
		list := tx.List(lists[0])
		switch entry, ok := tx.Next(list, 0); {
		case !ok:
			tx.Drop(list)
			lists = lists[1:]
		case count >= local.StepMessages || reg.here.MovedBytes >= limit:
			reg.here.Wake()
			return lists
		case !take(lists[0], entry):
			return lists
		default:
			tx.Remove(list, entry.Key)
		}
	}
	return nil
}

func (reg *Registry) parkEvicted(tx *store.Tx) {
	reg.evicted = reg.drain(tx, reg.evicted, func(list string, entry store.Entry) bool {
		if !reg.here.Vhosts.MayMove(tx, entry.Body.Size()) {
			return false
		}
		var msg message.Message
		if stored, err := tx.Read(entry.Body); errors.Is(err, store.ErrDamaged) {
			records.CountDamaged(tx, records.InQueue, 1)
			return true
		} else if err != nil || msg.Decode(stored) != nil {
			return false // the store has failed
		}
		reg.here.MovedBytes += entry.Body.Size()
		reason, subject := signal.ParseKey(evictedPrefix, list)
		earlier, _ := header.Decode(msg.RoutingHeader)
		earlier.Vhost = subject.Vhost
		work := earlier.AsWork(routing.SubscriptionQueue(subject.Name))
		work.Record = earlier.Record
		msg.RoutingHeader, msg.Seen = work.Append(nil), msg.Seen || entry.Mark == 1
		return reg.here.ParkIfRoom(tx, federation.Delivery{Origin: reg.feeder(&earlier), Lane: header.LaneIn(header.SubscriptionLane, subject.Vhost), Born: entry.Born}, reason, msg)
	})
}

// Replay places a parked message if the topology allows it, and reports whether it did.
type Replay func(tx *store.Tx, parked *parking.Message) bool

// replayEarly places the parked work of records that have since arrived. What cannot be placed stays parked.
func (reg *Registry) replayEarly(tx *store.Tx, replay Replay) {
	reg.early = slices.DeleteFunc(reg.early, func(list string) bool {
		_, subject := signal.ParseKey(earlyPrefix, list)
		return reg.records[subject] == nil
	})
	reg.early = reg.drain(tx, reg.early, func(list string, mark store.Entry) bool {
		_, subject := signal.ParseKey(earlyPrefix, list)
		rec := reg.records[subject]
		if !reg.of(rec).takes(rec) {
			return true
		}
		if p, ok := reg.here.Parked.Get(tx, mark.Key); ok {
			reg.here.MovedBytes += len(p.Payload)
			if replay(tx, &p) {
				reg.here.Parked.Remove(tx, p.ID)
			}
		}
		return true
	})
}
