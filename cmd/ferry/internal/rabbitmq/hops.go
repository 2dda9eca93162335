package rabbitmq

import "fmt"

// place is an exchange at a site.
type place struct {
	site *site
	resource
}

// hop is a federation link between two sites' exchanges, however the topology expresses it.
type hop struct {
	from, to place
	limit    int64
	byShovel bool
	subject  string
}

// noteHopLimits lists the limits that a shovel defeats. It counts no hops, and what it delivers starts counting again.
func (im *importer) noteHopLimits() {
	into := map[place][]hop{}
	for _, h := range im.hops {
		into[h.to] = append(into[h.to], h)
	}
	type way struct {
		from     place
		byShovel bool
	}
	for _, h := range im.hops {
		// The ways that lead to this link, each one link longer at every turn. One longer than all the links has gone round a cycle.
		ways := map[way]bool{{h.from, h.byShovel}: true}
		for range min(h.limit, int64(len(im.hops))) {
			longer := map[way]bool{}
			for w := range ways {
				for _, earlier := range into[w.from] {
					longer[way{earlier.from, w.byShovel || earlier.byShovel}] = true
				}
			}
			ways = longer
		}
		for w := range ways {
			if w.byShovel {
				im.notes.add(h.to.site, fmt.Sprintf("the limit of %d on %s", h.limit, h.subject),
					"The hop limit does not hold, as a shovel on the way counts no hops, so messages from further upstream arrive too")
			}
		}
	}
}
