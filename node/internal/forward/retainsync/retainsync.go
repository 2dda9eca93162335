// Package retainsync keeps retained values alike at the sites that an exchange's federations join. It owns the lists of
// which values are owed to which site. Those are stored, so a restart goes on with them.
//
// The worker runs it, and the receiver hands it what comes by the retained lane. A copy goes only where the federation's
// rules would take the message that set the value, or back to the site where that was published.
package retainsync

import (
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/forward/catchup"
	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/forward/header"
	"github.com/ferrymq/ferry/node/internal/forward/local"
	"github.com/ferrymq/ferry/node/internal/forward/signal"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/retained"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
)

// A retained value normally travels as the message that set it. A copy
// goes on a lane of its own where that is not enough: after a backlog has
// dropped the message, and to a site that is new, or was wiped or restored.

// Syncer sends and takes copies of retained values.
type Syncer struct {
	here     *local.Site
	partners *catchup.Partners

	resyncs  map[graph.SiteExchange]struct{} // the exchanges whose values each site is owed
	rechecks map[graph.SiteExchange]recheck
	fetchAt  time.Duration // when to look again for room for the values that found none
}

// New makes a syncer, which goes on with the rechecks that are stored.
func New(tx *store.Tx, here *local.Site, partners *catchup.Partners) *Syncer {
	return &Syncer{here: here, partners: partners, rechecks: loadRechecks(tx)}
}

// Run takes one step of each kind of work. It returns how soon it wants another turn, or zero.
func (sy *Syncer) Run(tx *store.Tx) (wait time.Duration) {
	sy.resendDropped(tx)
	sy.runResyncs(tx)
	return local.Soonest(sy.runRechecks(tx), sy.runFetches(tx))
}

// resyncPrefix stores, by site and exchange, a byte that is 1 if the site is owed its own values too, and then the key to go on from.
const resyncPrefix = "bridge/restock/"

func (sy *Syncer) send(tx *store.Tx, to []string, plan *vhosts.Plan) {
	if len(to) == 0 {
		return
	}
	msg := retainedCopy(plan)
	sy.here.MovedBytes += local.SizeOf(&msg)
	sy.here.Send(tx, federation.RetainedLane, to, msg, plan.Born)
}

func retainedCopy(plan *vhosts.Plan, moreNames ...string) message.Message {
	msg := plan.Message
	// The lane keeps the latest of each key, so the key must tell exchanges apart.
	msg.Key = string(message.AppendNames(message.AppendNames(nil, plan.Vhost(), msg.Exchange, msg.Key), moreNames...))
	msg.RoutingHeader = (&header.Header{Vhost: plan.Vhost(), Revision: plan.Revision}).Append(nil)
	return msg
}

// takesValue reports whether federation takes a value from one site to another.
func (sy *Syncer) takesValue(from, to string, plan *vhosts.Plan) bool {
	fanOut := sy.here.View(from).FanOuts[graph.Resource{Vhost: plan.Vhost(), Name: plan.Message.Exchange}]
	return fanOut != nil && graph.Reaches(fanOut.Route(plan.Message.Key, plan), to)
}

// audienceOf lists the sites that federation takes one of this site's values to.
func (sy *Syncer) audienceOf(plan *vhosts.Plan) (sites []string) {
	if fanOut := sy.here.View(sy.here.Name).FanOuts[graph.Resource{Vhost: plan.Vhost(), Name: plan.Message.Exchange}]; fanOut != nil {
		for _, leg := range fanOut.Route(plan.Message.Key, plan) {
			sites = append(sites, leg.Sites...)
		}
	}
	return sites
}

// Take acts on what came by the retained lane: a value, a request for one, or a question about one.
func (sy *Syncer) Take(tx *store.Tx, a *header.Arrival) {
	hdr, msg := &a.Header, a.Message
	names := message.Names([]byte(msg.Key))
	if !IsKey(names) || hdr.Revision.Number == 0 {
		sy.here.Logger.Warn("ignoring a retained value that cannot be read", "from", a.Origin)
		return
	}
	msg.Key = names[2]
	plan, err := sy.here.Vhosts.Route(tx, hdr.Vhost, msg, a.Born)
	if err != nil {
		return // the vhost has gone, and its exchanges with it
	}
	plan.Revision = hdr.Revision
	if isFetch(names) {
		sy.oweValue(tx, a.Origin, hdr.Vhost, msg.Exchange, msg.Key)
		return
	}
	if isQuestion(names) {
		sy.answer(tx, a.Origin, plan)
		return
	}
	sy.NoteArrival(tx, plan)
	if own := plan.Restore(tx); own != nil {
		sy.send(tx, sy.audienceOf(own), own)
	}
}

