package topology

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/ferrymq/ferry/topology/internal/field"
)

// maxCopies bounds an explanation: shovels that rewrite keys can multiply the cases.
const maxCopies = 100_000

// messageCopy is one copy of the message as it moves through the topology.
type messageCopy struct {
	location
	content
	lane               string
	path, rules, notes []string
	onDemand           bool // a federation sends this copy only if a binding wants it
}

// location is where a copy is, with the key that it has there.
type location struct {
	resource
	site int
	key  string
}

type explainer struct {
	*Topology
	retained   bool
	routeEdges map[resource][]routeEdge
	paths      map[int]map[string]Path
	pending    []messageCopy // copies that a shovel or a binding has just put somewhere
	visited    map[location]bool
	reasons    []reason
	reasonAt   map[string]int
	found      []Delivery
	deadEnds   deadEnds

	transformed []Transformed
}

// Explain follows one message through federations, bindings, shovels and shared queues.
func (t *Topology) Explain(question Question) (Explanation, error) {
	return t.ExplainBody(question, nil, nil)
}

// ExplainBody is Explain, and also runs shovels' programs unless the body is nil. The headers are values that jq.Decode could give.
func (t *Topology) ExplainBody(question Question, body []byte, headers map[string]any) (Explanation, error) {
	origin, found := t.sites.Find(question.From)
	if !found {
		return Explanation{}, fmt.Errorf("there is no site %s; %s", quote(question.From), t.sites.Suggest(question.From))
	}
	if max(len(question.Key), len(question.Exchange), len(question.Vhost)) > field.MaxNameBytes {
		return Explanation{}, fmt.Errorf("a routing key or a name has at most %d bytes; shorten it", field.MaxNameBytes)
	}
	vhost := cmp.Or(question.Vhost, field.DefaultVhost)
	start := messageCopy{location: location{resource{vhost: vhost, name: question.Exchange}, origin, question.Key}, path: []string{t.sites.Name(origin)}}
	if start.content = (content{headers: headers, fields: question.Fields}); body != nil {
		start.bodies = [][]byte{body}
	}
	if question.Exchange == "" {
		start.resource, start.rules = resource{vhost: vhost, name: question.Key, queue: true}, []string{"the default exchange, by the queue's name"}
	}
	e := &explainer{Topology: t, routeEdges: t.routeEdges(), paths: map[int]map[string]Path{},
		visited: map[location]bool{}, reasonAt: map[string]int{}, found: []Delivery{}, deadEnds: deadEnds{t.sites.NewSet(), t.sites.NewSet()}}
	e.retained = question.Fields != nil && fmt.Sprint(question.Fields.Field("x-ferry-retain")) == "true"
	switch fault, fix := t.checkPresence(start.resource, t.sites.NewSet(origin)); {
	case fault == "" && t.exchangeAt(start.resource, origin).Internal:
		e.because(fmt.Sprintf("%s is internal, so clients may not publish to it", start.resource), origin)
	case fault == "":
		e.pending = []messageCopy{start}
	case !start.queue && t.sitesWith(start.resource) == nil:
		return Explanation{}, fmt.Errorf("%s; %s", fault, fix)
	default:
		e.because(fault, nowhere)
	}
	for len(e.pending) > 0 {
		if len(e.visited)+len(e.pending) > maxCopies {
			return Explanation{}, fmt.Errorf("the message takes more than %d ways; look for a shovel loop with ferry check", maxCopies)
		}
		next := e.pending[0]
		if e.pending = e.pending[1:]; next.queue {
			e.enqueue(next)
		} else if !e.visited[next.location] {
			e.publish(next)
		}
	}
	e.explainUnrouted()
	slices.SortStableFunc(e.found, func(a, b Delivery) int { return cmp.Or(cmp.Compare(a.Queue, b.Queue), cmp.Compare(a.Site, b.Site)) })
	return Explanation{From: t.sites.Name(origin), Vhost: vhost, Exchange: question.Exchange, Key: question.Key, Deliveries: e.found, Reasons: e.formatReasons(),
		Transforms: e.transformed}, nil
}

