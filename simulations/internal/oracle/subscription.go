package oracle

import (
	"maps"
	"slices"
)

// Subscription is a shared subscription that clients make during a run.
type Subscription struct {
	Vhost, Name     string
	Exchange, Topic string
	Sites           []string // that must come to know of it; sorted
}

// Queue is where its members at a site consume.
func (s *Subscription) Queue(site string) Place { return Place{site, s.Vhost, "$share/" + s.Name} }

// Joined returns the sites that an exchange's federations tie to one site, whatever their direction, sorted.
func (o *Oracle) Joined(exchange Place) []string {
	sites := siteSet{exchange.Site: true}
	for size := 0; size != len(sites); {
		size = len(sites)
		for _, rule := range o.federations {
			touches := slices.ContainsFunc(o.siteNames(), func(site string) bool { return sites[site] && (rule.from[site] || rule.to[site]) })
			if touches && rule.exchange == exchange.Name && rule.vhost == exchange.Vhost {
				maps.Copy(sites, rule.from)
				maps.Copy(sites, rule.to)
			}
		}
	}
	return slices.Sorted(maps.Keys(sites))
}

func (o *Oracle) siteNames() (names []string) {
	for _, site := range o.sites {
		names = append(names, site.Name)
	}
	return names
}

// Subscribe adds a subscription to what the topology declares.
func (o *Oracle) Subscribe(s *Subscription) {
	o.subscriptions = append(o.subscriptions, s)
	for _, site := range s.Sites {
		o.queues[s.Queue(site)] = queue{}
	}
}

// share returns one copy for each subscription that a message meets for the first time. It
// enters at the first of the reached sites, and a member at any of them may be the one to get it.
func (w *walk) share(reached []entry, key string, met map[*Subscription]bool) (copies Outcome) {
	first := reached[0]
	for _, s := range w.subscriptions {
		here := s.Vhost == first.place.Vhost && s.Exchange == first.place.Name && slices.Contains(s.Sites, first.place.Site)
		if met[s] || !here || !bindingMatches(w.exchangeType(first.place), s.Topic, key) {
			continue
		}
		met[s] = true
		anyWay := first.way
		for _, at := range reached {
			anyWay = anyWay.through(Stop{Site: at.place.Site, Lane: "~subscription"})
		}
		var target Target
		for _, at := range reached {
			queue := s.Queue(at.place.Site)
			target = append(target, End{Place: queue, Stops: anyWay.through(Stop{Site: queue.Site, Queue: queue}).stops, Shared: true, Unordered: true})
		}
		copies = append(copies, target)
	}
	return copies
}