func (sy *Syncer) owe(tx *store.Tx, job graph.SiteExchange, itsOwn bool) {
	key, state := signal.Key(resyncPrefix, job.Site, job.Exchange), []byte{0}
	if earlier, _ := tx.Get(key); itsOwn || len(earlier) > 0 && earlier[0] == 1 {
		state[0] = 1
	}
	sy.resyncs[job] = struct{}{}
	tx.Put(key, state)
}

// Resync starts to send a site the values that it should have. Only one that was wiped or restored has lost any of its own.
func (sy *Syncer) Resync(tx *store.Tx, site string, wiped bool) {
	for _, exchange := range sy.here.Graph.Exchanges() {
		if sy.here.Vhosts.Retention.Has(tx, exchange.Vhost, exchange.Name) {
			sy.owe(tx, graph.SiteExchange{Site: site, Exchange: exchange}, wiped)
		}
	}
}

// Adopt resumes resyncing at a start. After a change, it resyncs the sites that this one's values now reach for the first time.
func (sy *Syncer) Adopt(tx *store.Tx, before *graph.Graph) {
	if before == nil {
		sy.resyncs = map[graph.SiteExchange]struct{}{}
		for _, key := range tx.Keys(resyncPrefix) {
			site, exchange := signal.ParseKey(resyncPrefix, key)
			sy.resyncs[graph.SiteExchange{Site: site, Exchange: exchange}] = struct{}{}
		}
		return
	}
	own := func(revision retained.Revision) bool { return revision.Site == sy.here.Name }
	for exchange, fanOut := range sy.here.View(sy.here.Name).FanOuts {
		added := map[string]bool{}
		for from, more := "", true; more; {
			from, more = sy.here.Vhosts.Retention.Each(tx, exchange.Vhost, exchange.Name, from, own, func(plan *vhosts.Plan) {
				reached := map[string]bool{}
				if old := before.View(sy.here.Name).FanOuts[exchange]; old != nil {
					graph.MarkSites(reached, old.Route(plan.Message.Key, plan), nil)
				}
				graph.MarkSites(added, fanOut.Route(plan.Message.Key, plan), reached)
			})
		}
		for site := range added {
			sy.owe(tx, graph.SiteExchange{Site: site, Exchange: exchange}, false)
		}
	}
}

// runResyncs sends a step of what is owed. Each value is its origin's to send, so that
// a site gets it once. The exceptions are a site's own values, and those of a retired origin.
func (sy *Syncer) runResyncs(tx *store.Tx) {
	for job := range sy.resyncs {
		if !sy.here.Vhosts.MayAdd(tx, 0) {
			return
		}
		sy.here.Wake()
		key, to := signal.Key(resyncPrefix, job.Site, job.Exchange), []string{job.Site}
		state, _ := tx.Get(key)
		next, more := "", false
		if _, stays := sy.here.Graph.Site(job.Site); stays {
			next, more = sy.here.Vhosts.Retention.Each(tx, job.Exchange.Vhost, job.Exchange.Name, string(state[1:]), func(revision retained.Revision) bool {
				_, stays := sy.here.Graph.Site(revision.Site)
				return revision.Site == sy.here.Name || revision.Site == job.Site && state[0] == 1 || !stays
			}, func(plan *vhosts.Plan) {
				if plan.Revision.Site == job.Site || sy.takesValue(sy.here.Name, job.Site, plan) {
					sy.send(tx, to, plan)
				}
			})
		}
		if more {
			tx.Put(key, append([]byte{state[0]}, next...))
		} else {
			tx.Delete(key)
			delete(sy.resyncs, job)
		}
		return
	}
}

// IsKey reports whether the names in a key on the retained lane are well formed. The third is then the value's routing key.
func IsKey(names []string) bool { return len(names) == 3 || isQuestion(names) || isFetch(names) }
