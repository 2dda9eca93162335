package retainsync

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/forward/signal"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/retained"
	"github.com/ferrymq/ferry/node/internal/vhosts"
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
)

// recheck is a pass over an exchange's values, to ask about the old ones.
// With a site, it asks that one about its values and this site's. With none, it asks each other origin about its own.
type recheck struct {
	through uint64        // the highest revision number to ask about
	since   time.Duration // the site must first have all that was sent to it by then, which may include the clear or the value
	from    string        // the key to go on from
}

func loadRechecks(tx *store.Tx) map[graph.SiteExchange]recheck {
	jobs := map[graph.SiteExchange]recheck{}
	for _, key := range tx.Keys(recheckPrefix) {
		stored := signal.Table(tx, key)
		site, exchange := signal.ParseKey(recheckPrefix, key)
		jobs[graph.SiteExchange{Site: site, Exchange: exchange}] = recheck{
			uint64(signal.Field[int64](stored, "through")), time.Duration(signal.Field[int64](stored, "since")), signal.Field[string](stored, "from"),
		}
	}
	return jobs
}

func (sy *Syncer) saveRecheck(tx *store.Tx, of graph.SiteExchange, job recheck) {
	sy.rechecks[of] = job
	tx.Put(signal.Key(recheckPrefix, of.Site, of.Exchange), props.AppendTable(nil, props.Table{
		{Name: "through", Value: int64(job.through)}, {Name: "since", Value: int64(job.since)}, {Name: "from", Value: job.from},
	}))
	sy.here.Wake()
}

func (sy *Syncer) startRecheck(tx *store.Tx, of graph.SiteExchange, through uint64) {
	sy.saveRecheck(tx, of, recheck{through: max(through, sy.rechecks[of].through), since: tx.Now()})
}

// TellEvicted tells a site that has lost its memory how far this one's tombstones no longer reach back.
func (sy *Syncer) TellEvicted(tx *store.Tx, site string) {
	for exchange, fanOut := range sy.here.View(sy.here.Name).FanOuts {
		if through := retained.EvictedThrough(tx, exchange.Vhost); through > 0 && graph.Reaches(fanOut.Legs(), site) {
			sy.here.Signal(tx, []string{site}, signal.KindEvicted, exchange, props.Table{{Name: "through", Value: int64(through)}})
		}
	}
}

// HearEvicted starts to check the values that are as old as the tombstones which a site has evicted.
func (sy *Syncer) HearEvicted(tx *store.Tx, site string, exchange graph.Resource, content props.Table) {
	if through := signal.Field[int64](content, "through"); through > 0 && sy.here.Vhosts.Retention.Has(tx, exchange.Vhost, exchange.Name) {
		sy.startRecheck(tx, graph.SiteExchange{Site: site, Exchange: exchange}, uint64(through))
		sy.startRecheck(tx, graph.SiteExchange{Site: "", Exchange: exchange}, uint64(through))
	}
}

// NoteArrival looks at a value from another site before it is kept.
func (sy *Syncer) NoteArrival(tx *store.Tx, plan *vhosts.Plan) {
	if plan.Revision.Number == 0 || len(plan.Message.Body) == 0 || plan.Revision.Site == sy.here.Name || !plan.MayHaveBeenCleared(tx) {
		return
	}
	if _, member := sy.here.Graph.Site(plan.Revision.Site); member {
		sy.startRecheck(tx, graph.SiteExchange{Site: plan.Revision.Site, Exchange: graph.Resource{Vhost: plan.Vhost(), Name: plan.Message.Exchange}}, plan.Revision.Number)
	}
}

// runRechecks takes one step of one pass. It returns how soon it wants another turn, or zero.
func (sy *Syncer) runRechecks(tx *store.Tx) (wait time.Duration) {
	for of, job := range sy.rechecks {
		if _, member := sy.here.Graph.Site(of.Site); member && !sy.here.Lanes.Delivered(tx, of.Site, job.since) {
			if live, _ := sy.here.Lanes.Reach(tx, of.Site); live {
				wait = recheckPoll
			}
			continue
		}
		var more bool
		job.from, more = sy.here.Vhosts.Retention.Each(tx, of.Exchange.Vhost, of.Exchange.Name, job.from, func(revision retained.Revision) bool {
			own := revision.Site == sy.here.Name
			return revision.Number <= job.through && (revision.Site == of.Site || own == (of.Site != ""))
		}, func(plan *vhosts.Plan) { sy.ask(tx, of.Site, plan) })
		if more {
			sy.saveRecheck(tx, of, job)
		} else {
			tx.Delete(signal.Key(recheckPrefix, of.Site, of.Exchange))
			delete(sy.rechecks, of)
			sy.here.Wake()
		}
		return 0
	}
	return wait
}

// ask puts the question to the value's origin or, for one of this site's own, to the given site.
func (sy *Syncer) ask(tx *store.Tx, site string, plan *vhosts.Plan) {
	receiver := site
	if plan.Revision.Site != sy.here.Name {
		site, receiver = plan.Revision.Site, sy.here.Name
	}
	if _, member := sy.here.Graph.Site(site); !member || len(plan.Message.Body) == 0 || !sy.takesValue(plan.Revision.Site, receiver, plan) {
		return
	}
	question := retainedCopy(plan, questionMark)
	question.Body = nil // its properties stay, for the rules' selectors
	sy.here.Send(tx, federation.RetainedLane, []string{site}, question, tx.Now())
}

func (sy *Syncer) answer(tx *store.Tx, site string, plan *vhosts.Plan) {
	if sy.partners.Refilling(tx) && plan.MayHaveBeenCleared(tx) {
		return
	}
	if cleared := plan.Cleared(tx); cleared != nil && sy.takesValue(sy.here.Name, site, cleared) {
		sy.send(tx, []string{site}, cleared)
	}
}

func isQuestion(names []string) bool {
	return len(names) > 3 && slices.Equal(names[3:], []string{questionMark})
}
