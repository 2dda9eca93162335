package bridge

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// A site works from the moment it starts, and cannot know until a partner answers whether it was restored. If it was,
// it has confirmed messages meanwhile without the bindings and subscriptions that it had forgotten. So until then it keeps
// a journal of what enters its federated exchanges, and gives those bindings and subscriptions what they missed.
// It does the same while it is cut off, since that is all that a node notices when its memory is turned back.
// After an ordinary start or outage the journal is dropped unread. Its entries share their bodies with the queues and lanes.
const (
	journalSinceKey = "bridge/journal-since"
	// replayedPrefix files how far the journal has been looked through: for a site's bindings of an exchange and,
	// under no site, for a subscription's name. The latter is followed by where to stop.
	replayedPrefix = "bridge/replayed/"
	// missedKey files how many messages the journal could not keep for a replay, and when that last happened.
	missedKey      = "bridge/journal-missed"
	missedShownFor = 24 * time.Hour

	// journalGrace is how long it waits for the other partners once one has answered, and none has shown a loss.
	journalGrace = time.Minute
	replayStep   = 1024
)

type journal struct {
	b       *Bridge
	open    bool
	since   time.Duration
	logs    map[string]*journalLog // by vhost
	replays map[resource]replay    // those under way, by the subscription's name

	answeredAt time.Duration // when the first partner was found to have answered
	limitBytes int64
	limitUntil time.Duration
	recipients []byte // scratch
}

// replay is the part of the journal that a subscription has yet to be given.
type replay struct{ after, through uint64 }

// numberPair reads what putNumberPair wrote.
func numberPair(tx *store.Tx, key string) (first, second uint64) {
	value, _ := tx.Get(key)
	first, n := binary.Uvarint(value)
	second, _ = binary.Uvarint(value[max(n, 0):])
	return first, second
}

func putNumberPair(tx *store.Tx, key string, first, second uint64) {
	tx.Put(key, binary.AppendUvarint(binary.AppendUvarint(nil, first), second))
}

func openJournal(tx *store.Tx, b *Bridge) *journal {
	j := &journal{b: b, replays: map[resource]replay{}}
	j.begin(tx)
	for _, name := range tx.Lists(journalPrefix) {
		j.logOf(tx, strings.TrimPrefix(name, journalPrefix))
	}
	for _, key := range tx.Keys(overflowPrefix) {
		j.logOf(tx, strings.TrimPrefix(key, overflowPrefix))
	}
	for key, name := range siteKeys(tx, replayedPrefix, "") {
		if after, through := numberPair(tx, key); after < through {
			j.replays[name] = replay{after, through}
		}
	}
	return j
}

func (j *journal) begin(tx *store.Tx) {
	j.open, j.since, j.logs = true, tx.Now(), map[string]*journalLog{}
	if _, resumed := tx.Get(journalSinceKey); resumed {
		j.since = time.Duration(number(tx, journalSinceKey))
	}
	j.b.broker.SetJournal(tx, j.record)
}

func (j *journal) logOf(tx *store.Tx, vhost string) *journalLog {
	if j.logs[vhost] == nil {
		j.logs[vhost] = openJournalLog(tx, vhost)
		tx.Put(journalSinceKey, binary.AppendUvarint(nil, uint64(j.since)))
	}
	return j.logs[vhost]
}

// record reports whether it has kept a message, which has just been sent by the bridge's plan.
func (j *journal) record(tx *store.Tx, r *broker.Plan) bool {
	b := j.b
	if b.current != nil && !b.current.moved || b.firstFederated(r) == "" {
		return false
	}
	if tx.Now() >= j.limitUntil {
		j.limitUntil, j.limitBytes = tx.Now()+time.Second/10, maxJournalBytes
		if room, known := b.broker.RoomBytes(tx); known {
			j.limitBytes = min(j.limitBytes, room/8) // it must never be what fills a disk
		}
	}
	j.recipients = j.recipients[:0]
	for _, leg := range b.plan.legs {
		j.recipients = message.AppendNames(j.recipients, leg.Sites...)
	}
	for _, queue := range r.Queues {
		if queue.SubscribedTo() != "" {
			j.recipients = message.AppendNames(j.recipients, queue.Name())
		}
	}
	return j.logOf(tx, r.Vhost()).add(tx, r, j.recipients, j.limitBytes)
}

// noteMissed counts what a log had no room for, now that something forgotten has turned out to need it.
func (j *journal) noteMissed(tx *store.Tx, log *journalLog) {
	if count := log.takeOverflow(tx); count > 0 {
		j.b.logger.Warn("this site took more messages before it caught up than it could keep for the bindings and subscriptions that it had forgotten", "messages", count)
		putNumberPair(tx, missedKey, j.b.Missed(tx)+count, uint64(tx.Now()))
	}
}

