package generate

import (
	"fmt"
	"math/rand/v2"
	"slices"
)

// sharedState adds the clients whose state sites must share, and the faults that make sites forget it.
// It draws from a stream of its own, so that the rest of a seed's scenario does not depend on it.
func (g *generator) sharedState(seed uint64) {
	outer := g.Rand
	defer func() { g.Rand = outer }()
	g.Rand = rand.New(rand.NewPCG(seed, 0x7374617465))

	var homes []string
	if g.IntN(4) > 0 {
		homes = g.topics()
	}
	for range g.IntN(3) {
		g.binding("x1", g.pick(g.sites...), g.pick("#", "k.0.*", "k.2.#"))
	}
	if g.IntN(2) == 0 {
		g.retainedValues()
	}
	if g.IntN(2) == 0 {
		g.plan("\n[[random_faults]]\ncount = %d\nkinds = [\"restore\"]\nstart = \"30s\"\nlongest = \"30s\"", 1+g.IntN(2))
	}
	if g.IntN(4) == 0 {
		g.plan("\n[[random_faults]]\ncount = 1\nkinds = [\"clone\"]")
	}
	// Chance seldom stops a device's site for long enough that its will comes after it has failed over.
	for _, home := range homes {
		g.plan("\n[[fault]]\nstart = \"%ds\"\nfor = \"%ds\"\n%s = %q", 20+g.IntN(160), 25+g.IntN(20), g.pick("crash", "power_cut"), home)
	}
}

// topics federates MQTT's exchange, on which the topology binds nothing, and gives it clients of each kind.
// It returns the sites of the devices that stay until their connection breaks.
func (g *generator) topics() (homes []string) {
	sites := g.some()
	g.declare("\n[[federation]]\nname = \"topics\"\nexchange = \"amq.topic\"\nacross = %s\ndemand = %t", list(sites), g.IntN(4) > 0)
	g.sometimes(4, `priority = "urgent"`, `priority = "bulk"`)
	g.plan("\n[[publish]]\nat = %s\nexchange = \"amq.topic\"\nkey = \"t.{n}.{site}\"\nkeys = 4\nrate = \"30/min\"", list(sites[:min(3, len(sites))]))
	for n := range 1 + g.IntN(3) {
		g.binding("amq.topic", g.pick(sites...), fmt.Sprintf("t.%d.*", n))
	}
	for n := range g.IntN(3) {
		stops := g.tour(sites)
		g.plan("\n[[device]]\nname = \"device%d\"\nat = %s\nkey = %q\naway = \"%ds\"", n+1, list(stops), g.pick("t.3.#", "t.3.#", "t.#"), 1+g.IntN(20))
		if g.IntN(2) == 0 {
			g.plan("stay = \"%ds\"", 20+g.IntN(100))
		} else {
			homes = append(homes, stops[0])
		}
	}
	if g.IntN(2) == 0 {
		g.plan("\n[[subscription]]\nname = \"shared\"\nexchange = \"amq.topic\"\ntopic = %q", g.pick("t.#", "t.1.*"))
		for range 1 + g.IntN(2) {
			g.plan("\n[[subscription.member]]\nat = %s\nstart = \"%ds\"\nstay = \"%ds\"\naway = \"%ds\"%s",
				list(g.tour(sites)), g.IntN(60), 10+g.IntN(40), 1+g.IntN(20), g.pick("", "", "\nrate = \"20/min\""))
		}
	}
	return homes
}

// tour returns two or three of the sites, in a random order.
func (g *generator) tour(sites []string) []string {
	sites = slices.Clone(sites)
	g.Shuffle(len(sites), func(i, j int) { sites[i], sites[j] = sites[j], sites[i] })
	return sites[:min(2+g.IntN(2), len(sites))]
}

func (g *generator) binding(exchange, site, key string) {
	g.plan("\n[[binding]]\nat = %q\nexchange = %q\nkey = %q\nstart = \"%ds\"", site, exchange, key, g.IntN(150))
	if g.IntN(3) == 0 {
		g.plan("for = \"%ds\"", 10+g.IntN(200))
	}
}

// retainedValues has several sites change the same keys. Some stop early, so that nothing but catching up can repair a site.
func (g *generator) retainedValues() {
	from, to := g.split()
	g.declare("\n[[exchange]]\nname = \"values\"\ntype = \"topic\"\n\n[[federation]]\nname = \"values\"\nexchange = \"values\"")
	if g.IntN(3) == 0 {
		g.declare("from = %s\nto = %s", list(from), list(to))
	} else {
		from = slices.Concat(from, to)
		g.declare("across = %s", list(from))
	}
	g.sometimes(2, "demand = true")
	g.laneRules()
	for n := range 2 {
		g.plan("\n[[retain]]\nat = %s\nexchange = \"values\"\nkey = \"v%d.{n}\"\nkeys = 8\nrate = \"6/min\"\nclear = \"20%%\"\nfor = \"%ds\"%s",
			list(g.tour(from)), n, 60+g.IntN(400), g.pick("", "", "\nttl = \"90s\"", "\nttl = \"10m\""))
	}
}
