package guard

import (
	"slices"
	"strings"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/forward/header"
	"github.com/ferrymq/ferry/node/internal/forward/retainsync"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// maxRevision leaves room for later revisions of a retained value.
const maxRevision = 1 << 62

// check is the judging of one arrival.
type check struct {
	*Guard
	arrival  *header.Arrival
	fields   graph.LazyFields
	parsed   bool
	unparsed error
}

// parse starts the arrival's plan, once.
func (c *check) parse() (*vhosts.Plan, error) {
	a := c.arrival
	if !c.parsed {
		c.parsed, c.unparsed = true, c.here.Vhosts.StartPlan(&a.Plan, a.Header.Vhost, a.Message)
	}
	return &a.Plan, c.unparsed
}

// allows reports whether one topology lets an origin send the arrival here. Only replies and subscriptions need the transaction.
func (c *check) allows(tx *store.Tx, rules *graph.Graph, origin, lane string) bool {
	hdr, from := &c.arrival.Header, rules.Member(origin)
	switch {
	case from == nil || hdr.Revision.Number > maxRevision:
		return false
	case lane == federation.RetainedLane:
		return c.allowsRetained(rules, origin)
	case !hdr.Moved:
		return hdr.Queue == "" && c.allowsHomes(rules) && c.allowsFederated(rules, from, lane)
	case !hdr.IsBareWork():
		return false
	case lane == header.LaneIn(header.ReplyLane, hdr.Vhost):
		return slices.Contains(from.Vhosts, hdr.Vhost) &&
			(c.here.AwaitsReplies(tx, graph.Resource{Vhost: hdr.Vhost, Name: hdr.Queue}) || c.here.Vhosts.DiedHere(tx, hdr.Vhost, hdr.Queue, &c.arrival.Message))
	case lane == header.LaneIn(header.SubscriptionLane, hdr.Vhost):
		spec := c.subscriptions.Spec(graph.Resource{Vhost: hdr.Vhost, Name: routing.SubscriptionQueue(hdr.Record.Name)})
		if spec == nil { // it is parked, and judged again when its record comes
			return slices.Contains(from.Vhosts, hdr.Vhost) && strings.HasPrefix(hdr.Queue, routing.SubscriptionQueue(""))
		}
		return (hdr.Queue == routing.SubscriptionQueue(spec.Name) || hdr.Queue == spec.Queue()) &&
			rules.Joins(c.here.Name, origin, graph.Resource{Vhost: hdr.Vhost, Name: spec.Exchange})
	}
	return c.allowsShovelled(from, lane) || c.allowsWork(rules, origin, lane)
}

// sends reports whether a fan-out takes the arrival to a site, by the given lane if there is one.
func (c *check) sends(fanOut *topology.FanOut, key, lane, site string) bool {
	if fanOut == nil {
		return false
	}
	for _, leg := range fanOut.Route(key, &c.fields) {
		if _, found := slices.BinarySearch(leg.Sites, site); found {
			return lane == "" || leg.Lane == lane
		}
	}
	return false
}

func (c *check) allowsFederated(rules *graph.Graph, from *graph.View, lane string) bool {
	hdr, msg := &c.arrival.Header, &c.arrival.Message
	if len(hdr.Entries) == 0 {
		return lane != "" && c.sends(from.FanOuts[graph.Resource{Vhost: hdr.Vhost, Name: msg.Exchange}], msg.Key, lane, c.here.Name)
	}
	if !slices.ContainsFunc(from.Lanes, func(each topology.Lane) bool { return each.Name == lane }) {
		return false
	}
	var reached map[header.Stop]bool
	for _, at := range hdr.Entries {
		if at.Site != c.here.Name || c.sends(from.FanOuts[graph.Resource{Vhost: hdr.Vhost, Name: at.Name}], msg.Key, "", c.here.Name) {
			continue
		}
		if reached == nil {
			reached = c.reachable(rules, from)
		}
		if !reached[at] {
			return false
		}
	}
	return true
}

// reachable finds the exchanges that the arrival could enter from an origin, whose clients may bind any of its exchanges together.
func (c *check) reachable(rules *graph.Graph, from *graph.View) map[header.Stop]bool {
	vhost, reached := c.arrival.Header.Vhost, map[header.Stop]bool{}
	plan, err := c.parse()
	if err != nil {
		return reached
	}
	var pending []header.Stop
	enter := func(at header.Stop) {
		if !reached[at] {
			reached[at], pending = true, append(pending, at)
		}
	}
	follow := func(fanOut *topology.FanOut) {
		if fanOut == nil || fanOut.Vhost != vhost {
			return
		}
		for _, leg := range fanOut.Route(plan.Message.Key, plan) {
			for _, site := range leg.Sites {
				enter(header.Stop{Site: site, Name: fanOut.Exchange})
			}
		}
	}
	for _, fanOut := range from.FanOuts {
		follow(fanOut)
	}
	for followed := map[header.Stop]bool{}; len(pending) > 0; pending = pending[1:] {
		at := pending[0]
		v, exchange := rules.Member(at.Site), graph.Resource{Vhost: vhost, Name: at.Name}
		if !v.LeadsOn[exchange] {
			continue
		}
		v.Bindings[exchange].Find(plan, func(spec *routing.BindingSpec) bool {
			if next := (header.Stop{Site: at.Site, Name: spec.Target}); spec.ToExchange && !followed[next] {
				followed[next] = true
				enter(next)
				follow(v.FanOuts[graph.Resource{Vhost: vhost, Name: next.Name}])
			}
			return false
		})
	}
	return reached
}

// allowsHomes checks that each queue which the arrival would enter without a binding is shared.
func (c *check) allowsHomes(rules *graph.Graph) bool {
	for _, home := range c.arrival.Header.Homes {
		if home.Site == c.here.Name && rules.SharedAt(c.here.Name, graph.Resource{Vhost: c.arrival.Header.Vhost, Name: home.Name}) == nil {
			return false
		}
	}
	return true
}

func (c *check) allowsShovelled(from *graph.View, lane string) bool {
	for i := range from.Outgoing {
		if s := &from.Outgoing[i]; s.Lane == lane && c.fitsTarget(s) && slices.Contains(s.ToSites, c.here.Name) && c.fitsKey(from, s) {
			return true
		}
	}
	return false
}

func (c *check) fitsTarget(s *topology.Shovel) bool {
	hdr := &c.arrival.Header
	return s.ToVhost == hdr.Vhost && s.ToQueue == hdr.Queue && (s.ToQueue != "" || s.ToExchange == c.arrival.Message.Exchange)
}

func (c *check) fitsKey(from *graph.View, s *topology.Shovel) bool {
	switch {
	case s.RewriteKey:
		return s.ToKey == c.arrival.Message.Key
	case s.FromAll || s.FromQueue != "" || s.Transform.SetsKey():
		return true
	}
	// A message that cannot be routed is parked anyway, with a better reason.
	plan, err := c.parse()
	return err != nil || graph.ShovelTakes(s, from.TypeOf(graph.Resource{Vhost: s.Vhost, Name: s.FromExchange}), plan)
}

func (c *check) allowsWork(rules *graph.Graph, origin, lane string) bool {
	shared := rules.SharedAt(c.here.Name, graph.Resource{Vhost: c.arrival.Header.Vhost, Name: c.arrival.Header.Queue})
	return shared != nil && shared.Lane == lane && slices.Contains(shared.From, origin)
}

// allowsRetained takes a value from a site that federates it here, or one of this site's own from a site that it went to.
func (c *check) allowsRetained(rules *graph.Graph, origin string) bool {
	hdr, msg := &c.arrival.Header, &c.arrival.Message
	names, exchange := message.Names([]byte(msg.Key)), graph.Resource{Vhost: hdr.Vhost, Name: msg.Exchange}
	if !retainsync.IsKey(names) {
		return false
	}
	here := rules.Member(c.here.Name)
	return c.sends(rules.Member(origin).FanOuts[exchange], names[2], "", c.here.Name) ||
		hdr.Revision.Site == c.here.Name && here != nil && c.sends(here.FanOuts[exchange], names[2], "", origin)
}
