// Package generate makes up a topology and a scenario from a seed, as the files that an operator would write.
package generate

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
)

// The names of the files.
const (
	ScenarioFile = "random.toml"
	TopologyFile = "random-topology.toml"
	appliedFile  = "random-applied.toml"
)

type generator struct {
	*rand.Rand
	sites              []string
	topology, scenario []byte
	edgeCentre         string
	replicas           map[string]int // of the sites that have any
}

// Files returns the files by name. Links always join all sites, so all that is published can arrive.
// Some seeds have replicated sites, and with replicated set, all do.
func Files(seed uint64, replicated bool) map[string][]byte {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0x6772617068))}
	g.declare("network = \"random\"")
	g.plan("topology = %q\nduration = \"%dm\"\nseed = %d", TopologyFile, 4+g.IntN(9), seed)
	g.network(seed, replicated || seed%replicatedSeeds == 1)
	for i := range 1 + g.IntN(3) {
		g.exchange(fmt.Sprintf("x%d", i+1))
	}
	for i := range g.IntN(3) {
		g.shovel(fmt.Sprintf("move%d", i+1))
	}
	if g.IntN(2) == 0 {
		g.sharedQueue()
	}
	g.hardships(seed)
	g.plan("\n[[random_faults]]\ncount = %d", 2+g.IntN(8))
	g.plan("\n[[random_faults]]\ncount = %d\nkinds = [\"partition\", \"crash\", \"power_cut\"]", 1+g.IntN(5))
	if g.IntN(6) == 0 {
		g.plan("\n[[random_faults]]\ncount = 1\nkinds = [\"wipe\"]")
	}
	g.sharedState(seed)
	g.replicaFaults(seed)
	files := map[string][]byte{TopologyFile: g.topology}
	if g.IntN(3) == 0 {
		files[TopologyFile], files[appliedFile] = g.change()
	}
	files[ScenarioFile] = g.scenario
	return files
}

// change has a topology applied part-way that adds a link and a federation, and often adds or retires a site. It returns both topologies.
func (g *generator) change() (first, applied []byte) {
	from, to := g.split()
	peer, seconds, at := g.pick(g.sites[1:]...), 10+g.IntN(200), g.pick(g.sites...)
	var retired, added []byte
	if g.IntN(4) > 0 {
		retired, added = g.edges()
		seconds = 30 + seconds/3 // an added site needs time to publish
	}
	first = slices.Concat(g.topology, retired)
	g.declare("\n[[link]]\nbetween = [\"s1\", %q]", peer)
	g.declare("\n[[federation]]\nname = \"added\"\nexchange = \"x1\"\nfrom = %s\nto = %s", list(from), list(to))
	g.plan("\n[[fault]]\nstart = \"%ds\"\napply = %q\nat = %q\nstrand = %t", seconds, appliedFile, at, retired != nil)
	if g.edgeCentre != "" {
		g.useEdges(seconds, retired != nil)
	}
	return first, slices.Concat(g.topology, added)
}

func (g *generator) declare(format string, args ...any) {
	g.topology = fmt.Appendf(g.topology, format+"\n", args...)
}

func (g *generator) plan(format string, args ...any) {
	g.scenario = fmt.Appendf(g.scenario, format+"\n", args...)
}

func (g *generator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

// sometimes declares one of the lines, once in so many times.
func (g *generator) sometimes(odds int, lines ...string) {
	if g.IntN(odds) == 0 {
		g.declare("%s", g.pick(lines...))
	}
}

// split returns two random sets of sites that are neither empty nor overlap.
func (g *generator) split() (a, b []string) {
	shuffled := slices.Clone(g.sites)
	g.Shuffle(len(shuffled), func(i, j int) { shuffled[i], shuffled[j] = shuffled[j], shuffled[i] })
	first := 1 + g.IntN(min(3, len(shuffled)-1))
	second := 1 + g.IntN(min(3, len(shuffled)-first))
	return shuffled[:first:first], shuffled[first : first+second]
}

func (g *generator) some() []string {
	a, b := g.split()
	return slices.Concat(a, b)
}

func list(sites []string) string {
	quoted := make([]string, len(sites))
	for i, site := range sites {
		quoted[i] = strconv.Quote(site)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

// network joins the relays in a random tree, hangs the other sites on them, and adds links that make cycles.
func (g *generator) network(seed uint64, replicated bool) {
	count := 3 + g.IntN(5)
	relays := 1 + g.IntN(count)
	if replicated {
		g.chooseReplicas(seed, count)
	}
	for i := range count {
		site := fmt.Sprintf("s%d", i+1)
		g.sites = append(g.sites, site)
		g.declare("\n[site.%s]", site)
		if listens := i < relays || g.IntN(4) == 0; g.replicas[site] > 0 {
			g.declareReplicas(site, i < relays)
		} else if listens {
			g.declare("address = \"%s.random.example:7400\"\nrelay = %t", site, i < relays)
		}
	}
	g.plan("\n[[wan]]\nrtt = \"%dms\"\njitter = \"%dms\"", 10+g.IntN(200), g.IntN(20))
	link := func(a, b int) {
		g.declare("\n[[link]]\nbetween = [%q, %q]\ncost = %d", g.sites[a], g.sites[b], 1+g.IntN(4))
		g.sometimes(8, `bandwidth = "1Mbit"`, "metered = true")
		if g.IntN(3) == 0 {
			g.plan("\n[[wan]]\nbetween = [%q, %q]\n%s", g.sites[a], g.sites[b], g.pick(
				`loss = "2%"`, "reorder = \"5%\"\nduplicate = \"2%\"", "rtt = \"600ms\"\nbandwidth = \"512kbit\"", "mtu = 1280"))
		}
	}
	for i := 1; i < count; i++ {
		link(i, g.IntN(min(i, relays)))
	}
	for range g.IntN(count) {
		if a, b := g.IntN(count), g.IntN(relays); a != b {
			link(a, b)
		}
	}
	g.plan("\n[[machine]]\nfsync = \"%dms\"\nnat_timeout = \"%ds\"", 1+g.IntN(15), 45+g.IntN(120))
}
