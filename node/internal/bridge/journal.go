package bridge

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/store"
)

// A site works from the moment it starts, and cannot know until a partner answers whether it was restored. If it was,
// it has confirmed messages meanwhile without the bindings and subscriptions that it had forgotten. So until then it keeps
// a journal of what enters its federated exchanges, and gives those bindings and subscriptions what they missed.
// It does the same while it is cut off, since that is all that a node notices when its memory is turned back.
// After an ordinary start or outage the journal is dropped unread. Its entries share their bodies with the queues and lanes.
const (
	journalPrefix = "bridge/journal/" // a list for each vhost
	// replayedPrefix files how far the journal has been looked through: for a site's bindings of an exchange and,
	// under no site, for a subscription. The latter is followed by where to stop.
	replayedPrefix = "bridge/replayed/"

	// These bound each vhost's journal, and so the record that replays it for a binding. The oldest entries go first.
	maxJournalMessages = 1 << 16
	maxJournalBytes    = 32 << 20
	// journalGrace is how long it waits for the other partners once one has answered, and none has shown a loss.
	journalGrace = time.Minute
	replayStep   = 1024
)

type journal struct {
	b       *Bridge
	open    bool
	since   time.Duration
	lists   map[string]*store.List // by vhost
	replays map[resource]replay    // by claim

	answeredAt time.Duration // when the first partner was found to have answered
	limitBytes int64
	limitUntil time.Duration
	overflowed int
}

// replay is the part of the journal that a subscription has yet to be given.
type replay struct{ after, through uint64 }

func openJournal(tx *store.Tx, b *Bridge) *journal {
	j := &journal{b: b, replays: map[resource]replay{}}
	j.begin(tx)
	for _, name := range tx.Lists(journalPrefix) {
		list := tx.List(name)
		if oldest, ok := tx.Next(list, 0); ok {
			j.lists[strings.TrimPrefix(name, journalPrefix)], j.since = list, min(j.since, oldest.Born)
		}
	}
	for key, subject := range siteKeys(tx, replayedPrefix, "") {
		value, _ := tx.Get(key)
		after, n := binary.Uvarint(value) // this site wrote it
		through, _ := binary.Uvarint(value[max(n, 0):])
		j.replays[subject] = replay{after, through}
	}
	return j
}

func (j *journal) begin(tx *store.Tx) {
	j.open, j.since, j.lists, j.overflowed = true, tx.Now(), map[string]*store.List{}, 0
	j.b.broker.SetJournal(tx, j.record)
}

// record reports whether it has kept a message.
func (j *journal) record(tx *store.Tx, r *broker.Routing) bool {
	b := j.b
	if b.current != nil && !b.current.moved || b.firstFederated(r) == "" {
		return false
	}
	list := j.lists[r.Vhost()]
	if list == nil {
		list = tx.List(journalPrefix + r.Vhost())
		j.lists[r.Vhost()] = list
	}
	if tx.Now() >= j.limitUntil {
		j.limitUntil, j.limitBytes = tx.Now()+time.Second/10, maxJournalBytes
		if room, known := b.broker.RoomBytes(tx); known {
			j.limitBytes = min(j.limitBytes, room/8) // it must never be what fills a disk
		}
	}
	if int64(sizeOf(&r.Message)) > j.limitBytes {
		j.overflowed++
		return false
	}
	tx.Append(list, store.Entry{Key: list.Last() + 1, Born: r.Born, Transient: !r.Message.Persistent, Body: r.Stored(tx)})
	for list.Len() > 1 && (list.Len() > maxJournalMessages || list.Bytes() > j.limitBytes) {
		oldest, _ := tx.Next(list, 0)
		before := list.Len()
		tx.Trim(list, oldest.Key+uint64(before/16))
		j.overflowed += before - list.Len()
	}
	return true
}

