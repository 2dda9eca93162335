package generate

import (
	"maps"
	"slices"
)

func (g *generator) exchange(name string) {
	g.declare("\n[[exchange]]\nname = %q\ntype = \"topic\"", name)
	rejecting := map[string][]string{} // the sites of each queue that rejects when it is full
	for _, queue := range []string{name + "-all", name + "-some"}[:1+g.IntN(2)] {
		binding, sites := `key = "#"`, g.some()
		if queue != name+"-all" {
			binding = g.pick(`key = "k.1.*"`, `key = "*.0.#"`, `key = "#", where = "level >= 2 OR zone LIKE 'n%'"`)
		}
		g.declare("\n[[queue]]\nname = %q\nat = %s\nbind = [{ exchange = %q, %s }]", queue, list(sites), name, binding)
		const rejects = "max_length = 50"
		if g.IntN(6) == 0 {
			limit := g.pick(`ttl = "45s"`, "max_length = 20\noverflow = \"drop-oldest\"", rejects)
			if g.declare("%s", limit); limit == rejects {
				rejecting[queue] = sites
			}
		}
		g.consumers(queue, sites)
	}
	if g.IntN(4) == 0 {
		g.deadLetters(name)
	}
	var origins []string
	for i := range 1 + g.IntN(4) {
		from, to := g.split()
		origins = append(origins, from...)
		g.declare("\n[[federation]]\nname = \"%s-%d\"\nexchange = %q", name, i+1, name)
		if g.IntN(4) == 0 {
			g.declare("across = %s", list(slices.Concat(from, to)))
		} else {
			g.declare("from = %s\nto = %s", list(from), list(to))
		}
		g.sometimes(4, `keys = ["k.0.*", "k.1.#"]`, `where = "level BETWEEN 1 AND 2"`, `where = "zone IN ('north') AND NOT level = 3"`)
		g.sometimes(5, "max_hops = 1", "max_hops = 2")
		g.sometimes(6, "demand = true")
		g.laneRules()
	}
	slices.Sort(origins)
	// Other sites could fill such a queue before a local publisher's first message, and it would then test nothing.
	for _, queue := range slices.Sorted(maps.Keys(rejecting)) {
		for _, site := range rejecting[queue] {
			if slices.Contains(origins, site) {
				g.consumeAtFirst(queue, site)
			}
		}
	}
	g.publishers(slices.Compact(origins))
	g.plan("exchange = %q\nkey = \"k.{n}.{site}\"\nkeys = 3\nheaders = { level = [1, 2, 3], zone = [\"north\", \"south\"] }", name)
}

// deadLetters feeds a queue through a second exchange, and dead-letters what nobody takes from it in time.
func (g *generator) deadLetters(source string) {
	sites := g.some()
	g.declare("\n[[exchange]]\nname = \"%[1]s-copy\"\ntype = \"fanout\"\nbind = [{ exchange = %[1]q, key = \"k.2.#\" }]", source)
	g.declare("\n[[exchange]]\nname = \"%s-dead\"\ntype = \"fanout\"", source)
	g.declare("\n[[queue]]\nname = \"%[1]s-brief\"\nat = %[2]s\nbind = [{ exchange = \"%[1]s-copy\" }]\nttl = \"20s\"\ndead_letter = \"%[1]s-dead\"", source, list(sites))
	g.declare("\n[[queue]]\nname = \"%[1]s-dead\"\nat = %[2]s\nbind = [{ exchange = \"%[1]s-dead\" }]", source, list(sites))
	g.consumers(source+"-dead", sites)
}

func (g *generator) laneRules() {
	g.sometimes(4, `priority = "urgent"`, `priority = "bulk"`)
	g.sometimes(4,
		`backlog = { keep = "latest" }`, `backlog = { max_age = "40s" }`, `backlog = { max_bytes = "16KiB", overflow = "drop-oldest" }`,
		`backlog = { max_bytes = "16KiB", overflow = "reject" }`, `backlog = { max_bytes = "16KiB", overflow = "block" }`)
}

func (g *generator) shovel(name string) {
	from, to := g.split()
	in, out := name+"-in", name+"-out"
	g.declare("\n[[queue]]\nname = %q\nat = %s", out, list(to))
	target := "queue"
	if g.IntN(3) == 0 {
		target = "exchange"
		g.declare("bind = [{ exchange = %q }]\n\n[[exchange]]\nname = %q\ntype = \"fanout\"", out, out)
	}
	source := "exchange"
	g.declare("\n[[exchange]]\nname = %q\ntype = \"fanout\"", in)
	if g.IntN(3) > 0 {
		source = "queue"
		g.declare("\n[[queue]]\nname = %[1]q\nat = %[2]s\nbind = [{ exchange = %[1]q }]", in, list(from))
	}
	g.declare("\n[[shovel]]\nname = %q\nfrom = { site = %s, %s = %q }\nto = { site = %s, %s = %q }", name, list(from), source, in, list(to), target, out)
	balance := "nearest"
	if len(to) > 1 && g.IntN(2) == 0 {
		balance = g.pick("round-robin", "key")
		g.declare("balance = %q", balance)
	}
	if target == "queue" && g.IntN(4) == 0 {
		g.plan("\n[[fault]]\nstart = \"1m\"\nfor = \"1m\"\ndelete_queue = %q\nat = %q", out, to[0])
		g.plan("\n[[fault]]\nstart = \"3m\"\nreplay_parked = \"*\"")
	}
	g.consumers(out, to)
	g.publishers(from)
	if balance == "key" {
		g.plan("exchange = %q\nkey = \"k.{n}\"\nkeys = 8", in)
	} else {
		g.plan("%s = %q", source, in)
	}
}

// sharedQueue is fed directly, or through an exchange that is federated to several of its sites.
func (g *generator) sharedQueue() {
	sites := g.some()
	g.declare("\n[[exchange]]\nname = \"jobs\"\ntype = \"fanout\"")
	g.declare("\n[[queue]]\nname = \"work\"\nat = %s\nbind = [{ exchange = \"jobs\" }]", list(sites))
	g.declare("\n[[federation]]\nqueue = \"work\"\nacross = %s", list(sites))
	g.consumers("work", sites)
	if g.IntN(2) == 0 {
		g.publishers(sites[:1+g.IntN(len(sites))])
		g.plan("queue = \"work\"")
		return
	}
	g.declare("\n[[federation]]\nexchange = \"jobs\"\nfrom = \"*\"\nto = %s", list(sites))
	g.publishers(g.some())
	g.plan("exchange = \"jobs\"")
}

// publishers starts an entry that the caller finishes.
func (g *generator) publishers(sites []string) {
	g.plan("\n[[publish]]\nat = %s\n%s", list(sites), g.pick(
		"rate = \"20/min\"", "rate = \"1/s\"\nsize = \"100B\"", "rate = \"30/min\"\nburst = 25\nsize = \"1KiB\"", "rate = \"2/min\"\nsize = \"12KiB\"\nbody = \"random\""))
}

func (g *generator) consumeAtFirst(queue, site string) {
	g.plan("\n[[consume]]\nat = %q\nqueue = %q\nfor = \"1m\"", site, queue)
}

// consumers are fast at most sites, and slow, part-time or absent at the others.
func (g *generator) consumers(queue string, sites []string) {
	for _, site := range sites {
		if g.IntN(6) > 0 {
			g.plan("\n[[consume]]\nat = %q\nqueue = %q%s", site, queue, g.pick("", "", "", "\nrate = \"30/min\"", "\nstart = \"1m\"\nfor = \"2m\""))
		}
	}
}
