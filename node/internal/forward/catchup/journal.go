package catchup

import (
	"bytes"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/node/internal/forward/demand"
	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/forward/header"
	"github.com/ferrymq/ferry/node/internal/forward/local"
	"github.com/ferrymq/ferry/node/internal/forward/signal"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/varint"
	"github.com/ferrymq/ferry/topology"
)

// A site works from the moment it starts, and cannot know until a partner answers whether it was restored. If it was,
// it has confirmed messages meanwhile without the bindings and subscriptions that it had forgotten. So until then it keeps
// a journal of what enters its federated exchanges, and gives those bindings and subscriptions what they missed.
// It does the same while it is cut off, since that is all that a node notices when its memory is turned back.
// After an ordinary start or outage the journal is dropped unread. Its entries share their bodies with the queues and lanes.
const (
	journalSinceKey = "bridge/journal-since"
	// replayedPrefix stores how far the journal has been looked through: for a site's bindings of an exchange and,
	// under no site, for a subscription's name. The latter is followed by where to stop.
	replayedPrefix = "bridge/replayed/"
	// missedKey stores how many messages the journal could not keep for a replay, and when that last happened.
	missedKey      = "bridge/journal-missed"
	missedShownFor = 24 * time.Hour

	// journalGrace is how long it waits for the other partners once one has answered, and none has shown a loss.
	journalGrace = time.Minute
	replayStep   = 1024
)

// Journal keeps what enters federated exchanges until this site knows that it has forgotten nothing.
type Journal struct {
	here     *local.Site
	partners *Partners
	demand   *demand.Table
	sentTo   func() []topology.Leg

	open    bool
	since   time.Duration
	logs    map[string]*journalLog    // by vhost
	replays map[graph.Resource]replay // those under way, by the subscription's name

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
	r := varint.NewReader(value)
	return r.Uint(), r.Uint()
}

func putNumberPair(tx *store.Tx, key string, first, second uint64) {
	tx.Put(key, varint.Append(nil, first, second))
}

// OpenJournal goes on with the stored journal, or starts one. sentTo gives the legs of the message that has just been committed.
func OpenJournal(tx *store.Tx, here *local.Site, partners *Partners, bindings *demand.Table, sentTo func() []topology.Leg) *Journal {
	j := &Journal{here: here, partners: partners, demand: bindings, sentTo: sentTo, replays: map[graph.Resource]replay{}}
	j.begin(tx)
	for _, name := range tx.Lists(journalPrefix) {
		j.logOf(tx, strings.TrimPrefix(name, journalPrefix))
	}
	for _, key := range tx.Keys(overflowPrefix) {
		j.logOf(tx, strings.TrimPrefix(key, overflowPrefix))
	}
	for key, name := range signal.Keys(tx, replayedPrefix, "") {
		if after, through := numberPair(tx, key); after < through {
			j.replays[name] = replay{after, through}
		}
	}
	return j
}

func (j *Journal) begin(tx *store.Tx) {
	j.open, j.since, j.logs = true, tx.Now(), map[string]*journalLog{}
	if _, resumed := tx.Get(journalSinceKey); resumed {
		j.since = time.Duration(signal.Number(tx, journalSinceKey))
	}
	j.here.Vhosts.SetJournal(tx, j.record)
}

func (j *Journal) logOf(tx *store.Tx, vhost string) *journalLog {
	if j.logs[vhost] == nil {
		j.logs[vhost] = openJournalLog(tx, vhost)
		tx.Put(journalSinceKey, varint.Append(nil, uint64(j.since)))
	}
	return j.logs[vhost]
}

// record reports whether it has kept a message, which has just been committed.
func (j *Journal) record(tx *store.Tx, plan *vhosts.Plan) bool {
	if hdr := header.Of(plan); hdr != nil && !hdr.Moved || j.here.Graph == nil || j.here.Graph.FirstFederated(plan) == "" {
		return false
	}
	if tx.Now() >= j.limitUntil {
		j.limitUntil, j.limitBytes = tx.Now()+time.Second/10, maxJournalBytes
		if room, known := j.here.Vhosts.RoomBytes(tx); known {
			j.limitBytes = min(j.limitBytes, room/8) // it must never be what fills a disk
		}
	}
	j.recipients = j.recipients[:0]
	for _, leg := range j.sentTo() {
		j.recipients = message.AppendNames(j.recipients, leg.Sites...)
	}
	for _, q := range plan.Queues {
		if q.SubscribedTo() != "" {
			j.recipients = message.AppendNames(j.recipients, q.Name())
		}
	}
	return j.logOf(tx, plan.Vhost()).add(tx, plan, j.recipients, j.limitBytes)
}