// publish takes a copy into an exchange, at its own site and wherever federation brings it.
func (e *explainer) publish(j messageCopy) {
	var queued, unrouted []messageCopy
	carried := false
	j.onDemand = false
	if e.exchangeAt(j.resource, j.site).Delayed {
		j.notes = extended(j.notes, fmt.Sprintf("%s first holds it for as long as its x-delay header says", j.resource))
	}
	var fanOut *FanOut
	if f := e.flowOf[j.resource]; f != nil {
		fanOut = f.graph.From(j.site)
	}
	copies := append([]messageCopy{j}, e.federate(j, fanOut)...)
	if len(copies) > 1 {
		e.deadEnds.departed.Add(j.site)
	}
	for _, arrived := range copies {
		if e.visited[arrived.location] {
			continue
		}
		e.visited[arrived.location] = true
		routed, bound, matched := e.route(arrived)
		sent := matched || !arrived.onDemand
		switch {
		case e.setsValue(j):
			e.because("it is kept as the retained value of its key, whatever is bound", arrived.site)
		case !sent && len(j.rules) == 0:
			e.because("demand holds it back until a client binds for it, but never holds back a retained value (header x-ferry-retain=true)", arrived.site)
		}
		carried = carried || sent && arrived.site != j.site
		if sent && !matched {
			unrouted = append(unrouted, arrived)
			e.noteUnrouted(j, arrived, fanOut, bound)
		}
		queued = append(queued, routed...)
		if sentAway := arrived.site == j.site && len(copies) > 1; !bound && !sentAway {
			e.because(fmt.Sprintf("nothing in the file is bound to %s", j.resource), arrived.site)
		}
	}
	for _, arrived := range unrouted {
		if arrived.site != j.site || !carried {
			e.divert(arrived)
		}
	}
	homes := map[*sharedQueueRule]messageCopy{}
	for _, q := range queued {
		if p := e.sharedQueueAt(q.resource, q.site); p != nil {
			if home, taken := homes[p]; !taken || e.cost(j.site, q.site) < e.cost(j.site, home.site) {
				homes[p] = q
			}
		}
	}
	for _, q := range queued {
		if p := e.sharedQueueAt(q.resource, q.site); p == nil || homes[p].site == q.site {
			e.enqueue(q)
		} else {
			e.because(fmt.Sprintf("%s is shared, so it gets the message once, at the nearest site that is up", q.resource), q.site)
		}
	}
}

// setsValue reports whether a copy is the published message, and retained. Bindings and shovels pass on the message alone.
func (e *explainer) setsValue(j messageCopy) bool {
	return e.retained && len(j.rules) == 0
}

// divert hands a copy that nothing took to its exchange's alternate, if there is one.
func (e *explainer) divert(j messageCopy) {
	for _, o := range e.routeEdges[j.resource] {
		if o.alternateOf != nil && o.at.Has(j.site) {
			j.resource, j.rules = o.target, extended(j.rules, o.String())
			e.pending = append(e.pending, j)
		}
	}
}

// federate returns the copies that federation makes at other sites.
func (e *explainer) federate(j messageCopy, fanOut *FanOut) (arrivals []messageCopy) {
	f, origin := e.flowOf[j.resource], e.sites.Name(j.site)
	if fanOut == nil {
		if len(j.rules) == 0 && e.sites.Len() > 1 {
			e.because(fmt.Sprintf("no federation carries %s away from %s", j.resource, origin), nowhere)
		}
		return nil
	}
	reached := e.sites.NewSet(j.site)
	for _, way := range fanOut.Trace(j.key, j.fields) {
		reached.Add(way.Site)
		var rules []string
		for _, step := range way.Steps {
			rules = append(rules, fmt.Sprintf("%s, from %s", f.rules[step.Rule].cited(), e.sites.Name(step.From)))
		}
		arrived := e.travel(j, way.Site, f.rules[way.Steps[0].Rule].lane, rules...)
		switch {
		case way.OnDemand && e.setsValue(j):
			arrived.notes = extended(arrived.notes, "sent whatever the demand, because it is retained")
		case way.OnDemand:
			arrived.onDemand = true
			arrived.notes = extended(arrived.notes, "sent on demand, because a binding there wants it")
		}
		arrivals = append(arrivals, arrived)
	}
	e.explainStops(f, j, reached)
	return arrivals
}