// firstFederated names the first exchange that a message has entered from which a federation leads on, if any.
func (b *Bridge) firstFederated(r *broker.Routing) string {
	for _, name := range r.Exchanges {
		if from := b.exits[resource{r.Vhost(), name}]; from != nil && from.spread != nil {
			return name
		}
	}
	return ""
}

// wasForgotten reports whether what a site now says may be what this one knew before it was restored.
// The first signal to arrive after a restore shows the gap on its lane.
func (j *journal) wasForgotten(tx *store.Tx, site string) bool {
	p, lostAt := j.b.partners.bySite[site], j.b.lanes.LostAt(tx, site)
	return p != nil && !p.caughtUp && lostAt != 0 && lostAt >= j.since
}

// reroute reads an entry, and takes it through this site's exchanges again. It gives nil for one that is damaged.
func (j *journal) reroute(tx *store.Tx, vhost string, entry store.Entry) *broker.Routing {
	var message broker.Message
	stored, err := tx.Read(entry.Body)
	if err != nil || message.Decode(stored) != nil {
		return nil
	}
	r, err := j.b.broker.StartArrival(tx, vhost, message, entry.Born)
	if err != nil || !r.Enter(message.Exchange) {
		return nil
	}
	return r
}

// replayBindings sends a site what its new bindings want, and neither its old ones nor the topology did.
// It does all of that at once, so that later messages follow in order.
func (j *journal) replayBindings(tx *store.Tx, site string, exchange resource, old *bindingSet) {
	b, list, key := j.b, j.lists[exchange.vhost], storeKey(replayedPrefix, site, exchange)
	if list == nil {
		return
	}
	after := number(tx, key)
	tx.Put(key, binary.AppendUvarint(nil, list.Last()))
	now, spread := b.signalled(tx, site, exchange), b.view(b.site).spreads[exchange]
	if now == nil || spread == nil || !j.wasForgotten(tx, site) {
		return
	}
	for entry, ok := tx.Next(list, after); ok; entry, ok = tx.Next(list, entry.Key) {
		r := j.reroute(tx, exchange.vhost, entry)
		if r == nil || b.firstFederated(r) != exchange.name || !now.wants(r) || old.wants(r) || b.wantedByTopology(site, exchange, r) {
			continue
		}
		for _, leg := range spread.Route(r.Message.Key, r) {
			if leg.OnDemand && slices.Contains(leg.Sites, site) {
				j.sendLate(tx, r, entry, leg.Lane, stop{site, exchange.name})
				break
			}
		}
	}
}

func (j *journal) sendLate(tx *store.Tx, r *broker.Routing, entry store.Entry, lane string, to stop) {
	b := j.b
	earlier, _ := decodeJourney(r.Message.Journey) // this site wrote it
	if earlier.revision.Number != 0 && to.name == r.Message.Exchange || slices.ContainsFunc(earlier.entries, func(at stop) bool { return at.site == to.site }) {
		return // it went there as a retained value, or by way of another exchange
	}
	late := journey{vhost: r.Vhost(), shovels: earlier.shovels}
	if to.name != r.Message.Exchange {
		late.entries = []stop{{b.site, to.name}, to}
	}
	// A shared queue that has had the message at another site must not get it again.
	for _, home := range earlier.homes {
		late.unfed = append(late.unfed, stop{to.site, home.name})
	}
	for _, queue := range r.Queues {
		if b.pool(resource{r.Vhost(), queue.Name()}) != nil {
			late.unfed = append(late.unfed, stop{to.site, queue.Name()})
		}
	}
	message := r.Message
	if message.Journey = late.append(nil); !bytes.Equal(message.Journey, r.Message.Journey) {
		b.send(tx, lane, []string{to.site}, message, entry.Born)
		return
	}
	b.noteRequest(tx, &message)
	b.lanes.Send(tx, federation.Consignment{Lane: lane, To: []string{to.site}, Subject: message.Key}, entry.Body, entry.Born)
}

