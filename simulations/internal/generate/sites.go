package generate

import "fmt"

// edges declares flows to, from and among the sites edge-*. It returns the entries of one such site
// that only the first topology is to have, and of one that only the applied one is to have. Either may be empty.
func (g *generator) edges() (retired, added []byte) {
	site := func(name string) []byte {
		// The first site is always a relay.
		return fmt.Appendf(nil, "\n[site.%[1]s]\n\n[[link]]\nbetween = [%[1]q, \"s1\"]\n", name)
	}
	g.declare("%s", site("edge-kept"))
	if choice := g.IntN(4); choice > 0 {
		retired = site("edge-old")
	}
	if retired == nil || g.IntN(2) == 0 {
		added = site("edge-new")
	}
	centre := g.pick(g.sites...)
	for _, way := range [][3]string{{"up", "edge-*", centre}, {"down", centre, "edge-*"}} {
		g.declare("\n[[exchange]]\nname = %[1]q\ntype = \"fanout\"\n\n[[queue]]\nname = %[1]q\nat = %[3]q\nbind = [{ exchange = %[1]q }]\n\n"+
			"[[federation]]\nname = %[1]q\nexchange = %[1]q\nfrom = %[2]q\nto = %[3]q", way[0], way[1], way[2])
	}
	g.declare("\n[[queue]]\nname = \"errands\"\nat = [%q, \"edge-*\"]", centre)
	if g.IntN(2) == 0 {
		g.declare("\n[[federation]]\nqueue = \"errands\"\nacross = [%q, \"edge-*\"]", centre)
	} else {
		g.declare("\n[[shovel]]\nname = \"errands\"\nfrom = { site = %q, queue = \"errands\" }\nto = { site = \"edge-*\", queue = \"errands\" }\nbalance = \"round-robin\"", centre)
	}
	g.declare("\n[[exchange]]\nname = \"keyed\"\ntype = \"fanout\"\n\n[[queue]]\nname = \"keyed\"\nat = \"edge-*\"")
	g.declare("\n[[shovel]]\nname = \"keyed\"\nfrom = { site = %q, exchange = \"keyed\" }\nto = { site = \"edge-*\", queue = \"keyed\" }\nbalance = \"key\"", centre)
	g.edgeCentre = centre
	return retired, added
}

// useEdges plans the clients of what edges has declared. The retired site may be away when the topology is applied.
func (g *generator) useEdges(applySeconds int, retires bool) {
	const steady = "\n[[publish]]\nat = %q\n%s\nrate = \"20/min\""
	g.plan(steady, "edge-*", `exchange = "up"`)
	g.plan(steady, g.edgeCentre, `exchange = "down"`)
	g.plan(steady, g.edgeCentre, `queue = "errands"`)
	g.plan(steady, g.edgeCentre, "exchange = \"keyed\"\nkey = \"k.{n}\"\nkeys = 8")
	g.plan("\n[[consume]]\nqueue = \"keyed\"")
	g.plan("\n[[consume]]\nqueue = \"up\"\n\n[[consume]]\nqueue = \"down\"\n\n[[consume]]\nat = \"edge-*\"\nqueue = \"errands\"")
	g.plan("\n[[random_faults]]\ncount = 2\nat = \"edge-*\"\nlongest = \"20s\"")
	if retires && g.IntN(2) == 0 {
		g.plan("\n[[fault]]\nstart = \"%ds\"\nfor = \"30s\"\n%s", applySeconds-5-g.IntN(5), g.pick(
			`isolate = "edge-old"`, `power_cut = "edge-old"`, `cut_one_way = ["edge-old", "s1"]`))
	}
}