// noteMissed counts what a log had no room for, now that something forgotten has turned out to need it.
func (j *Journal) noteMissed(tx *store.Tx, log *journalLog) {
	if count := log.takeOverflow(tx); count > 0 {
		j.here.Logger.Warn("this site took more messages before it caught up than it could keep for the bindings and subscriptions that it had forgotten", "messages", count)
		putNumberPair(tx, missedKey, j.Missed(tx)+count, uint64(tx.Now()))
	}
}

// Missed counts the messages that forgotten bindings and subscriptions may lately have missed, because the journal was full.
func (j *Journal) Missed(tx *store.Tx) uint64 {
	count, at := numberPair(tx, missedKey)
	if tx.Now()-time.Duration(at) > missedShownFor {
		return 0
	}
	return count
}

// wasForgotten reports whether what a site now says may be what this one knew before it was restored.
// The first signal to arrive after a restore shows the gap on its lane.
func (j *Journal) wasForgotten(tx *store.Tx, site string) bool {
	p, lostAt := j.partners.bySite[site], j.here.Lanes.LostAt(tx, site)
	return p != nil && !p.caughtUp && lostAt != 0 && lostAt >= j.since
}

// reroute reads an entry, and takes it through this site's exchanges again. It gives nil for one that is damaged.
func (j *Journal) reroute(tx *store.Tx, vhost string, entry store.Entry) *vhosts.Plan {
	var msg message.Message
	stored, err := tx.Read(entry.Body)
	if err != nil || msg.Decode(stored) != nil {
		return nil
	}
	plan, err := j.here.Vhosts.Route(tx, vhost, msg, entry.Born)
	if err != nil || !plan.Enter(msg.Exchange) {
		return nil
	}
	return plan
}

// ReplayBindings sends a site what its new bindings want, and it has not had.
// It does all of that at once, so that later messages follow in order.
func (j *Journal) ReplayBindings(tx *store.Tx, site string, exchange graph.Resource) {
	log, key := j.logs[exchange.Vhost], signal.Key(replayedPrefix, site, exchange)
	if log == nil || !j.wasForgotten(tx, site) {
		return
	}
	now, fanOut := j.demand.Signalled(tx, site, exchange), j.here.View(j.here.Name).FanOuts[exchange]
	if now == nil || fanOut == nil {
		return
	}
	if slices.ContainsFunc(fanOut.Legs(), func(leg topology.Leg) bool { return leg.OnDemand && slices.Contains(leg.Sites, site) }) {
		j.noteMissed(tx, log)
	}
	after := signal.Number(tx, key)
	tx.Put(key, varint.Append(nil, log.messages.Last()))
	for entry, ok := tx.Next(log.messages, after); ok; entry, ok = tx.Next(log.messages, entry.Key) {
		if log.mayHaveHad(tx, site, entry) {
			continue
		}
		plan := j.reroute(tx, exchange.Vhost, entry)
		if plan == nil || j.here.Graph.FirstFederated(plan) != exchange.Name || !now.Wants(plan) {
			continue
		}
		for _, leg := range fanOut.Route(plan.Message.Key, plan) {
			if leg.OnDemand && slices.Contains(leg.Sites, site) {
				j.sendLate(tx, plan, entry, leg.Lane, header.Stop{Site: site, Name: exchange.Name})
				break
			}
		}
	}
}

func (j *Journal) sendLate(tx *store.Tx, plan *vhosts.Plan, entry store.Entry, lane string, to header.Stop) {
	earlier, _ := header.Decode(plan.Message.RoutingHeader) // this site wrote it
	late := header.Header{Vhost: plan.Vhost(), Shovels: earlier.Shovels}
	if to.Name != plan.Message.Exchange {
		late.Entries = []header.Stop{{Site: j.here.Name, Name: to.Name}, to}
	}
	// A shared queue that has had the message at another site must not get it again.
	for _, home := range earlier.Homes {
		late.Unfed = append(late.Unfed, header.Stop{Site: to.Site, Name: home.Name})
	}
	for _, q := range plan.Queues {
		if j.here.Graph.SharedHere(graph.Resource{Vhost: plan.Vhost(), Name: q.Name()}) != nil {
			late.Unfed = append(late.Unfed, header.Stop{Site: to.Site, Name: q.Name()})
		}
	}
	msg := plan.Message
	if msg.RoutingHeader = late.Append(nil); !bytes.Equal(msg.RoutingHeader, plan.Message.RoutingHeader) {
		j.here.Send(tx, lane, []string{to.Site}, msg, entry.Born)
		return
	}
	j.here.NoteRequest(tx, &msg)
	j.here.Lanes.Send(tx, lane, []string{to.Site}, msg.Key, entry.Body, entry.Born)
}

