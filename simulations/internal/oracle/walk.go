package oracle

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
)

// Publish describes a message as it enters the network.
type Publish struct {
	Site, Vhost string
	Exchange    string // empty: Key names a queue
	Key         string
	Fields      map[string]any // headers: bool, int64, float64 or string
	Priority    int64
	Shovel      string  // if set, it is an output of that shovel's program, and enters no exchange
	RejectedAt  []Place // the queues whose consumers reject it
}

// way is how a message got somewhere.
type way struct {
	stops     []Stop
	unordered bool
	byKey     bool
	byShovel  bool
	departure *departure
	onDemand  bool // its last federation sends only what a binding wants
	delaying  bool // it has passed a delayed exchange at this site
	handovers []Handover
	trail     []shovel // those that have copied it to or from an outside broker
}

func (w way) through(stop Stop) way {
	w.stops = append(slices.Clip(w.stops), stop)
	return w
}

// maxStops bounds the queues on one way.
const maxStops = 256

type walk struct {
	*Oracle
	fields     map[string]any
	backlogs   []Stop
	crossings  []Stop
	parking    Parking
	entrances  []Entrance
	priority   int64
	tested     []trial
	rejectedAt []Place
	steps      int
	endless    bool
	circles    bool // through an outside broker
}

// Expect returns what may rightly become of a message.
func (o *Oracle) Expect(p Publish) (*Expectation, error) {
	return o.newWalk(p).expect(p)
}

func (o *Oracle) newWalk(p Publish) *walk {
	return &walk{Oracle: o, fields: withProperties(p), priority: p.Priority, rejectedAt: p.RejectedAt}
}

func (w *walk) expect(p Publish) (*Expectation, error) {
	var outcomes []Outcome
	if p.Shovel != "" {
		outcomes = w.output(p)
	} else if p.Exchange == "" {
		outcomes = w.enqueue([]entry{{Place{p.Site, p.Vhost, p.Key}, way{}}}, p.Key)
	} else {
		outcomes = w.publish(Place{p.Site, p.Vhost, p.Exchange}, p.Key, way{})
	}
	if w.circles {
		return nil, errors.New(`shovels would carry it to an outside broker and back for ever; "ferry check" shows the loop`)
	}
	if w.endless || len(outcomes) > maxOutcomes {
		return nil, errors.New("shovels and dead-lettering give it too many ways to follow; publish elsewhere or simplify them")
	}
	return &Expectation{Outcomes: outcomes, Backlogs: w.backlogs, Crossings: w.crossings, Parking: w.parking, Entrances: w.entrances}, nil
}

// entry is a message about to enter a queue or an exchange.
type entry struct {
	place Place
	way   way
}

// publish visits each exchange and each queue at most once, however many ways lead there.
func (w *walk) publish(exchange Place, key string, came way) []Outcome {
	outcomes := []Outcome{nil}
	var queues, entered []entry
	var choices [][]entry
	seen, queued := map[Place]bool{}, map[Place]bool{}
	met := map[*Subscription]bool{}
	for origins := []entry{{exchange, came.departing(exchange.Site)}}; len(origins) > 0; origins = origins[1:] {
		if seen[origins[0].place] || !w.HasExchange(origins[0].place) {
			continue
		}
		spread := w.federate(origins[0], key)
		shared := w.share(spread, key, met)
		outcomes = both(outcomes, []Outcome{shared})
		for _, reached := range spread {
			if seen[reached.place] {
				continue
			}
			seen[reached.place], entered = true, append(entered, reached)
			reached.way.delaying = reached.way.delaying || w.options[reached.place].delayed
			taken := len(shared) > 0 || len(reached.way.stops) == len(came.stops) && w.leadsOn(spread, key)
			matches, random := w.matching(reached.place, key)
			if taken = taken || len(matches) > 0; random {
				choices = append(choices, nil)
			}
			for _, bound := range matches {
				next := entry{Place{reached.place.Site, reached.place.Vhost, bound.target}, reached.way}
				next.way.byShovel, next.way.onDemand = false, false
				switch {
				case random:
					choices[len(choices)-1] = append(choices[len(choices)-1], next)
				case bound.toExchange:
					origins = append(origins, next)
				case !queued[next.place]:
					queued[next.place] = true
					queues = append(queues, next)
				}
			}
			for _, rule := range w.shovels {
				if !w.taps(rule.from, reached.place, key) {
					continue
				}
				if taken = true; !rule.hasCarried(reached.place.Site, reached.way) {
					outcomes = both(outcomes, either(w.shovel(rule, reached.place.Site, key, reached.way)))
				}
			}
			if alternate := w.options[reached.place].alternate; alternate != "" && !taken && !reached.way.onDemand {
				if reached.place.Site != reached.way.departure.site { // the sender does not foresee this
					reached.way = reached.way.departing(reached.place.Site)
				}
				origins = append(origins, entry{Place{reached.place.Site, reached.place.Vhost, alternate}, reached.way})
			}
		}
	}
	w.noteEntrances(entered, key)
	w.noteParking(entered, key, len(queues)+len(choices) > 0)
	return both(outcomes, w.enqueueChoosing(queues, choices, key))
}