// Missed counts the messages that forgotten bindings and subscriptions may lately have missed, because the journal was full.
func (b *Bridge) Missed(tx *store.Tx) uint64 {
	count, at := numberPair(tx, missedKey)
	if tx.Now()-time.Duration(at) > missedShownFor {
		return 0
	}
	return count
}

// firstFederated names the first exchange that a message has entered from which a federation leads on, if any.
func (b *Bridge) firstFederated(r *broker.Plan) string {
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
func (j *journal) reroute(tx *store.Tx, vhost string, entry store.Entry) *broker.Plan {
	var message message.Message
	stored, err := tx.Read(entry.Body)
	if err != nil || message.Decode(stored) != nil {
		return nil
	}
	r, err := j.b.broker.Route(tx, vhost, message, entry.Born)
	if err != nil || !r.Enter(message.Exchange) {
		return nil
	}
	return r
}

// replayBindings sends a site what its new bindings want, and it has not had.
// It does all of that at once, so that later messages follow in order.
func (j *journal) replayBindings(tx *store.Tx, site string, exchange resource) {
	b, log, key := j.b, j.logs[exchange.vhost], storeKey(replayedPrefix, site, exchange)
	if log == nil || !j.wasForgotten(tx, site) {
		return
	}
	now, spread := b.signalled(tx, site, exchange), b.view(b.site).spreads[exchange]
	if now == nil || spread == nil {
		return
	}
	if slices.ContainsFunc(spread.Legs(), func(leg topology.Leg) bool { return leg.OnDemand && slices.Contains(leg.Sites, site) }) {
		j.noteMissed(tx, log)
	}
	after := number(tx, key)
	tx.Put(key, binary.AppendUvarint(nil, log.messages.Last()))
	for entry, ok := tx.Next(log.messages, after); ok; entry, ok = tx.Next(log.messages, entry.Key) {
		if log.mayHaveHad(tx, site, entry) {
			continue
		}
		r := j.reroute(tx, exchange.vhost, entry)
		if r == nil || b.firstFederated(r) != exchange.name || !now.wants(r) {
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

func (j *journal) sendLate(tx *store.Tx, r *broker.Plan, entry store.Entry, lane string, to stop) {
	b := j.b
	earlier, _ := decodeJourney(r.Message.Journey) // this site wrote it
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

// catchingUp reports whether a vhost has messages that were taken without something which a partner is now telling this site again.
func (j *journal) catchingUp(tx *store.Tx, vhost string) bool {
	for site := range j.b.partners.bySite {
		if j.logs[vhost] != nil && j.wasForgotten(tx, site) {
			return true
		}
	}
	return false
}

// oweSubscription notes that a subscription, of which a site's signal has just brought news, may have missed the journal's messages.
// It goes on from where any earlier one of that name stopped.
func (j *journal) oweSubscription(tx *store.Tx, site string, name resource) {
	if log := j.logs[name.vhost]; log != nil && j.wasForgotten(tx, site) {
		j.noteMissed(tx, log)
		j.saveReplay(tx, name, replay{number(tx, storeKey(replayedPrefix, "", name)), log.messages.Last()})
	}
}

func (j *journal) saveReplay(tx *store.Tx, name resource, left replay) {
	if j.replays[name] = left; left.after >= left.through {
		delete(j.replays, name)
	}
	putNumberPair(tx, storeKey(replayedPrefix, "", name), min(left.after, left.through), left.through)
}

// replaySubscriptions takes one step through a vhost's journal, for all of its subscriptions at once.
// It reports false if a queue has no room.
func (j *journal) replaySubscriptions(tx *store.Tx, vhost string) (went bool) {
	b, log := j.b, j.logOf(tx, vhost)
	list := log.messages
	owed, at := map[*broker.Queue]resource{}, list.Last()
	for name, left := range j.replays {
		if queue := b.broker.SubscriptionQueue(tx, name.vhost, name.name); queue == nil {
			j.saveReplay(tx, name, replay{left.after, left.after})
		} else if name.vhost == vhost {
			owed[queue], at = name, min(at, left.after)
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
				return entry.Key <= left.after || entry.Key > left.through || log.mayHaveHad(tx, queue.Name(), entry)
			})
			if went = len(r.Queues) == 0 || j.b.broker.Commit(tx, r) != broker.MustWait; !went {
				break
			}
		}
		if at, b.movedBytes = entry.Key, b.movedBytes+entry.Body.Size(); b.movedBytes >= turnBytes {
			break
		}
	}
	for _, name := range owed {
		left := j.replays[name]
		j.saveReplay(tx, name, replay{max(left.after, at), left.through})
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
	for name := range j.replays {
		if !j.replaySubscriptions(tx, name.vhost) {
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
	for _, log := range j.logs {
		log.drop(tx)
	}
	j.open, j.logs = false, nil
	j.b.broker.SetJournal(tx, nil)
	tx.Delete(journalSinceKey)
	for _, key := range tx.Keys(replayedPrefix) {
		tx.Delete(key)
	}
}
