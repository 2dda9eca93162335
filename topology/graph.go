package topology

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/topology/internal/drawing"
	"github.com/ferrymq/ferry/topology/internal/naming"
	"github.com/ferrymq/ferry/topology/internal/network"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

// Graph draws the network as "svg", "dot" or "mermaid": one panel for the links, one for each
// federated exchange or queue, and one for the shovels. In a large panel, sites that are configured
// alike share a box.
func (t *Topology) Graph(format string) ([]byte, error) {
	formats := map[string]func(drawing.Picture) []byte{"svg": drawing.SVG, "dot": drawing.Dot, "mermaid": drawing.Mermaid}
	render := formats[format]
	if render == nil {
		return nil, fmt.Errorf("there is no graph format %s; %s", quote(format), tomlfile.Suggest(format, sortedKeys(formats)))
	}
	picture := drawing.Picture{Title: t.network, Subtitle: counted(t.sites.Len(), "site"), Panels: []drawing.Panel{t.linkPanel()}}
	picture.Panels = append(picture.Panels, t.flowPanels()...)
	return render(picture), nil
}

func (t *Topology) flowPanels() (panels []drawing.Panel) {
	routeEdges := t.routeEdges()
	for _, f := range t.flows {
		panels = append(panels, t.federationPanel(f.subject, f.rules, routeEdges[f.subject]))
	}
	for _, p := range t.sharedQueues {
		panels = append(panels, t.federationPanel(p.subject, p.rules, routeEdges[p.subject]))
	}
	if len(t.shovels) > 0 {
		panels = append(panels, t.shovelPanel())
	}
	return panels
}

func (t *Topology) linkPanel() drawing.Panel {
	g := t.newSiteGraph(drawing.Panel{Title: "Links"})
	g.members = t.sites.Everyone
	styles := map[*network.LinkRule]int{}
	for site, s := range t.sites.All() {
		t.links.Each(site, func(peer int, rule *network.LinkRule) {
			if _, known := styles[rule]; !known {
				styles[rule] = g.style(linkSettings(rule.Settings).String())
			}
			g.join(site, peer, styles[rule])
		})
		role := "dials out"
		if s.Address != "" {
			role = "listens"
		}
		if s.Relay {
			role += ", relays"
		}
		if len(s.Replicas) > 0 {
			role += ", " + counted(len(s.Replicas), "replica")
		}
		g.notes[site], g.strong[site] = []string{role}, s.Relay
	}
	return g.finish()
}

func (t *Topology) federationPanel(subject resource, rules []*federation, routeEdges []routeEdge) drawing.Panel {
	title := "Exchange "
	if subject.queue {
		title = "Shared queue "
	}
	g := t.newSiteGraph(drawing.Panel{Title: title + subject.changeName(), Directed: true, Lanes: map[int][]string{}})
	// Rules with equal settings share a style, so that one rule for each shop still groups the shops.
	names := map[int][]string{}
	for _, rule := range rules {
		style := g.style(rule.settings().String())
		if rule.name != "" {
			names[style] = append(names[style], rule.name)
		}
		if !slices.Contains(g.panel.Lanes[style], rule.lane.Name) {
			g.panel.Lanes[style] = append(g.panel.Lanes[style], rule.lane.Name)
		}
		g.members = g.members.Union(rule.from).Union(rule.to)
		g.joinSets(rule.from, rule.to, style)
	}
	for style, described := range g.panel.Legend {
		g.panel.Legend[style] = caption(naming.Summary(names[style]), "federation", described)
	}
	for _, o := range routeEdges {
		note := "to " + o.target.kind() + " " + o.target.name
		if o.shovel != nil {
			note = "shovelled " + note
		}
		if o.target.broker != "" {
			note = "shovelled out to " + o.target.broker
		}
		for site := range o.at.All() {
			if !slices.Contains(g.notes[site], note) {
				g.notes[site], g.strong[site] = append(g.notes[site], note), true
			}
		}
	}
	return g.finish()
}

func (t *Topology) shovelPanel() drawing.Panel {
	panel := drawing.Panel{Title: "Shovels", Directed: true, Lanes: map[int][]string{}}
	boxes := map[string]int{}
	box := func(what resource, sites siteSet) int {
		id := fmt.Sprint(what.laneName(), sites)
		if _, known := boxes[id]; !known {
			boxes[id] = len(panel.Boxes)
			panel.Boxes = append(panel.Boxes, t.box(sites, what.boxNotes(), what.queue))
		}
		return boxes[id]
	}
	for style, s := range t.shovels {
		described := s.settings().String()
		if s.to.Count() > 1 && s.balance == Nearest {
			described = strings.TrimSuffix("to the nearest, "+described, ", ")
		}
		panel.Legend = append(panel.Legend, caption(s.name, s.kind, described))
		panel.Lanes[style] = []string{s.lane.Name}
		panel.Edges = append(panel.Edges, drawing.Edge{From: box(s.source, s.from), To: box(s.target, s.to), Style: style})
	}
	return panel
}

func caption(name, kind, described string) string {
	if name == "" {
		name = kind
	}
	if described == "" {
		return name
	}
	return name + ": " + described
}

func (t *Topology) box(sites siteSet, notes []string, strong bool) drawing.Box {
	return drawing.Box{Sites: t.sites.Names(sites), Notes: notes, Strong: strong}
}
