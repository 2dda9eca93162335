package explore

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/simulations/internal/report"
	"github.com/ferrymq/ferry/simulations/internal/scenario"
	"github.com/ferrymq/ferry/simulations/internal/wan"
)

type pair struct{ from, to string }

// network is a scenario with its sites sorted into groups. Two sites are alike if swapping them would
// change nothing: they have the same declarations, machine and publishers, and the same ties to every other site.
type network struct {
	*scenario.Scenario
	names  []string
	groups [][]string
	ties   map[pair]string // the link, its conditions, and what flows from one site to the other
	// feeds marks the sites to which each publishing site's messages are sent.
	feeds map[pair]bool
	// indirect marks the sites whose messages another site sends on as its own, as a shovel at a hub does.
	indirect map[string]bool
}

func newNetwork(s *scenario.Scenario) (*network, error) {
	n := &network{Scenario: s, names: s.SiteNames(), ties: map[pair]string{}, feeds: map[pair]bool{}, indirect: map[string]bool{}}
	paths := wan.New(0)
	for _, rule := range s.WAN {
		paths.Add(rule)
	}
	for _, name := range n.names {
		for _, link := range s.Topology.Links(name) {
			peer := link.Peer
			link.Peer = ""
			n.ties[pair{name, peer}] = fmt.Sprint(link, paths.Conditions(name, peer))
		}
	}
	if err := n.followPublishers(); err != nil {
		return nil, err
	}
	traits := map[string]string{}
	for _, name := range n.names {
		traits[name] = n.traits(name)
		i := slices.IndexFunc(n.groups, func(group []string) bool { return traits[group[0]] == traits[name] && n.sameTies(group[0], name) })
		if i < 0 {
			i, n.groups = len(n.groups), append(n.groups, nil)
		}
		n.groups[i] = append(n.groups[i], name)
	}
	return n, nil
}

// followPublishers notes where each publisher's messages go.
func (n *network) followPublishers() error {
	carried := map[pair][]string{}
	for _, p := range n.Publishers {
		for _, publish := range p.Examples() {
			expected, err := n.Oracle.Expect(publish)
			if err != nil {
				return fmt.Errorf("cannot follow what %s publishes to %s: %w", p.Site, target(p), err)
			}
			for _, crossing := range expected.Crossings {
				if crossing.To != "" {
					way := pair{crossing.Site, crossing.To}
					carried[way] = append(carried[way], crossing.Lane)
					n.feeds[pair{p.Site, crossing.To}] = true
					n.indirect[p.Site] = n.indirect[p.Site] || crossing.Site != p.Site
				}
			}
			for _, end := range slices.Concat(slices.Concat(expected.Outcomes...)...) {
				way := pair{p.Site, end.Place.Site}
				carried[way] = append(carried[way], target(p)+">"+end.Place.Name)
				n.indirect[p.Site] = n.indirect[p.Site] || end.Shovelled && end.Place.Site != p.Site
			}
		}
	}
	for way, flows := range carried {
		slices.Sort(flows)
		n.ties[way] += fmt.Sprintf("%q", slices.Compact(flows))
	}
	return nil
}

// target names what a publisher publishes to.
func target(p scenario.Publisher) string {
	name := p.Exchange
	if name == "" {
		name = p.Key
	}
	if p.Vhost != "/" {
		name += "@" + p.Vhost
	}
	return name
}

// traits spells all that a site does by itself, with its own name taken out.
func (n *network) traits(name string) string {
	site, _ := n.Topology.Site(name)
	part := n.Topology.SiteConfig(name)
	all := []any{site.Relay, site.Address != "", len(site.Replicas), n.Machines[name], n.Topology.Limits(name), part.Exchanges, part.Queues, part.Bindings, part.Shovels, part.Outside, part.Lanes}
	for _, binding := range part.Bindings {
		if binding.Where != nil {
			all = append(all, binding.Where.String())
		}
	}
	var publishers []string
	for _, p := range n.Publishers {
		if p.Site == name {
			publishers = append(publishers, scenario.ReplaceSite(fmt.Sprintf("%#v", p), name, "{site}"))
		}
	}
	slices.Sort(publishers)
	all = append(all, publishers)
	for _, c := range n.Consumers {
		if c.Queue.Site == name {
			all = append(all, c.Queue)
		}
	}
	for _, binding := range n.Bindings {
		if binding.Exchange.Site == name {
			all = append(all, binding.Exchange, binding.Key)
		}
	}
	text, err := json.Marshal(all)
	if err != nil {
		return name // a value such as NaN has no spelling, so the site is like no other
	}
	return scenario.ReplaceSite(string(text), name, "{site}")
}

func (n *network) sameTies(a, b string) bool {
	for _, other := range n.names {
		if other != a && other != b && (n.ties[pair{a, other}] != n.ties[pair{b, other}] || n.ties[pair{other, a}] != n.ties[pair{other, b}]) {
			return false
		}
	}
	return n.ties[pair{a, b}] == n.ties[pair{b, a}]
}

// load says what the sites publish, so that a reader can see what the figures rest on.
func (n *network) load() []report.Load {
	type kind struct {
		target    string
		perSecond float64
		sizeBytes int
	}
	var loads []report.Load
	index := map[kind]int{}
	bySite := map[string]map[kind]float64{}
	for _, p := range n.Publishers {
		if bySite[p.Site] == nil {
			bySite[p.Site] = map[kind]float64{}
		}
		bySite[p.Site][kind{target: target(p), sizeBytes: p.SizeBytes}] += p.PerSecond(n.Duration)
	}
	for _, name := range slices.Sorted(maps.Keys(bySite)) {
		rates := bySite[name]
		for _, k := range slices.SortedFunc(maps.Keys(rates), func(a, b kind) int { return strings.Compare(a.target, b.target) }) {
			k.perSecond = rates[k]
			if _, known := index[k]; !known {
				index[k], loads = len(loads), append(loads, report.Load{Target: k.target, PerSecond: k.perSecond, SizeBytes: k.sizeBytes})
			}
			loads[index[k]].Sites = append(loads[index[k]].Sites, name)
		}
	}
	return loads
}
