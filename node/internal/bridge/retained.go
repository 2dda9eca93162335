package bridge

import (
	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/retained"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// A retained value normally travels as the message that set it. A copy
// goes on a lane of its own where that is not enough: after a backlog has
// dropped the message, and to a site that is new, or was wiped or restored.

// restockPrefix files, by site and exchange, a byte that is 1 if the site is owed its own values too, and then the key to go on from.
const restockPrefix = "bridge/restock/"

// restock is an exchange whose retained values a site is owed.
type restock = siteExchange

// retainedIn reports whether a message sets a value of an exchange. Every site wants that, for the subscribers still to come.
func retainedIn(exchange resource, r *broker.Plan) bool {
	return r.Revision.Number != 0 && exchange.name == r.Message.Exchange
}

func (b *Bridge) sendRetained(tx *store.Tx, to []string, r *broker.Plan) {
	if len(to) == 0 {
		return
	}
	message := retainedCopy(r)
	b.movedBytes += sizeOf(&message)
	b.send(tx, federation.RetainedLane, to, message, r.Born)
}

func retainedCopy(r *broker.Plan, moreNames ...string) message.Message {
	msg := r.Message
	// The lane keeps the latest of each key, so the key must tell exchanges apart.
	msg.Key = string(message.AppendNames(message.AppendNames(nil, r.Vhost(), msg.Exchange, msg.Key), moreNames...))
	msg.Journey = (&journey{vhost: r.Vhost(), revision: r.Revision}).append(nil)
	return msg
}

// takesValue reports whether federation takes a value from one site to another.
func (b *Bridge) takesValue(from, to string, r *broker.Plan) bool {
	spread := b.view(from).spreads[resource{r.Vhost(), r.Message.Exchange}]
	return spread != nil && reaches(spread.Route(r.Message.Key, r), to)
}

// audienceOf lists the sites that federation takes one of this site's values to.
func (b *Bridge) audienceOf(r *broker.Plan) (sites []string) {
	if spread := b.view(b.site).spreads[resource{r.Vhost(), r.Message.Exchange}]; spread != nil {
		for _, leg := range spread.Route(r.Message.Key, r) {
			sites = append(sites, leg.Sites...)
		}
	}
	return sites
}

func (b *Bridge) takeRetained(tx *store.Tx, parcel federation.Parcel) {
	j, msg := &b.arrival.journey, b.arrival.message
	names := message.Names([]byte(msg.Key))
	if len(names) != 3 && !isQuestion(names) && !isFetch(names) || j.revision.Number == 0 {
		b.logger.Warn("ignoring a retained value that cannot be read", "from", parcel.Origin)
		return
	}
	msg.Key = names[2]
	r, err := b.broker.Route(tx, j.vhost, msg, parcel.Born)
	if err != nil {
		return // the vhost has gone, and its exchanges with it
	}
	r.Revision = j.revision
	if isFetch(names) {
		b.oweValue(tx, parcel.Origin, j.vhost, msg.Exchange, msg.Key)
		return
	}
	if isQuestion(names) {
		b.rechecks.answer(tx, parcel.Origin, r)
		return
	}
	b.rechecks.noteArrival(tx, r)
	if own := r.Restore(tx); own != nil {
		b.sendRetained(tx, b.audienceOf(own), own)
	}
}

func (b *Bridge) owe(tx *store.Tx, job restock, itsOwn bool) {
	key, state := storeKey(restockPrefix, job.site, job.exchange), []byte{0}
	if earlier, _ := tx.Get(key); itsOwn || len(earlier) > 0 && earlier[0] == 1 {
		state[0] = 1
	}
	b.restocks[job] = struct{}{}
	tx.Put(key, state)
}

// restockSite starts to send a site the values that it should have. Only one that was wiped or restored has lost any of its own.
func (b *Bridge) restockSite(tx *store.Tx, site string, wiped bool) {
	for _, exchange := range b.exchanges() {
		if b.broker.Retains(tx, exchange.vhost, exchange.name) {
			b.owe(tx, restock{site, exchange}, wiped)
		}
	}
}

// adoptRetained resumes restocking at a start. After a change, it restocks the sites that this one's values now reach for the first time.
func (b *Bridge) adoptRetained(tx *store.Tx, before *view) {
	if before == nil {
		b.restocks = map[restock]struct{}{}
		for _, key := range tx.Keys(restockPrefix) {
			site, exchange := listed(restockPrefix, key)
			b.restocks[restock{site, exchange}] = struct{}{}
		}
		return
	}
	own := func(revision retained.Revision) bool { return revision.Site == b.site }
	for exchange, spread := range b.view(b.site).spreads {
		added := map[string]bool{}
		for from, more := "", true; more; {
			from, more = b.broker.EachRetained(tx, exchange.vhost, exchange.name, from, own, func(r *broker.Plan) {
				reached := map[string]bool{}
				if old := before.spreads[exchange]; old != nil {
					markSites(reached, old.Route(r.Message.Key, r), nil)
				}
				markSites(added, spread.Route(r.Message.Key, r), reached)
			})
		}
		for site := range added {
			b.owe(tx, restock{site, exchange}, false)
		}
	}
}

func markSites(marked map[string]bool, legs []topology.Leg, except map[string]bool) {
	for _, leg := range legs {
		for _, site := range leg.Sites {
			if !except[site] {
				marked[site] = true
			}
		}
	}
}

// runRestocks sends a step of what is owed. Each value is its origin's to send, so that
// a site gets it once. The exceptions are a site's own values, and those of a retired origin.
func (b *Bridge) runRestocks(tx *store.Tx) {
	for job := range b.restocks {
		if !b.broker.MayAdd(tx, 0) {
			return
		}
		b.rouse()
		key, to := storeKey(restockPrefix, job.site, job.exchange), []string{job.site}
		state, _ := tx.Get(key)
		next, more := "", false
		if _, stays := b.topology.Site(job.site); stays {
			next, more = b.broker.EachRetained(tx, job.exchange.vhost, job.exchange.name, string(state[1:]), func(revision retained.Revision) bool {
				_, stays := b.topology.Site(revision.Site)
				return revision.Site == b.site || revision.Site == job.site && state[0] == 1 || !stays
			}, func(r *broker.Plan) {
				if r.Revision.Site == job.site || b.takesValue(b.site, job.site, r) {
					b.sendRetained(tx, to, r)
				}
			})
		}
		if more {
			tx.Put(key, append([]byte{state[0]}, next...))
		} else {
			tx.Delete(key)
			delete(b.restocks, job)
		}
		return
	}
}