func (w *walk) accepts(exchange Place, bound binding, key string) bool {
	return (!bound.hasKey || bindingMatches(w.exchangeType(exchange), bound.key, key)) && w.passes(bound.headers) && w.passes(bound.where)
}

// leadsOn reports whether federations take a message to another site, which keeps it from the alternate exchange.
func (w *walk) leadsOn(spread []entry, key string) bool {
	return slices.ContainsFunc(spread[1:], func(at entry) bool {
		return !at.way.onDemand ||
			slices.ContainsFunc(w.bindings[at.place], func(bound binding) bool { return w.accepts(at.place, bound, key) }) ||
			slices.ContainsFunc(w.shovels, func(rule shovel) bool { return w.taps(rule.from, at.place, key) })
	})
}

// federate returns the origin and every site that federations bring its message to.
func (w *walk) federate(origin entry, key string) []entry {
	var passable []federation
	for _, rule := range w.federations {
		if rule.exchange != origin.place.Name || rule.vhost != origin.place.Vhost {
			continue
		}
		if rule.to = rule.destinations(origin.place.Site, key); len(rule.to) > 0 && w.passes(rule.where) {
			passable = append(passable, rule)
		}
	}
	// A site is served under the shortest top part of the file that reaches it; then by fewest hops.
	reached, taken := []entry{origin}, siteSet{origin.place.Site: true}
	for last := range passable {
		rules, fewest, chosen := passable[:last+1], map[string]int{}, map[string]federation{}
		for _, first := range rules {
			for site, hops := range beyond(first, rules, origin.place.Site) {
				if !taken[site] && (fewest[site] == 0 || hops < fewest[site]) {
					fewest[site], chosen[site] = hops, first
				}
			}
		}
		for _, site := range slices.Sorted(maps.Keys(chosen)) {
			taken[site] = true
			there := w.cross(origin, chosen[site], site)
			reached = append(reached, entry{Place{site, origin.place.Vhost, origin.place.Name}, there})
		}
	}
	return reached
}

// destinations are those of the rule's sites to which its keys let a message go.
func (rule federation) destinations(origin, key string) siteSet {
	if rule.keys == nil {
		return rule.to
	}
	sites := siteSet{}
	for _, pattern := range rule.keys {
		if pattern = expandSite(pattern, origin); !strings.Contains(pattern, "{to}") {
			if topicMatches(pattern, key) {
				return rule.to
			}
			continue
		}
		for site := range rule.to {
			if topicMatches(strings.ReplaceAll(pattern, "{to}", site), key) {
				sites[site] = true
			}
		}
	}
	return sites
}

// beyond returns the hops to each site on the paths that leave the origin by the first rule.
func beyond(first federation, rules []federation, origin string) map[string]int {
	hopsTo := map[string]int{origin: 0}
	senders, usable := []string{origin}, []federation{first}
	for hops := 1; len(senders) > 0; hops++ {
		var arrived []string
		for _, rule := range usable {
			if hops > rule.maxHops || !slices.ContainsFunc(senders, func(site string) bool { return rule.from[site] }) {
				continue
			}
			for site := range rule.to {
				if _, known := hopsTo[site]; !known {
					hopsTo[site], arrived = hops, append(arrived, site)
				}
			}
		}
		senders, usable = arrived, rules
	}
	return hopsTo
}

func (w *walk) backlog(site, lane, to string, limits Limits) Stop {
	stop := Stop{Site: site, Lane: lane, To: to, Limits: limits}
	w.crossings = append(w.crossings, stop)
	if limits.Drops() && !slices.Contains(w.backlogs, stop) {
		w.backlogs = append(w.backlogs, stop)
	}
	return stop
}

