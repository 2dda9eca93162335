package oracle

import "slices"

// Entrance is a message's visit to an exchange, where a client's binding may take it.
type Entrance struct {
	Exchange Place
	Stops    []Stop
	// Direct marks the exchange that it was published to, at the origin or where federation takes it.
	Direct bool
	// MayNeedDemand says that the origin might hold the message back until it hears of a binding.
	// NeedsDemand says that it certainly does, so that its arrival proves that the origin has heard.
	MayNeedDemand, NeedsDemand bool
}

// ClientsBind notes that clients bind queues to an exchange during the run, so that what it parks is no longer certain.
func (o *Oracle) ClientsBind(vhost, exchange string) {
	o.clientBound = append(o.clientBound, Place{Vhost: vhost, Name: exchange})
}

func (o *Oracle) isClientBound(e entry) bool {
	return slices.Contains(o.clientBound, Place{Vhost: e.place.Vhost, Name: e.place.Name})
}

// HasAlternate reports whether an exchange passes on what no binding takes.
func (o *Oracle) HasAlternate(exchange Place) bool { return o.options[exchange].alternate != "" }

// Binds reports whether a binding with the pattern takes a key from a topic exchange.
func Binds(pattern, key string) bool { return topicMatches(pattern, key) }

// noteEntrances takes every exchange that one publish entered. The first is where it began.
func (w *walk) noteEntrances(entered []entry, key string) {
	for _, e := range entered {
		first := entered[0]
		entrance := Entrance{Exchange: e.place, Stops: e.way.stops, Direct: len(first.way.stops) == 0 && e.place.Name == first.place.Name}
		if e.place.Site != first.place.Site {
			some, all := w.demandRules(e.place)
			declared := w.leadsOn([]entry{first, {e.place, way{onDemand: true}}}, key)
			entrance.MayNeedDemand, entrance.NeedsDemand = some && !declared, all && !declared
		}
		w.entrances = append(w.entrances, entrance)
	}
}

// demandRules reports whether some of an exchange's federations send only on demand, and whether all do.
func (o *Oracle) demandRules(exchange Place) (some, all bool) {
	all = true
	for _, rule := range o.federations {
		if rule.vhost == exchange.Vhost && rule.exchange == exchange.Name {
			some, all = some || rule.demand, all && rule.demand
		}
	}
	return some, some && all
}
