package oracle

import (
	"maps"
	"slices"
	"strings"
)

const (
	// maxCandidates bounds the publishes that are tried at one exchange of one site.
	maxCandidates = 256
	// sampleDelayMilliseconds is asked of a delayed exchange.
	sampleDelayMilliseconds = int64(5000)
)

// sampler keeps each made-up publish that exercises something which the earlier ones do not.
type sampler struct {
	*Oracle
	samples []Publish
	covered map[any]bool
	ideas   map[Place]ideas // by vhost and exchange
}

// ideas are the key patterns and the headers that the rules behind an exchange look for.
type ideas struct {
	patterns []string
	headers  []map[string]any
}

// Samples makes up publishes that exercise each federation and shovel from each site where it starts, and that
// reach a queue of each name. Each selector and header test gets a message that passes it and one that does not.
func (o *Oracle) Samples() []Publish {
	s := &sampler{Oracle: o, covered: map[any]bool{}, ideas: map[Place]ideas{}}
	// Sources come first, so that a queue is reached from afar where it can be.
	var exchanges, queues []Place
	add := func(sites siteSet, vhost, exchange, queue string) {
		for _, site := range slices.Sorted(maps.Keys(sites)) {
			if queue != "" {
				queues = append(queues, Place{site, vhost, queue})
			} else {
				exchanges = append(exchanges, Place{site, vhost, exchange})
			}
		}
	}
	for _, rule := range o.federations {
		add(rule.from, rule.vhost, rule.exchange, rule.queue)
	}
	for _, rule := range o.shovels {
		add(rule.from.sites, rule.from.vhost, rule.from.exchange, rule.from.queue)
	}
	tried := map[Place]bool{}
	tryExchanges := func(places []Place) {
		for _, exchange := range places {
			if !tried[exchange] && !o.IsInternal(exchange) {
				tried[exchange] = true
				s.tryExchange(exchange)
			}
		}
	}
	tryQueues := func(places []Place) {
		for _, queue := range places {
			s.try(Publish{Site: queue.Site, Vhost: queue.Vhost, Key: queue.Name})
		}
	}
	tryExchanges(exchanges)
	tryQueues(queues)
	tryExchanges(slices.SortedFunc(maps.Keys(o.bindings), comparePlaces))
	tryExchanges(slices.SortedFunc(maps.Keys(o.exchanges), comparePlaces))
	tryQueues(o.Queues())
	return s.samples
}

func (s *sampler) tryExchange(exchange Place) {
	name := Place{Vhost: exchange.Vhost, Name: exchange.Name}
	if _, known := s.ideas[name]; !known {
		s.ideas[name] = s.ideasFor(exchange.Vhost, exchange.Name)
	}
	var keys []string
	for _, pattern := range s.ideas[name].patterns {
		key := strings.NewReplacer("{site}", exchange.Site, "*", "any", "#", "any").Replace(pattern)
		// A key that names this site goes first, since there may be one for each site.
		if key = key[:min(len(key), 255)]; strings.Contains(key, exchange.Site) {
			keys = slices.Insert(keys, 0, key)
		} else {
			keys = append(keys, key)
		}
	}
	allHeaders := s.ideas[name].headers
	for _, key := range keys[:min(len(keys), max(maxCandidates/len(allHeaders), 4))] {
		for _, headers := range allHeaders {
			s.try(Publish{Site: exchange.Site, Vhost: exchange.Vhost, Exchange: exchange.Name, Key: key, Fields: headers})
		}
	}
}

// patterns are the rule's keys. One with {to} is filled in for the first and the last of its destinations.
func (rule federation) patterns() (patterns []string) {
	sites := slices.Sorted(maps.Keys(rule.to))
	for _, key := range rule.keys {
		patterns = append(patterns, strings.ReplaceAll(key, "{to}", sites[0]), strings.ReplaceAll(key, "{to}", sites[len(sites)-1]))
	}
	return slices.Compact(patterns)
}

// ideasFor follows the rules from an exchange by name alone, at whatever site they are.
func (s *sampler) ideasFor(vhost, name string) ideas {
	var patterns []string
	var filters []*filter
	boundKeys, delayed := map[string]bool{}, false
	sources := slices.SortedFunc(maps.Keys(s.bindings), comparePlaces)
	behind := []Place{{Vhost: vhost, Name: name}}
	reach := func(vhost, name string) {
		if next := (Place{Vhost: vhost, Name: name}); name != "" && !slices.Contains(behind, next) {
			behind = append(behind, next)
		}
	}
	note := func(f *filter) {
		if f != nil && !slices.Contains(filters, f) {
			filters = append(filters, f)
		}
	}
	for i := 0; i < len(behind); i++ {
		is := func(vhost, name string) bool { return behind[i].Vhost == vhost && behind[i].Name == name }
		for _, rule := range s.federations {
			if is(rule.vhost, rule.exchange) {
				patterns = append(patterns, rule.patterns()...)
				note(rule.where)
			}
		}
		for _, rule := range s.shovels {
			if is(rule.from.vhost, rule.from.exchange) {
				boundKeys[rule.from.key] = true
				reach(rule.to.vhost, rule.to.exchange)
			}
		}
		for place, options := range s.options {
			if is(place.Vhost, place.Name) {
				delayed = delayed || options.delayed
				reach(place.Vhost, options.alternate)
			}
		}
		for _, source := range sources {
			if !is(source.Vhost, source.Name) {
				continue
			}
			for _, bound := range s.bindings[source] {
				boundKeys[bound.key] = true
				note(bound.headers)
				if note(bound.where); bound.toExchange {
					reach(source.Vhost, bound.target)
				}
			}
		}
	}
	delete(boundKeys, "")
	found := ideas{patterns: slices.Concat(patterns, slices.Sorted(maps.Keys(boundKeys)), []string{"#", ""})}
	for _, pass := range []bool{true, false} {
		for _, f := range filters {
			found.headers = append(found.headers, headersFor(trial{f, pass}, filters))
		}
	}
	found.headers = append(found.headers, nil)
	for i := 0; delayed && i < len(found.headers); i++ {
		headers := map[string]any{"x-delay": sampleDelayMilliseconds}
		maps.Copy(headers, found.headers[i])
		found.headers[i] = headers
	}
	return found
}

