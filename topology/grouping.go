package topology

import (
	"slices"

	"github.com/ferrymq/ferry/topology/internal/drawing"
	"github.com/ferrymq/ferry/topology/internal/network"
)

// maxUngrouped is the most sites that a panel draws one by one.
const maxUngrouped = 6

// siteGraph is a panel with one node for each site, before alike sites are grouped.
type siteGraph struct {
	*Topology
	panel   drawing.Panel
	members siteSet
	notes   [][]string
	strong  []bool
	edges   []map[edgeKind]siteSet // by site: the other ends of its edges
}

type edgeKind struct {
	style    int
	incoming bool
}

func (t *Topology) newSiteGraph(panel drawing.Panel) *siteGraph {
	n := t.sites.Len()
	return &siteGraph{Topology: t, panel: panel, notes: make([][]string, n), strong: make([]bool, n), edges: make([]map[edgeKind]siteSet, n)}
}

func (g *siteGraph) style(caption string) int {
	if !slices.Contains(g.panel.Legend, caption) {
		g.panel.Legend = append(g.panel.Legend, caption)
	}
	return slices.Index(g.panel.Legend, caption)
}

func (g *siteGraph) ends(site int, kind edgeKind) siteSet {
	if g.edges[site] == nil {
		g.edges[site] = map[edgeKind]siteSet{}
	}
	if g.edges[site][kind] == nil {
		g.edges[site][kind] = g.sites.NewSet()
	}
	return g.edges[site][kind]
}

func (g *siteGraph) join(from, to, style int) { g.ends(from, edgeKind{style: style}).Add(to) }

func (g *siteGraph) joinSets(from, to siteSet, style int) {
	add := func(sites, others siteSet, kind edgeKind) {
		for site := range sites.All() {
			if others.HasOther(site) {
				g.ends(site, kind).Merge(others)
				g.ends(site, kind).Remove(site)
			}
		}
	}
	add(from, to, edgeKind{style, false})
	add(to, from, edgeKind{style, true})
}

// alike reports whether swapping two sites would leave the panel as it is.
func (g *siteGraph) alike(a, b int) bool {
	if len(g.edges[a]) != len(g.edges[b]) || !slices.Equal(g.notes[a], g.notes[b]) {
		return false
	}
	var words [network.MaxSites / 64]uint64
	for kind, ofA := range g.edges[a] {
		swapped := siteSet(words[:copy(words[:], ofA)])
		if swapped.Has(b) {
			swapped.Remove(b)
			swapped.Add(a)
		}
		if !slices.Equal(swapped, g.edges[b][kind]) {
			return false
		}
	}
	return true
}

func (g *siteGraph) groups() (groups []siteSet) {
	crowded := g.members.Count() > maxUngrouped
	var firsts []int
	for site := range g.members.All() {
		if i := slices.IndexFunc(firsts, func(first int) bool { return crowded && g.alike(first, site) }); i >= 0 {
			groups[i].Add(site)
		} else {
			groups, firsts = append(groups, g.sites.NewSet(site)), append(firsts, site)
		}
	}
	return groups
}

func (g *siteGraph) finish() drawing.Panel {
	groups := g.groups()
	boxOf := make([]int, g.sites.Len())
	for i, group := range groups {
		g.panel.Boxes = append(g.panel.Boxes, g.box(group, g.notes[group.First()], g.strong[group.First()]))
		for site := range group.All() {
			boxOf[site] = i
		}
	}
	drawn := map[drawing.Edge]int{}
	for from, group := range groups {
		for style := range g.panel.Legend {
			for site := range g.edges[group.First()][edgeKind{style: style}].All() {
				edge := drawing.Edge{From: from, To: boxOf[site], Style: style}
				if back, found := drawn[drawing.Edge{From: edge.To, To: from, Style: style}]; found {
					g.panel.Edges[back].BothWays = true
				} else if _, found := drawn[edge]; !found {
					drawn[edge], edge.BothWays = len(g.panel.Edges), edge.To == from
					g.panel.Edges = append(g.panel.Edges, edge)
				}
			}
		}
	}
	return g.panel
}