func (w *walk) taps(from shovelEnd, exchange Place, key string) bool {
	return from.exchange == exchange.Name && from.vhost == exchange.Vhost && from.sites[exchange.Site] &&
		(!from.hasKey || bindingMatches(w.exchangeType(exchange), expandSite(from.key, exchange.Site), key))
}

// shovel returns the alternatives for a message that a shovel has taken.
func (w *walk) shovel(rule shovel, site, key string, came way) []Outcome {
	echo := rule.wouldEcho(came.trail)
	if rule.marks() {
		came.trail = append(slices.Clip(came.trail), rule)
	}
	if rule.dialler != "" {
		if echo {
			return []Outcome{nil}
		}
		if rule.from.exchange != "" { // it waits in the shovel's own queue there
			came = came.through(Stop{Site: site, Queue: Place{site, rule.from.vhost, stagingPrefix + rule.lane}})
		}
		came, site = came.over(Handover{rule.dialler, site}), rule.dialler
	}
	if rule.jq != "" {
		return w.intake(rule, site, came)
	}
	return w.carry(rule, site, key, came, echo)
}

// carry returns the alternatives for a message on a shovel's lane.
func (w *walk) carry(rule shovel, site, key string, came way, echo bool) []Outcome {
	if rule.to.hasKey {
		key = expandSite(rule.to.key, site)
	}
	sites := slices.Sorted(maps.Keys(rule.to.sites))
	if rule.byKey {
		sites, came.byKey = []string{ownerOf(key, sites)}, true
	}
	came.unordered = came.unordered || rule.competes || len(sites) > 1
	came.byShovel, came.onDemand, came.delaying = true, false, false
	var alternatives []Outcome
	for _, to := range sites {
		next := came.through(w.backlog(site, rule.lane, to, rule.limits))
		destination := Place{to, rule.to.vhost, rule.to.queue + rule.to.exchange}
		// Its target may be missing, or it may have come round to this shovel again.
		w.parking.Possible = append(w.parking.Possible, to, site)
		if rule.to.uri != "" {
			if echo {
				return []Outcome{nil}
			}
			destination.Site, destination.Vhost = brokerOf(rule.to.uri, to)
			staging := Stop{Site: to, Queue: Place{to, "/", stagingPrefix + rule.lane}, Limits: Limits{MaxAge: rule.limits.MaxAge}}
			next = next.through(staging).over(Handover{to, destination.Site})
		}
		var outcomes []Outcome
		if rule.to.queue != "" {
			outcomes = w.enqueue([]entry{{destination, next}}, key)
		} else {
			outcomes = w.publish(destination, key, next)
		}
		for _, outcome := range outcomes {
			if len(outcome) == 0 {
				outcome = Outcome{Target{End{Stops: next.stops}}}
			}
			alternatives = append(alternatives, outcome)
		}
	}
	return alternatives
}

// hasCarried reports whether the shovel has taken the message from the site before. Dead-lettering wipes that
// record, and so does a visit to an outside broker.
func (rule shovel) hasCarried(site string, came way) bool {
	for _, stop := range slices.Backward(came.stops) {
		if stop.DeadLetter || strings.HasPrefix(stop.Queue.Name, stagingPrefix) {
			break
		}
		if stop.Lane == rule.lane && stop.Site == cmp.Or(rule.dialler, site) {
			return true
		}
	}
	return false
}

func bindingMatches(exchangeType, bound, key string) bool {
	switch exchangeType {
	case "topic":
		return topicMatches(bound, key)
	case "direct":
		return bound == key
	}
	return true
}

func topicMatches(pattern, key string) bool {
	words := func(text string) []string {
		if text == "" {
			return nil
		}
		return strings.Split(text, ".")
	}
	// matched[i] says whether the pattern so far can consume exactly i words.
	keyWords := words(key)
	matched := make([]bool, len(keyWords)+1)
	matched[0] = true
	for _, word := range words(pattern) {
		next := make([]bool, len(matched))
		for i := range next {
			if word == "#" {
				next[i] = slices.Contains(matched[:i+1], true)
			} else {
				next[i] = i > 0 && matched[i-1] && (word == "*" || word == keyWords[i-1])
			}
		}
		matched = next
	}
	return matched[len(keyWords)]
}