// CatchingUp reports whether a vhost has messages that were taken without something which a partner is now telling this site again.
func (j *Journal) CatchingUp(tx *store.Tx, vhost string) bool {
	for site := range j.partners.bySite {
		if j.logs[vhost] != nil && j.wasForgotten(tx, site) {
			return true
		}
	}
	return false
}

// OweSubscription notes that a subscription, of which a site's signal has just brought news, may have missed the journal's messages.
// It goes on from where any earlier one of that name stopped.
func (j *Journal) OweSubscription(tx *store.Tx, site string, name graph.Resource) {
	if log := j.logs[name.Vhost]; log != nil && j.wasForgotten(tx, site) {
		j.noteMissed(tx, log)
		j.saveReplay(tx, name, replay{signal.Number(tx, signal.Key(replayedPrefix, "", name)), log.messages.Last()})
	}
}

func (j *Journal) saveReplay(tx *store.Tx, name graph.Resource, left replay) {
	if j.replays[name] = left; left.after >= left.through {
		delete(j.replays, name)
	}
	putNumberPair(tx, signal.Key(replayedPrefix, "", name), min(left.after, left.through), left.through)
}

// replaySubscriptions takes one step through a vhost's journal, for all of its subscriptions at once.
// It reports false if a queue has no room.
func (j *Journal) replaySubscriptions(tx *store.Tx, vhost string) (went bool) {
	log := j.logOf(tx, vhost)
	list := log.messages
	owed, at := map[*vhosts.Queue]graph.Resource{}, list.Last()
	for name, left := range j.replays {
		if q := j.here.Vhosts.SubscriptionQueue(tx, name.Vhost, name.Name); q == nil {
			j.saveReplay(tx, name, replay{left.after, left.after})
		} else if name.Vhost == vhost {
			owed[q], at = name, min(at, left.after)
		}
	}
	went = true
	for range replayStep {
		entry, ok := tx.Next(list, at)
		if !ok {
			at = ^uint64(0)
			break
		}
		if plan := j.reroute(tx, vhost, entry); plan != nil {
			plan.Exchanges, plan.Message.RoutingHeader = plan.Exchanges[:0], nil
			plan.Queues = slices.DeleteFunc(plan.Queues, func(q *vhosts.Queue) bool {
				left := j.replays[owed[q]]
				return entry.Key <= left.after || entry.Key > left.through || log.mayHaveHad(tx, q.Name(), entry)
			})
			if went = len(plan.Queues) == 0 || j.here.Vhosts.Commit(tx, plan) != vhosts.MustWait; !went {
				break
			}
		}
		if at, j.here.MovedBytes = entry.Key, j.here.MovedBytes+entry.Body.Size(); j.here.MovedBytes >= local.TurnBytes {
			break
		}
	}
	for _, name := range owed {
		left := j.replays[name]
		j.saveReplay(tx, name, replay{max(left.after, at), left.through})
	}
	return went
}

// Run replays a step, or closes the journal once it has served. It returns how soon it wants another turn, or zero.
func (j *Journal) Run(tx *store.Tx) (wait time.Duration) {
	if j.partners.justCutOff(tx) {
		if j.answeredAt = 0; !j.open {
			j.begin(tx)
		}
	}
	if !j.open {
		return 0
	}
	for name := range j.replays {
		if !j.replaySubscriptions(tx, name.Vhost) {
			return time.Second
		}
		j.here.Wake()
		return 0
	}
	ps := j.partners
	some, all := ps.caughtUp()
	if some && j.answeredAt == 0 {
		j.answeredAt = max(tx.Now(), 1)
	}
	switch {
	case all:
	case ps.lostAt > j.since:
		wait = ps.lostAt + refillTime - tx.Now()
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

func (j *Journal) close(tx *store.Tx) {
	for _, log := range j.logs {
		log.drop(tx)
	}
	j.open, j.logs = false, nil
	j.here.Vhosts.SetJournal(tx, nil)
	tx.Delete(journalSinceKey)
	for _, key := range tx.Keys(replayedPrefix) {
		tx.Delete(key)
	}
}

// IsOpen reports whether messages are being kept.
func (j *Journal) IsOpen() bool { return j.open }