func (e *explainer) explainStops(f *flow, j messageCopy, reached siteSet) {
	for i, rule := range f.rules {
		missed := rule.to.Without(reached)
		if missed.Empty() || !rule.from.Overlaps(reached) {
			continue
		}
		why := fmt.Sprintf("max_hops is %d", rule.MaxHops)
		if !f.graph.Destinations(i, e.sites.Name(j.site), j.key).Overlaps(missed) {
			why = fmt.Sprintf("the key matches none of %s", quoteAll(rule.Keys))
		} else if !rule.Where.Matches(j.fields) {
			why = fmt.Sprintf("%s is not true of it", quote(rule.Where.String()))
		}
		e.because(fmt.Sprintf("%s does not carry it to %s: %s", rule.cited(), e.sites.List(missed), why), nowhere)
	}
}

// route tries an exchange's route edges at one site, and returns the copies for queues.
func (e *explainer) route(j messageCopy) (queued []messageCopy, bound, matched bool) {
	var accepting []routeEdge
	for _, o := range e.routeEdges[j.resource] {
		if !o.at.Has(j.site) || o.alternateOf != nil {
			continue
		}
		bound = true
		switch {
		case !e.acceptsKey(o.binding, j.site, j.key):
			e.because(fmt.Sprintf("%s wants the key %s", o, quote(o.binding.key)), j.site)
		case !o.binding.where.Matches(j.fields):
			e.because(fmt.Sprintf("%s wants %s", o, quote(o.binding.where.String())), j.site)
		case !o.binding.headers.matches(j.fields):
			e.because(fmt.Sprintf("%s wants %s", o, o.binding.headers), j.site)
		default:
			accepting = append(accepting, o)
		}
	}
	for _, o := range e.choose(&j, accepting) {
		next := j
		next.resource, next.rules = o.target, extended(j.rules, o.String())
		switch {
		case o.shovel != nil:
			e.shovel(j, o.shovel)
		case next.queue:
			queued = append(queued, next)
		default:
			e.pending = append(e.pending, next)
		}
	}
	return queued, bound, len(accepting) > 0
}

func (e *explainer) enqueue(j messageCopy) {
	if e.visited[j.location] {
		return
	}
	e.visited[j.location] = true
	notes := extended(j.notes)
	if p := e.sharedQueueAt(j.resource, j.site); p != nil {
		if partners := e.partners(p, j.site, false); !partners.Empty() {
			notes = append(notes, fmt.Sprintf("shared by %s: idle consumers at %s may take it", p.rules[0].cited(), e.sites.List(partners)))
		}
	}
	if replicas := len(e.sites.At(j.site).Replicas); replicas > 0 {
		notes = append(notes, fmt.Sprintf("kept on the site's %d replicas, and accepted once %d have it on disk", replicas, replicas/2+1))
	}
	if !e.sitesWith(j.resource).Has(j.site) {
		notes = append(notes, "the file does not declare this queue; until a client does, the message is parked")
	}
	for _, o := range e.routeEdges[j.resource] {
		if o.at.Has(j.site) {
			notes = append(notes, o.String()+" moves it on")
			e.shovel(j, o.shovel)
		}
	}
	e.found = append(e.found, Delivery{Site: e.sites.Name(j.site), Vhost: j.vhost, Queue: j.name, Key: j.key, Lane: j.lane,
		Path: j.path, Rules: j.rules, Notes: append([]string{}, notes...)})
}

