package bridge

import (
	"slices"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// fewSites is how many are quicker to ask one by one.
const fewSites = 4

// wishes joins every site's bindings of one exchange, so that the sites
// which want a message are found without asking each.
type wishes struct {
	byType map[string]*routing.Index[wish]
	bySite map[string][]*routing.BindingSpec
	vague  map[string]bool // sites whose bindings do not tell
}

type wish struct {
	site string
	spec *routing.BindingSpec
}

// wanting narrows some sorted sites down to this one and those that want the message.
// It builds the result in found, which is empty.
func (b *Bridge) wanting(tx *store.Tx, found, sites []string, exchange resource, r *broker.Plan) []string {
	if len(sites) <= fewSites || retainedIn(exchange, r) {
		return slices.DeleteFunc(append(found, sites...), func(site string) bool { return site != b.site && !b.wanted(tx, site, exchange, r) })
	}
	w := b.wishesFor(tx, exchange)
	found = append(found, b.site)
	for site := range w.vague {
		if b.wanted(tx, site, exchange, r) {
			found = append(found, site)
		}
	}
	for exchangeType, index := range w.byType {
		r.AnyKey(func(key string) bool {
			index.Find(key, r, func(each wish) bool {
				if each.spec.Accepts(exchangeType, r) {
					found = append(found, each.site)
				}
				return false
			})
			return false
		})
	}
	slices.Sort(found)
	return slices.DeleteFunc(slices.Compact(found), func(site string) bool {
		_, among := slices.BinarySearch(sites, site)
		return !among
	})
}

func (b *Bridge) wishesFor(tx *store.Tx, exchange resource) *wishes {
	w := b.demand.wishes[exchange]
	if w == nil {
		w = &wishes{byType: map[string]*routing.Index[wish]{}, bySite: map[string][]*routing.BindingSpec{}, vague: map[string]bool{}}
		b.demand.wishes[exchange] = w
		for _, site := range b.topology.Sites() {
			b.noteWishes(tx, site.Name, exchange)
		}
	}
	return w
}

// noteWishes replaces what is known of one site's bindings.
func (b *Bridge) noteWishes(tx *store.Tx, site string, exchange resource) {
	w := b.demand.wishes[exchange]
	if _, member := b.topology.Site(site); w == nil || !member {
		return
	}
	v := b.view(site)
	exchangeType := v.typeOf(exchange)
	if w.byType[exchangeType] == nil {
		w.byType[exchangeType] = routing.NewIndex[wish](exchangeType)
	}
	index := w.byType[exchangeType]
	for _, spec := range w.bySite[site] {
		index.Remove(spec, wish{site, spec})
	}
	var specs []*routing.BindingSpec
	vague := len(v.shovels[exchange]) > 0
	for _, set := range []*bindingSet{v.bindings[exchange], b.signalled(tx, site, exchange)} {
		if set != nil {
			specs, vague = append(specs, set.specs...), vague || set.everything
		}
	}
	for _, spec := range specs {
		index.Add(spec, wish{site, spec})
	}
	w.bySite[site] = specs
	if delete(w.vague, site); vague {
		w.vague[site] = true
	}
}
