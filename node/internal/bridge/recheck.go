package bridge

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/retained"
	"github.com/ferrymq/ferry/store"
)

// A vhost keeps only so many tombstones. A retained value that is older than an evicted one may have been cleared,
// and two kinds of site can hold such a value: one that was restored, and one that got it late from a site that was away.
// They ask the value's origin whether it still stands, and the origin answers with a tombstone if it does not.
const (
	recheckPrefix = "bridge/recheck/"
	// questionMark is a fourth name in the key of a copy on the retained lane, which makes it such a question.
	questionMark = "?"
	recheckPoll  = time.Second
	// For this long after a loss, a site may lack a value only because it has yet to get it back.
	refillTime = 24 * time.Hour
)

// recheck is a pass over an exchange's values, to ask about the old ones.
// With a site, it asks that one about its values and this site's. With none, it asks each other origin about its own.
type recheck struct {
	through uint64        // the highest revision number to ask about
	since   time.Duration // the site must first have all that was sent to it by then, which may include the clear or the value
	from    string        // the key to go on from
}

type rechecks struct {
	b    *Bridge
	jobs map[siteExchange]recheck
}

func loadRechecks(tx *store.Tx, b *Bridge) *rechecks {
	rs := &rechecks{b: b, jobs: map[siteExchange]recheck{}}
	for _, key := range tx.Keys(recheckPrefix) {
		value, _ := tx.Get(key)
		stored, _, _ := props.ReadTable(value) // this site wrote it
		site, exchange := listed(recheckPrefix, key)
		rs.jobs[siteExchange{site, exchange}] = recheck{
			uint64(field[int64](stored, "through")), time.Duration(field[int64](stored, "since")), field[string](stored, "from"),
		}
	}
	return rs
}

func (rs *rechecks) save(tx *store.Tx, of siteExchange, job recheck) {
	rs.jobs[of] = job
	tx.Put(storeKey(recheckPrefix, of.site, of.exchange), props.AppendTable(nil, props.Table{
		{Name: "through", Value: int64(job.through)}, {Name: "since", Value: int64(job.since)}, {Name: "from", Value: job.from},
	}))
	rs.b.rouse()
}

func (rs *rechecks) start(tx *store.Tx, of siteExchange, through uint64) {
	rs.save(tx, of, recheck{through: max(through, rs.jobs[of].through), since: tx.Now()})
}

// tellEvicted tells a site that has lost its memory how far this one's tombstones no longer reach back.
func (rs *rechecks) tellEvicted(tx *store.Tx, site string) {
	for exchange, spread := range rs.b.view(rs.b.site).spreads {
		if through := rs.b.broker.EvictedThrough(tx, exchange.vhost); through > 0 && reaches(spread.Legs(), site) {
			rs.b.signal(tx, []string{site}, signalEvicted, exchange, props.Table{{Name: "through", Value: int64(through)}})
		}
	}
}

func (rs *rechecks) hearEvicted(tx *store.Tx, site string, exchange resource, content props.Table) {
	if through := field[int64](content, "through"); through > 0 && rs.b.broker.Retains(tx, exchange.vhost, exchange.name) {
		rs.start(tx, siteExchange{site, exchange}, uint64(through))
		rs.start(tx, siteExchange{"", exchange}, uint64(through))
	}
}

// noteArrival looks at a value from another site before it is kept.
func (rs *rechecks) noteArrival(tx *store.Tx, r *broker.Plan) {
	if r.Revision.Number == 0 || len(r.Message.Body) == 0 || r.Revision.Site == rs.b.site || !r.MayHaveBeenCleared(tx) {
		return
	}
	if _, member := rs.b.topology.Site(r.Revision.Site); member {
		rs.start(tx, siteExchange{r.Revision.Site, resource{r.Vhost(), r.Message.Exchange}}, r.Revision.Number)
	}
}

// run takes one step of one pass. It returns how soon it wants another turn, or zero.
func (rs *rechecks) run(tx *store.Tx) (wait time.Duration) {
	b := rs.b
	for of, job := range rs.jobs {
		if _, member := b.topology.Site(of.site); member && !b.lanes.Delivered(tx, of.site, job.since) {
			if live, _ := b.lanes.Reach(tx, of.site); live {
				wait = recheckPoll
			}
			continue
		}
		var more bool
		job.from, more = b.broker.EachRetained(tx, of.exchange.vhost, of.exchange.name, job.from, func(revision retained.Revision) bool {
			own := revision.Site == b.site
			return revision.Number <= job.through && (revision.Site == of.site || own == (of.site != ""))
		}, func(r *broker.Plan) { rs.ask(tx, of.site, r) })
		if more {
			rs.save(tx, of, job)
		} else {
			tx.Delete(storeKey(recheckPrefix, of.site, of.exchange))
			delete(rs.jobs, of)
			b.rouse()
		}
		return 0
	}
	return wait
}

// ask puts the question to the value's origin or, for one of this site's own, to the given site.
func (rs *rechecks) ask(tx *store.Tx, site string, r *broker.Plan) {
	b, receiver := rs.b, site
	if r.Revision.Site != b.site {
		site, receiver = r.Revision.Site, b.site
	}
	if _, member := b.topology.Site(site); !member || len(r.Message.Body) == 0 || !b.takesValue(r.Revision.Site, receiver, r) {
		return
	}
	question := retainedCopy(r, questionMark)
	question.Body = nil // its properties stay, for the rules' selectors
	b.send(tx, federation.RetainedLane, []string{site}, question, tx.Now())
}

func (rs *rechecks) answer(tx *store.Tx, site string, r *broker.Plan) {
	b := rs.b
	refilling := b.partners.forgetful != 0 && tx.Now()-b.partners.forgetful < refillTime
	if refilling && r.MayHaveBeenCleared(tx) {
		return
	}
	if cleared := r.Cleared(tx); cleared != nil && b.takesValue(b.site, site, cleared) {
		b.sendRetained(tx, []string{site}, cleared)
	}
}

func isQuestion(names []string) bool {
	return len(names) > 3 && slices.Equal(names[3:], []string{questionMark})
}
