package bridge

import (
	"slices"
	"strings"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

const (
	// askedPrefix files the topology's queues that a message from here has named for replies.
	askedPrefix = "bridge/asked/"
	// maxRevision leaves room for later revisions of a retained value.
	maxRevision = 1 << 62
)

// allows reports whether one topology lets an origin send the decoded arrival here.
func (b *Bridge) allows(tx *store.Tx, book *rulebook, origin, lane string) bool {
	j, from := &b.arrival.journey, book.view(origin)
	switch {
	case from == nil || j.revision.Number > maxRevision:
		return false
	case lane == federation.RetainedLane:
		return b.allowsRetained(book, origin)
	case !j.moved:
		return j.queue == "" && b.allowsHomes(book) && b.allowsFederated(tx, book, from, lane)
	case !j.isBareWork():
		return false
	case lane == laneIn(replyLane, j.vhost):
		return slices.Contains(from.vhosts, j.vhost) &&
			(b.awaitsReplies(tx, resource{j.vhost, j.queue}) || b.broker.DiedHere(tx, j.vhost, j.queue, &b.arrival.message))
	case lane == laneIn(subscriptionLane, j.vhost):
		c := b.shares.claims[resource{j.vhost, routing.SubscriptionQueue(j.claim.name)}]
		if c == nil { // it is parked, and judged again when its claim comes
			return slices.Contains(from.vhosts, j.vhost) && strings.HasPrefix(j.queue, routing.SubscriptionQueue(""))
		}
		return j.queue == routing.SubscriptionQueue(c.spec.Name) && book.joins(b.site, origin, c.exchange())
	}
	return b.allowsShovelled(tx, from, lane) || b.allowsWork(book, origin, lane)
}

// sends reports whether a spread takes the arrival to a site, by the given lane if there is one.
func (b *Bridge) sends(spread *topology.FanOut, key, lane, site string) bool {
	if spread == nil {
		return false
	}
	for _, leg := range spread.Route(key, &b.guard.fields) {
		if _, found := slices.BinarySearch(leg.Sites, site); found {
			return lane == "" || leg.Lane == lane
		}
	}
	return false
}

func (b *Bridge) allowsFederated(tx *store.Tx, book *rulebook, from *view, lane string) bool {
	j, message := &b.arrival.journey, &b.arrival.message
	if len(j.entries) == 0 {
		return lane != "" && b.sends(from.spreads[resource{j.vhost, message.Exchange}], message.Key, lane, b.site)
	}
	if !slices.ContainsFunc(from.lanes, func(each topology.Lane) bool { return each.Name == lane }) {
		return false
	}
	var reached map[stop]bool
	for _, at := range j.entries {
		if at.site != b.site || b.sends(from.spreads[resource{j.vhost, at.name}], message.Key, "", b.site) {
			continue
		}
		if reached == nil {
			reached = b.reachable(tx, book, from)
		}
		if !reached[at] {
			return false
		}
	}
	return true
}

// reachable finds the exchanges that the arrival could enter from an origin, whose clients may bind any of its exchanges together.
func (b *Bridge) reachable(tx *store.Tx, book *rulebook, from *view) map[stop]bool {
	vhost, reached := b.arrival.journey.vhost, map[stop]bool{}
	r, err := b.broker.Route(tx, vhost, b.arrival.message, 0)
	if err != nil {
		return reached
	}
	var pending []stop
	enter := func(at stop) {
		if !reached[at] {
			reached[at], pending = true, append(pending, at)
		}
	}
	follow := func(spread *topology.FanOut) {
		if spread == nil || spread.Vhost != vhost {
			return
		}
		for _, leg := range spread.Route(r.Message.Key, r) {
			for _, site := range leg.Sites {
				enter(stop{site, spread.Exchange})
			}
		}
	}
	for _, spread := range from.spreads {
		follow(spread)
	}
	for followed := map[stop]bool{}; len(pending) > 0; pending = pending[1:] {
		at := pending[0]
		v, exchange := book.view(at.site), resource{vhost, at.name}
		if !v.leadsOn[exchange] {
			continue
		}
		v.bindings[exchange].find(r, func(spec *routing.BindingSpec) bool {
			if next := (stop{at.site, spec.Target}); spec.ToExchange && !followed[next] {
				followed[next] = true
				enter(next)
				follow(v.spreads[resource{vhost, next.name}])
			}
			return false
		})
	}
	return reached
}

// allowsHomes checks that each queue which the arrival would enter without a binding is shared.
func (b *Bridge) allowsHomes(book *rulebook) bool {
	for _, home := range b.arrival.journey.homes {
		if home.site == b.site && book.sharedAt(b.site, resource{b.arrival.journey.vhost, home.name}) == nil {
			return false
		}
	}
	return true
}

func (book *rulebook) sharedAt(site string, queue resource) *topology.SharedQueue {
	for i := range book.shared {
		if shared := &book.shared[i]; (resource{shared.Vhost, shared.Name}) == queue && takesPart(shared, site) {
			return shared
		}
	}
	return nil
}

// joins reports whether an exchange's federations join another site to this one.
func (book *rulebook) joins(here, other string, exchange resource) bool {
	sites, cached := book.federated[exchange]
	if !cached {
		if sites = book.Federated(here, exchange.vhost, exchange.name); len(sites) > 1 {
			book.federated[exchange] = sites
		}
	}
	_, found := slices.BinarySearch(sites, other)
	return found
}

func (b *Bridge) allowsShovelled(tx *store.Tx, from *view, lane string) bool {
	for i := range from.outgoing {
		if s := &from.outgoing[i]; s.Lane == lane && b.fitsTarget(s) && slices.Contains(s.ToSites, b.site) && b.fitsKey(tx, from, s) {
			return true
		}
	}
	return false
}

func (b *Bridge) fitsTarget(s *topology.Shovel) bool {
	j := &b.arrival.journey
	return s.ToVhost == j.vhost && s.ToQueue == j.queue && (s.ToQueue != "" || s.ToExchange == b.arrival.message.Exchange)
}

func (b *Bridge) fitsKey(tx *store.Tx, from *view, s *topology.Shovel) bool {
	switch {
	case s.RewriteKey:
		return s.ToKey == b.arrival.message.Key
	case s.FromAll || s.FromQueue != "":
		return true
	}
	// A message that cannot be routed is parked anyway, with a better reason.
	r, err := b.broker.Route(tx, b.arrival.journey.vhost, b.arrival.message, 0)
	return err != nil || shovelTakes(s, from.typeOf(resource{s.Vhost, s.FromExchange}), r)
}

func (b *Bridge) allowsWork(book *rulebook, origin, lane string) bool {
	shared := book.sharedAt(b.site, resource{b.arrival.journey.vhost, b.arrival.journey.queue})
	return shared != nil && shared.Lane == lane && slices.Contains(shared.From, origin)
}

// allowsRetained takes a value from a site that federates it here, or one of this site's own from a site that it went to.
func (b *Bridge) allowsRetained(book *rulebook, origin string) bool {
	j, msg := &b.arrival.journey, &b.arrival.message
	names, exchange := message.Names([]byte(msg.Key)), resource{j.vhost, msg.Exchange}
	if len(names) != 3 && !isQuestion(names) && !isFetch(names) {
		return false
	}
	here := book.view(b.site)
	return b.sends(book.view(origin).spreads[exchange], names[2], "", b.site) ||
		j.revision.Site == b.site && here != nil && b.sends(here.spreads[exchange], names[2], "", origin)
}

// awaitsReplies keeps replies out of the topology's queues, but for those that a request has named.
func (b *Bridge) awaitsReplies(tx *store.Tx, queue resource) bool {
	if !b.guard.queues[queue.name] {
		return queue.name != "" && !strings.HasPrefix(queue.name, routing.SubscriptionQueue(""))
	}
	_, asked := tx.Get(askedPrefix + queue.name)
	return asked
}

// noteRequest goes by the queue's name alone, since a shovel may take the request to another vhost.
func (b *Bridge) noteRequest(tx *store.Tx, message *message.Message) {
	if !props.HasReplyTo(message.Properties) {
		return
	}
	summary, _ := props.Scan(message.Properties) // checked when it was routed
	if b.guard.queues[string(summary.ReplyTo)] {
		key := askedPrefix + string(summary.ReplyTo)
		if _, asked := tx.Get(key); !asked {
			tx.Put(key, []byte{1})
		}
	}
}
