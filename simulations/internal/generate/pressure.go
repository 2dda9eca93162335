package generate

import "math/rand/v2"

// hardships adds some of the flows in which messages die, go nowhere or press on a site. They have
// random numbers of their own, so that a change to them leaves the rest of a seed's scenario as it was.
func (g *generator) hardships(seed uint64) {
	defer func(shared *rand.Rand) { g.Rand = shared }(g.Rand)
	g.Rand = rand.New(rand.NewPCG(seed, 0x68617264))
	for _, add := range []func(){g.jobs, g.overflowing, g.cycle, g.astray, g.transactions, g.fanOut, g.flood} {
		if g.IntN(3) == 0 {
			add()
		}
	}
}

// transactions feed local and distant queues, one of which may refuse a whole commit. Their origin loses power often.
func (g *generator) transactions() {
	from, to := g.split()
	sites := append(to[:len(to):len(to)], from[0])
	g.declare("\n[[exchange]]\nname = \"books\"\ntype = \"fanout\"")
	g.declare("\n[[queue]]\nname = \"books\"\nat = %s\nbind = [{ exchange = \"books\" }]", list(sites))
	g.sometimes(3, "max_length = 40")
	g.declare("\n[[federation]]\nname = \"books\"\nexchange = \"books\"\nfrom = %q\nto = %s", from[0], list(to))
	g.laneRules()
	g.consumers("books", sites)
	g.plan("\n[[publish]]\nat = %q\nexchange = \"books\"\nrate = \"1/s\"\ntransaction = %d\nrollback = \"10%%\"", from[0], 2+g.IntN(7))
	// A commit waits for a disk that hangs, so the crash finds one that has had no answer.
	start := 30 + g.IntN(150)
	g.plan("\n[[fault]]\nstart = \"%ds\"\nfor = \"10s\"\nhang_disk = %q", start, from[0])
	g.plan("\n[[fault]]\nstart = \"%dms\"\nfor = \"2s\"\n%s = %q", (start+10)*1000+g.IntN(8), g.pick("crash", "power_cut"), from[0])
}

// fanOut sends large messages to many short queues, which each push the last one out.
func (g *generator) fanOut() {
	from, to := g.split()
	g.declare("\n[[exchange]]\nname = \"wide\"\ntype = \"fanout\"\n\n[[federation]]\nname = \"wide\"\nexchange = \"wide\"\nfrom = %q\nto = %s", from[0], list(to))
	g.declare("\n[[queue]]\nname = \"wide\"\nat = %s\nbind = [{ exchange = \"wide\" }]", list(to))
	const short = "\n[[queue]]\nname = \"wide-%d\"\nat = %q\nbind = [{ exchange = \"wide\" }]\nmax_length = 1\noverflow = \"drop-oldest\""
	for i := range 8 + g.IntN(24) {
		g.declare(short+"\ndead_letter = \"wide-dead\"", i+1, to[0])
	}
	g.declare(short, 0, to[0])
	g.deadLetterQueue("wide-dead", to[:1])
	g.plan("\n[[consume]]\nqueue = \"wide\"\n\n[[consume]]\nqueue = \"wide-dead\"\nstart = \"%ds\"", g.IntN(200))
	sizeKiB := 70 + g.IntN(500)
	if g.replicas != nil {
		sizeKiB /= 2 // a replica writes each message twice, so its small disk could never take the largest
	}
	g.plan("\n[[publish]]\nat = %q\nexchange = \"wide\"\ncount = 3\nrate = \"1/min\"\nsize = \"%dKiB\"\nbody = \"random\"", from[0], sizeKiB)
	if g.IntN(2) == 0 {
		g.smallDisk(to[0])
	}
}

// flood publishes more than a small disk holds, to a queue whose consumer comes late. What waits there may expire meanwhile.
func (g *generator) flood() {
	from, to := g.split()
	origin, sink := from[0], g.pick(from[0], to[0], to[0])
	g.declare("\n[[exchange]]\nname = \"flood\"\ntype = \"fanout\"")
	g.declare("\n[[queue]]\nname = \"flood\"\nat = %q\nbind = [{ exchange = \"flood\" }]", sink)
	late := 150 + g.IntN(60)
	if g.IntN(2) == 0 {
		g.declare("ttl = \"%ds\"", 60+g.IntN(60))
		g.deadLetterQueue("flood-dead", []string{sink})
		g.plan("\n[[consume]]\nqueue = \"flood-dead\"\nstart = \"%ds\"", late)
	}
	if sink != origin {
		g.declare("\n[[federation]]\nname = \"flood\"\nexchange = \"flood\"\nfrom = %q\nto = %q", origin, sink)
	}
	g.plan("\n[[consume]]\nqueue = \"flood\"\nstart = \"%ds\"", late)
	size := 8 << g.IntN(5)
	g.plan("\n[[publish]]\nat = %q\nexchange = \"flood\"\nstart = \"30s\"\ncount = %d\nrate = \"%d/min\"\nsize = \"%dKiB\"", origin, smallDiskKiB/size, 2*smallDiskKiB/size, size)
	g.smallDisk(sink)
	if g.IntN(3) == 0 {
		g.smallDisk(g.pick(g.sites...))
	}
}

const smallDiskKiB = 4096

func (g *generator) smallDisk(site string) {
	g.plan("\n[[machine]]\nat = %q\ndisk = \"%dKiB\"", site, smallDiskKiB)
}
