package generate

import "fmt"

// jobs is a queue, often a shared one, whose consumers reject some jobs and can never finish others.
func (g *generator) jobs() {
	sites := g.some()
	g.declare("\n[[queue]]\nname = \"tasks\"\nat = %s\ndelivery_limit = %d", list(sites), g.IntN(6))
	g.sometimes(4, `ttl = "50s"`, `type = "quorum"`)
	g.afterDeath("tasks", sites)
	if g.IntN(3) > 0 {
		g.declare("\n[[federation]]\nqueue = \"tasks\"\nacross = %s", list(sites))
	}
	// Workers come and go, so that jobs move on with some of their deliveries used.
	const worker = "\n[[consume]]\nat = %q\nqueue = \"tasks\"\nreject = { kind = \"bad\" }\nrequeue = { kind = \"poison\" }\n%s"
	for shift := range 6 {
		g.plan(worker, sites[shift%len(sites)], fmt.Sprintf("rate = \"1/s\"\nstart = \"%ds\"\nfor = \"%ds\"", 30*shift, 15+g.IntN(20)))
	}
	g.plan(worker, g.pick(sites...), `start = "200s"`)
	g.plan("\n[[publish]]\nat = %s\nqueue = \"tasks\"\nrate = \"20/min\"\nheaders = { kind = [\"good\", \"bad\", \"poison\"] }", list(sites[:1+g.IntN(2)]))
	g.sometimesInTransactions()
}

// afterDeath finishes a queue's entry with where its dead letters go, which may be nowhere.
func (g *generator) afterDeath(queue string, sites []string) {
	dead := queue + "-dead"
	switch g.IntN(6) {
	case 0:
	case 1:
		g.declare("dead_letter = \"\"\ndead_letter_key = \"no-such-queue\"")
	case 2:
		g.declare("dead_letter = %[1]q\n\n[[exchange]]\nname = %[1]q\ntype = \"fanout\"", dead)
	case 3:
		g.deadLetterQueue(dead, sites)
		g.consumers(dead, sites)
	default:
		morgue := g.pick(g.sites...)
		g.deadLetterQueue(dead, []string{morgue})
		g.declare("\n[[federation]]\nname = %[1]q\nexchange = %[1]q\nfrom = \"s*\"\nto = %[2]q", dead, morgue)
		g.consumers(dead, []string{morgue})
	}
}

// deadLetterQueue finishes a queue's entry with an exchange and a queue for its dead letters.
func (g *generator) deadLetterQueue(name string, sites []string) {
	g.declare("dead_letter = %[1]q\n\n[[exchange]]\nname = %[1]q\ntype = \"fanout\"", name)
	g.declare("\n[[queue]]\nname = %[1]q\nat = %[2]s\nbind = [{ exchange = %[1]q }]", name, list(sites))
}

// overflowing is a queue that gives up what its slow or absent consumers leave.
func (g *generator) overflowing() {
	sites := g.some()
	g.declare("\n[[queue]]\nname = \"tight\"\nat = %s\n%s", list(sites), g.pick(
		`ttl = "15s"`, "max_length = 5\noverflow = \"drop-oldest\"", "max_bytes = \"4KiB\"\noverflow = \"drop-oldest\"\nttl = \"30s\""))
	g.afterDeath("tight", sites)
	if g.IntN(2) == 0 {
		g.plan("\n[[consume]]\nat = %q\nqueue = \"tight\"\nrate = \"10/min\"", sites[0])
	}
	g.plan("\n[[publish]]\nat = %s\nqueue = \"tight\"\nrate = \"20/min\"\nburst = %d", list(sites[:2]), 1+g.IntN(8))
	g.sometimesInTransactions()
}

// cycle makes two queues, at one site or at two, hand their dead letters to each other.
func (g *generator) cycle() {
	sites := g.some()[:2]
	if g.IntN(4) == 0 {
		sites[1] = sites[0]
	}
	for i, site := range sites {
		g.declare("\n[[exchange]]\nname = \"round-%d\"\ntype = \"fanout\"", i)
		g.declare("\n[[queue]]\nname = \"round-%[1]d\"\nat = %[2]q\nbind = [{ exchange = \"round-%[1]d\" }]\nttl = \"%[3]ds\"\ndead_letter = \"round-%[4]d\"", i, site, 1+g.IntN(8), 1-i)
		if other := sites[1-i]; other != site {
			g.declare("\n[[federation]]\nname = \"round-%[1]d\"\nexchange = \"round-%[1]d\"\nfrom = %[2]q\nto = %[3]q", i, other, site)
		}
	}
	g.plan("\n[[publish]]\nat = %q\nexchange = \"round-0\"\nrate = \"15/min\"", sites[0])
}

// astray is an exchange on which some keys lead nowhere, and others to sites that have bound nothing.
func (g *generator) astray() {
	from, to := g.split()
	g.declare("\n[[exchange]]\nname = \"astray\"\ntype = \"topic\"")
	g.sometimes(5, `unrouted = "drop"`)
	g.declare("\n[[queue]]\nname = \"astray\"\nat = %q\nbind = [{ exchange = \"astray\", key = \"#\" }]", to[0])
	g.declare("\n[[federation]]\nname = \"astray\"\nexchange = \"astray\"\nfrom = %s\nto = %s\nkeys = [\"k.0\"]", list(from), list(to))
	g.plan("\n[[publish]]\nat = %s\nexchange = \"astray\"\nkey = \"k.{n}\"\nkeys = 2\nrate = \"20/min\"\nsize = %q", list(from), g.pick("100B", "100B", "8KiB"))
	g.sometimesInTransactions()
}

// sometimesInTransactions may add to the entry of a publisher that sends at least 60 messages.
func (g *generator) sometimesInTransactions() {
	if g.IntN(3) == 0 {
		g.plan("transaction = %d\nrollback = \"10%%\"", 2+g.IntN(4))
	}
}