func (s *sampler) try(p Publish) {
	w := s.newWalk(p)
	expectation, err := w.expect(p)
	if err != nil {
		return
	}
	var exercised []any
	for _, end := range expectation.ends() {
		first := end.Stops[0].Queue
		if end.Shared && end.Place.Site == p.Site {
			first = end.Place
		}
		if limits := s.queues[first].limits; limits.HoldsNothing && (!limits.DropOldest || limits.AnyOrder) {
			return // it would never be confirmed
		}
		if end.Place == (Place{}) {
			continue
		}
		if end.Place.IsIntake() {
			exercised = append(exercised, end.Place)
		}
		// A queue that only dead letters reach may see none.
		if !slices.ContainsFunc(end.Stops, func(stop Stop) bool { return stop.DeadLetter }) {
			exercised = append(exercised, Place{Vhost: end.Place.Vhost, Name: end.Place.Name})
			for _, stop := range end.Stops {
				if stop.Lane != "" {
					exercised = append(exercised, [3]string{stop.Site, stop.Lane, stop.To})
				}
			}
		}
		if end.Shared && p.Exchange == "" {
			exercised = append(exercised, Place{p.Site, p.Vhost, p.Key})
		}
	}
	for _, each := range w.tested {
		// That it passes shows only if it arrives.
		if !each.passed || len(exercised) > 0 {
			exercised = append(exercised, each)
		}
	}
	if slices.ContainsFunc(exercised, func(what any) bool { return !s.covered[what] }) {
		s.samples = append(s.samples, p)
		for _, what := range exercised {
			s.covered[what] = true
		}
	}
}

// Priorities returns some for a publish to carry, or nil if no queue on its way tells them apart.
func (o *Oracle) Priorities(p Publish) []int64 {
	p.Priority = 255
	expectation, err := o.Expect(p)
	if err != nil {
		return nil
	}
	for _, end := range expectation.ends() {
		for _, stop := range end.Stops {
			if stop.Priority > 0 {
				return []int64{0, 1, stop.Priority}
			}
		}
	}
	return nil
}

// Unread returns what a topology leaves to clients: the queues that its shovels use and that it does not
// declare, and the exchanges that its rules bring messages to and that nothing reads at any site.
func (o *Oracle) Unread() (queues, exchanges []Place) {
	read := map[Place]bool{}
	for source := range o.bindings {
		read[Place{Vhost: source.Vhost, Name: source.Name}] = true
	}
	for _, rule := range o.shovels {
		if rule.from.uri == "" {
			read[Place{Vhost: rule.from.vhost, Name: rule.from.exchange}] = true
		}
	}
	need := func(sites siteSet, vhost, queue, exchange string) {
		for site := range sites {
			if place := (Place{site, vhost, queue + exchange}); queue != "" && !o.HasQueue(place) {
				queues = append(queues, place)
			} else if exchange != "" && !read[Place{Vhost: vhost, Name: exchange}] && o.options[place].alternate == "" {
				exchanges = append(exchanges, place)
			}
		}
	}
	for _, rule := range o.federations {
		need(rule.to, rule.vhost, "", rule.exchange)
	}
	for _, rule := range o.shovels {
		if rule.from.uri == "" {
			need(rule.from.sites, rule.from.vhost, rule.from.queue, "")
		}
		if rule.to.uri == "" {
			need(rule.to.sites, rule.to.vhost, rule.to.queue, rule.to.exchange)
		}
	}
	slices.SortFunc(queues, comparePlaces)
	slices.SortFunc(exchanges, comparePlaces)
	return slices.Compact(queues), slices.Compact(exchanges)
}

// ExchangeType returns that of an exchange, or "" if there is none.
func (o *Oracle) ExchangeType(exchange Place) string { return o.exchangeType(exchange) }

// IsShovelled reports whether a shovel empties the queue.
func (o *Oracle) IsShovelled(queue Place) bool { return len(o.shovelsFrom(queue)) > 0 }

func (o *Oracle) shovelsFrom(queue Place) (rules []shovel) {
	for _, rule := range o.shovels {
		if rule.from.queue == queue.Name && rule.from.vhost == queue.Vhost && rule.from.sites[queue.Site] {
			rules = append(rules, rule)
		}
	}
	return rules
}
