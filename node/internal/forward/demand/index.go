package demand

import (
	"slices"

	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
)

// FewSites is how many are quicker to ask one by one.
const FewSites = 4

// siteIndex joins every site's bindings of one exchange, so that the sites
// which want a message are found without asking each.
type siteIndex struct {
	byType map[string]*routing.Index[siteBinding]
	bySite map[string][]*routing.BindingSpec
	vague  map[string]bool // sites whose bindings do not tell
}

type siteBinding struct {
	site string
	spec *routing.BindingSpec
}

// Wanting narrows some sorted sites down to this one and those that want the message.
// It builds the result in found, which is empty.
func (d *Table) Wanting(tx *store.Tx, found, sites []string, exchange graph.Resource, plan *vhosts.Plan) []string {
	if len(sites) <= FewSites || graph.SetsRetained(exchange, plan) {
		return slices.DeleteFunc(append(found, sites...), func(site string) bool { return site != d.here.Name && !d.wanted(tx, site, exchange, plan) })
	}
	w := d.indexOf(tx, exchange)
	found = append(found, d.here.Name)
	for site := range w.vague {
		if d.wanted(tx, site, exchange, plan) {
			found = append(found, site)
		}
	}
	for exchangeType, index := range w.byType {
		plan.AnyKey(func(key string) bool {
			index.Find(key, plan, func(each siteBinding) bool {
				if each.spec.Accepts(exchangeType, plan) {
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

func (d *Table) indexOf(tx *store.Tx, exchange graph.Resource) *siteIndex {
	w := d.indexes[exchange]
	if w == nil {
		w = &siteIndex{byType: map[string]*routing.Index[siteBinding]{}, bySite: map[string][]*routing.BindingSpec{}, vague: map[string]bool{}}
		d.indexes[exchange] = w
		for _, site := range d.here.Graph.Sites() {
			d.reindex(tx, site.Name, exchange)
		}
	}
	return w
}

// reindex replaces what is known of one site's bindings.
func (d *Table) reindex(tx *store.Tx, site string, exchange graph.Resource) {
	w := d.indexes[exchange]
	if _, member := d.here.Graph.Site(site); w == nil || !member {
		return
	}
	v := d.here.View(site)
	exchangeType := v.TypeOf(exchange)
	if w.byType[exchangeType] == nil {
		w.byType[exchangeType] = routing.NewIndex[siteBinding](exchangeType)
	}
	index := w.byType[exchangeType]
	for _, spec := range w.bySite[site] {
		index.Remove(spec, siteBinding{site, spec})
	}
	var specs []*routing.BindingSpec
	vague := len(v.Shovels[exchange]) > 0
	for _, set := range []*graph.BindingSet{v.Bindings[exchange], d.Signalled(tx, site, exchange)} {
		if set != nil {
			specs, vague = append(specs, set.Specs...), vague || set.Everything
		}
	}
	for _, spec := range specs {
		index.Add(spec, siteBinding{site, spec})
	}
	w.bySite[site] = specs
	if delete(w.vague, site); vague {
		w.vague[site] = true
	}
}