func (e *explainer) shovel(j messageCopy, s *shovelRule) {
	e.deadEnds.departed.Add(j.site)
	for _, output := range e.transform(j, s) {
		e.carry(output, s)
	}
}

// carry takes a copy to a shovel's target.
func (e *explainer) carry(j messageCopy, s *shovelRule) {
	key, chosen, choice := j.key, s.to.First(), "the nearest that is up"
	if s.rewrite {
		key = field.ExpandSite(s.toKey, e.sites.Name(j.site))
	}
	for site := range s.to.All() {
		if e.cost(j.site, site) < e.cost(j.site, chosen) {
			chosen = site
		}
	}
	switch s.balance {
	case RoundRobin:
		choice = "each in turn"
	case ByKey:
		names := e.sites.Names(s.to)
		chosen, _ = e.sites.Index(names[SiteForKey(names, key)])
		choice = "by its routing key, and it waits if that site is down"
	}
	next := e.travel(j, chosen, s.lane, fmt.Sprintf("%s, from %s at %s", s.cited(), s.source, e.sites.Name(j.site)))
	next.resource, next.key = s.target, key
	if s.to.Count() > 1 {
		next.notes = extended(next.notes, fmt.Sprintf("%s picks one of %s: %s", s, e.sites.List(s.to), choice))
	}
	if s.target.broker != "" {
		e.leave(next, s)
		return
	}
	e.pending = append(e.pending, next)
}

// travel moves a copy to a site over the cheapest path.
func (e *explainer) travel(j messageCopy, site int, lane Lane, rules ...string) messageCopy {
	from, to := e.sites.Name(j.site), e.sites.Name(site)
	path, found := e.pathsFrom(j.site)[to]
	if !found && site != j.site {
		path.Hops = []string{to}
		j.notes = extended(j.notes, "no path of links and relays leads there, so the message waits at "+from)
	}
	if found && lane.Priority != Urgent {
		j.notes = extended(j.notes, e.delayNotes(from, path.Hops)...)
	}
	j.site, j.lane, j.path, j.rules = site, lane.Name, extended(j.path, path.Hops...), extended(j.rules, rules...)
	return j
}

// delayNotes gives the longest max_delay on a path. They do not add up, because each counts from the publish.
func (e *explainer) delayNotes(from string, hops []string) []string {
	var longest time.Duration
	for _, to := range hops {
		link, _ := e.Link(from, to)
		longest, from = max(longest, link.MaxDelay), to
	}
	if longest == 0 {
		return nil
	}
	return []string{"it may wait up to " + inUnits(int64(longest), durationUnits) + " to share a packet, by a link's max_delay"}
}

func (e *explainer) pathsFrom(site int) map[string]Path {
	if e.paths[site] == nil {
		e.paths[site] = e.Paths(e.sites.Name(site), nil)
	}
	return e.paths[site]
}

func (e *explainer) cost(from, to int) int {
	if path, found := e.pathsFrom(from)[e.sites.Name(to)]; found || from == to {
		return path.Cost
	}
	return math.MaxInt
}

const nowhere = -1

// reason is why a message stops, with the sites where that is so.
type reason struct {
	text  string
	sites siteSet
}

func (e *explainer) because(text string, site int) {
	if _, seen := e.reasonAt[text]; !seen {
		e.reasonAt[text], e.reasons = len(e.reasons), append(e.reasons, reason{text, e.sites.NewSet()})
	}
	if site != nowhere {
		e.reasons[e.reasonAt[text]].sites.Add(site)
	}
}

func (e *explainer) formatReasons() []string {
	texts := []string{}
	for _, r := range e.reasons {
		if !r.sites.Empty() {
			r.text = "at " + e.sites.List(r.sites) + ", " + r.text
		}
		texts = append(texts, r.text)
	}
	return texts
}