// oweSubscription notes that a subscription, which a site's signal has just started here, may have missed the journal's messages.
func (j *journal) oweSubscription(tx *store.Tx, site string, c *claim) {
	if list := j.lists[c.vhost]; list != nil && j.wasForgotten(tx, site) {
		j.saveReplay(tx, c.subject(), replay{through: list.Last()})
	}
}

func (j *journal) saveReplay(tx *store.Tx, subject resource, left replay) {
	if key := storeKey(replayedPrefix, "", subject); left.after >= left.through {
		delete(j.replays, subject)
		tx.Delete(key)
	} else {
		j.replays[subject] = left
		tx.Put(key, binary.AppendUvarint(binary.AppendUvarint(nil, left.after), left.through))
	}
}

// replaySubscriptions takes one step through a vhost's journal, for all of its subscriptions at once.
// It reports false if a queue has no room.
func (j *journal) replaySubscriptions(tx *store.Tx, vhost string) (went bool) {
	b, list := j.b, tx.List(journalPrefix+vhost)
	owed, at := map[*broker.Queue]resource{}, list.Last()
	for subject, left := range j.replays {
		var queue *broker.Queue
		if c := b.shares.claims[subject]; c != nil && b.shares.of(c).takes(c) {
			queue = b.broker.SubscriptionQueue(tx, c.vhost, c.spec.Name)
		}
		if queue == nil {
			j.saveReplay(tx, subject, replay{})
		} else if subject.vhost == vhost {
			owed[queue], at = subject, min(at, left.after)
		}
	}
	went = true
	for range replayStep {
		entry, ok := tx.Next(list, at)
		if !ok {
			at = ^uint64(0)
			break
		}
		if r := j.reroute(tx, vhost, entry); r != nil {
			r.Exchanges, r.Message.Journey = r.Exchanges[:0], nil
			r.Queues = slices.DeleteFunc(r.Queues, func(queue *broker.Queue) bool {
				left := j.replays[owed[queue]]
				return entry.Key <= left.after || entry.Key > left.through
			})
			if went = len(r.Queues) == 0 || r.Place(tx) != broker.MustWait; !went {
				break
			}
		}
		if at, b.movedBytes = entry.Key, b.movedBytes+entry.Body.Size(); b.movedBytes >= turnBytes {
			break
		}
	}
	for _, subject := range owed {
		left := j.replays[subject]
		j.saveReplay(tx, subject, replay{max(left.after, at), left.through})
	}
	return went
}

// run replays a step, or closes the journal once it has served. It returns how soon it wants another turn, or zero.
func (j *journal) run(tx *store.Tx) (wait time.Duration) {
	if j.b.partners.justCutOff(tx) {
		if j.answeredAt = 0; !j.open {
			j.begin(tx)
		}
	}
	if !j.open {
		return 0
	}
	for subject := range j.replays {
		if !j.replaySubscriptions(tx, subject.vhost) {
			return time.Second
		}
		j.b.rouse()
		return 0
	}
	ps := j.b.partners
	some, all := ps.caughtUp()
	if some && j.answeredAt == 0 {
		j.answeredAt = max(tx.Now(), 1)
	}
	switch {
	case all:
	case ps.forgetful > j.since:
		wait = ps.forgetful + refillTime - tx.Now()
	case some:
		wait = j.answeredAt + journalGrace - tx.Now()
	default:
		return 0
	}
	if wait <= 0 {
		j.close(tx)
	}
	return max(wait, 0)
}

func (j *journal) close(tx *store.Tx) {
	if j.b.partners.forgetful > j.since && j.overflowed > 0 {
		j.b.logger.Warn("this site took more messages before it caught up than it could keep; "+
			"bindings and subscriptions that it had forgotten have missed some", "messages", j.overflowed)
	}
	j.open, j.lists = false, nil
	j.b.broker.SetJournal(tx, nil)
	for _, name := range tx.Lists(journalPrefix) {
		tx.Drop(tx.List(name))
	}
	for _, key := range tx.Keys(replayedPrefix) {
		tx.Delete(key)
	}
}
