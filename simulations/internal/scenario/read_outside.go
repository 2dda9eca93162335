package scenario

import (
	"cmp"
	"maps"
	"slices"

	"github.com/ferrymq/ferry/simulations/internal/oracle"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

// FailOutside strikes the outside brokers that its sites dial.
const FailOutside Kind = "fail_outside"

// The ways in which an outside broker can fail.
const (
	OutsideCrashes = "crash"
	OutsideHangs   = "hang"
	OutsideBlocks  = "block"
)

// OutsideBrokers returns those of each topology in the scenario. One name may come several times.
func (s *Scenario) OutsideBrokers() []*oracle.OutsideBroker {
	brokers := s.Oracle.Outside()
	for _, fault := range s.Faults {
		if fault.Oracle != nil {
			brokers = append(brokers, fault.Oracle.Outside()...)
		}
	}
	return brokers
}

// BrokersOf returns the outside brokers that any of the sites dials.
func (s *Scenario) BrokersOf(sites ...string) []*oracle.OutsideBroker {
	return slices.DeleteFunc(s.OutsideBrokers(), func(b *oracle.OutsideBroker) bool {
		return !slices.ContainsFunc(b.Diallers, func(site string) bool { return slices.Contains(sites, site) })
	})
}

func (r *reader) readOutsideFault(fault *Fault, entry, subject tomlfile.Value) {
	fault.Sites, fault.Subject = r.sites(subject)
	how, _ := entry.Get("how").Choice(OutsideCrashes, OutsideHangs, OutsideBlocks)
	fault.How = cmp.Or(how, OutsideCrashes)
	if len(fault.Sites) > 0 && len(r.BrokersOf(fault.Sites...)) == 0 {
		subject.Report("no shovel dials an outside broker from "+fault.Subject, `name the "site" of a shovel's end that has a "uri"`)
	}
}

func isOutside(entry tomlfile.Value) bool {
	outside, _ := entry.Get("outside").Bool()
	return outside
}

// outsidePlaces resolves the name of a queue or an exchange on the brokers that the entry's sites dial.
func (r *reader) outsidePlaces(entry, name tomlfile.Value, isQueue bool) (places []oracle.Place) {
	wanted, ok := name.Text()
	var known []string
	for _, b := range r.BrokersOf(r.sitesOrAll(entry.Get("at"))...) {
		candidates := b.Queues
		if !isQueue {
			candidates = slices.SortedFunc(maps.Keys(b.Exchanges), func(a, b oracle.Place) int { return cmp.Compare(a.String(), b.String()) })
		}
		for _, place := range candidates {
			known = append(known, place.Name)
			inVhost := !entry.Get("vhost").Exists() || place.Vhost == vhost(entry)
			if place.Name == wanted && inVhost && !slices.Contains(places, place) {
				places = append(places, place)
			}
		}
	}
	if ok && places == nil {
		name.Report("no shovel of these sites uses "+tomlfile.Quote(wanted)+" on an outside broker", tomlfile.Suggest(wanted, known))
	}
	return places
}

// exchanges resolves an exchange's name at the entry's sites, for a publisher.
func (r *reader) exchanges(entry, exchange tomlfile.Value) (places []oracle.Place) {
	if isOutside(entry) {
		return r.outsidePlaces(entry, exchange, false)
	}
	name, named := exchange.Text()
	for _, site := range r.sitesOrAll(entry.Get("at")) {
		place := oracle.Place{Site: site, Vhost: vhost(entry), Name: name}
		if named && !r.declared((*oracle.Oracle).HasExchange, place) {
			exchange.Report("the topology has no exchange "+tomlfile.Quote(name)+" at "+site, "declare it there, or correct the name")
			return nil
		}
		if r.Oracle.IsInternal(place) {
			exchange.Report("exchange "+tomlfile.Quote(name)+" is internal, so clients may not publish to it", "publish to one that feeds it")
			return nil
		}
		places = append(places, place)
	}
	return places
}
