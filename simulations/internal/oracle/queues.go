package oracle

import (
	"maps"
	"reflect"
	"slices"
)

const (
	maxSteps = 1 << 20
	// maxVisits to one queue are enough for a shovel that skips echoes to have ended a loop.
	maxVisits = 3
)

// enqueue puts a message in each queue, but only once in each federated queue.
func (w *walk) enqueue(entries []entry, key string) []Outcome {
	outcomes := []Outcome{nil}
	done := map[Place]bool{}
	for _, first := range entries {
		if done[first.place] || !w.HasQueue(first.place) {
			continue
		}
		sharing := w.sharing(first.place, siteSet{first.place.Site: true}, true)
		if len(sharing) == 1 {
			outcomes = both(outcomes, either(w.rest(first, key)))
			continue
		}
		var together []entry
		for _, other := range entries {
			if other.place.Name == first.place.Name && sharing[other.place.Site] {
				done[other.place] = true
				together = append(together, other)
			}
		}
		outcomes = both(outcomes, either(w.restShared(together, key)))
	}
	return outcomes
}

// sharing grows a set of sites along a queue's federations, against their direction too if asked.
func (w *walk) sharing(queue Place, sites siteSet, backwards bool) siteSet {
	meets := func(set siteSet) bool {
		return slices.ContainsFunc(slices.Collect(maps.Keys(sites)), func(site string) bool { return set[site] })
	}
	for size := 0; size != len(sites); {
		size = len(sites)
		for _, rule := range w.federations {
			if rule.queue != queue.Name || rule.vhost != queue.Vhost {
				continue
			}
			if meets(rule.from) {
				maps.Copy(sites, rule.to)
			}
			if backwards && meets(rule.to) {
				maps.Copy(sites, rule.from)
			}
		}
	}
	return sites
}

// restShared returns the alternatives for a message that enters a federated queue by any one of the entries.
func (w *walk) restShared(entries []entry, key string) []Outcome {
	queue, homes := entries[0].place, siteSet{}
	anyWay := way{unordered: true, byShovel: entries[0].way.byShovel, handovers: entries[0].way.handovers, trail: entries[0].way.trail}
	for _, e := range entries {
		homes[e.place.Site] = true
		for _, stop := range e.way.stops {
			if !slices.Contains(anyWay.stops, stop) {
				anyWay = anyWay.through(stop)
			}
		}
	}
	sites := slices.Sorted(maps.Keys(w.sharing(queue, homes, false)))
	for _, rule := range w.federations {
		for _, site := range sites {
			if rule.queue == queue.Name && rule.vhost == queue.Vhost && rule.from[site] {
				anyWay = anyWay.through(w.backlog(site, rule.lane, "", rule.limits))
			}
		}
	}
	var alternatives []Outcome
	for _, site := range sites {
		alternatives = append(alternatives, w.rest(entry{Place{site, queue.Vhost, queue.Name}, anyWay}, key)...)
	}
	for _, outcome := range alternatives {
		for _, target := range outcome {
			for i := range target {
				target[i].Shared = true
			}
		}
	}
	return alternatives
}

// rest returns the alternatives for a message in one queue: it stays, is shovelled, or is dead-lettered.
func (w *walk) rest(e entry, key string) []Outcome {
	w.steps++
	if w.endless = w.endless || w.steps > maxSteps || countQueues(e.way) > maxStops; w.endless {
		return nil
	}
	declared := w.queues[e.place]
	stop := Stop{
		Site: e.place.Site, Queue: e.place, Limits: declared.limits,
		Priority: min(w.priority, declared.MaxPriority), Delay: w.delay(e.way), Durability: declared.durability,
	}
	stop.Limits.Rejects = slices.Contains(w.rejectedAt, e.place)
	crossed := len(w.crossings)
	alternatives := w.deadLetters(e, stop, key)
	if alternatives != nil {
		stop.Limits = Limits{}
	} else if stop.Parks = stop.Limits.Drops() && w.parksDeadLetters(e, len(w.crossings) > crossed); stop.Parks {
		w.parking.Possible = append(w.parking.Possible, e.place.Site)
	}

	here := e.way.through(stop)
	end := End{Place: e.place, Stops: here.stops, Unordered: here.unordered, ByKey: here.byKey, ByShovel: here.byShovel, Handovers: here.handovers}
	takers := w.shovelsFrom(e.place)
	here.unordered = here.unordered || len(takers) > 1 // they compete for its messages
	for _, rule := range takers {
		if rule.hasCarried(e.place.Site, here) {
			alternatives = append(alternatives, Outcome{Target{End{Stops: here.stops}}}) // it is parked
			continue
		}
		if w.circles = w.circles || countVisits(here, e.place) > maxVisits; w.circles {
			return nil
		}
		moved := w.shovel(rule, e.place.Site, key, here)
		end.Shovelled = end.Shovelled || len(moved) > 0
		alternatives = append(alternatives, moved...)
	}
	return append([]Outcome{{Target{end}}}, alternatives...)
}

// deadLetters returns the alternatives for a message that a queue gives up, or nil if it then reaches no other queue.
func (w *walk) deadLetters(e entry, dead Stop, key string) (alternatives []Outcome) {
	declared := w.queues[e.place]
	if declared.deadLetter == nil || e.hasDiedHere() {
		return nil
	}
	if declared.deadLetterKey != nil {
		key = expandSite(*declared.deadLetterKey, e.place.Site)
	}
	dead.DeadLetter = true
	deadWay := e.way.through(dead)
	deadWay.byShovel, deadWay.onDemand, deadWay.delaying = false, false, false
	alive := w.fields
	defer func() { w.fields = alive }()
	for _, reason := range dead.Limits.deaths() {
		w.fields = withDeath(alive, e.place.Name, reason)
		var outcomes []Outcome
		if *declared.deadLetter == "" {
			w.parking.Possible = append(w.parking.Possible, e.place.Site)
			outcomes = w.enqueue([]entry{{Place{e.place.Site, e.place.Vhost, key}, deadWay}}, key)
		} else {
			outcomes = w.publish(Place{e.place.Site, e.place.Vhost, *declared.deadLetter}, key, deadWay)
		}
		known := len(alternatives) > 0 && reflect.DeepEqual(alternatives, outcomes)
		if len(outcomes) > 0 && len(outcomes[0]) > 0 && !returnsTo(outcomes, e.place) && !known {
			alternatives = append(alternatives, outcomes...)
		}
	}
	return alternatives
}

// returnsTo reports whether dead-lettering leads only back to its own queue, which is a drop.
func returnsTo(outcomes []Outcome, queue Place) bool {
	return len(outcomes) == 1 && len(outcomes[0]) == 1 && outcomes[0][0][0].Place == queue
}

func countVisits(w way, queue Place) (visits int) {
	for _, stop := range w.stops {
		if stop.Queue == queue && !stop.DeadLetter {
			visits++
		}
	}
	return visits
}

func countQueues(w way) int {
	count := 0
	for _, stop := range w.stops {
		if stop.Lane == "" {
			count++
		}
	}
	return count
}
