package mesh

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation/internal/peering"
	"github.com/ferrymq/ferry/topology"
)

const (
	rescueInterval        = 10 * time.Second
	meteredRescueInterval = 5 * time.Minute
	rescueKnocksPerRound  = 8
	// A site makes its first few new acquaintances at once and then one in
	// several rounds, lest a hub's outage have every site dial every other.
	freeAcquaintances     = 4
	roundsPerAcquaintance = 12
)

// rescuer keeps a site that is cut off in touch with members that no link
// joins it to, so that it gets the version or the address that ends its isolation.
type rescuer struct {
	mesh    *Mesh
	answers chan peering.Answer
	callers map[string]*caller
	cursor  int
	// credit is in rounds, and pays for new acquaintances.
	credit int
}

func (m *Mesh) rescue() {
	const maxCredit = freeAcquaintances * roundsPerAcquaintance
	r := &rescuer{mesh: m, answers: make(chan peering.Answer, rescueKnocksPerRound), callers: map[string]*caller{}, cursor: rand.N(1 << 16), credit: maxCredit}
	var (
		t             *topology.Topology
		near, distant []string
		links         []topology.Link
	)
	for cutOff := false; m.ctx.Err() == nil; {
		if current := m.current.Load().Topology; current != t {
			t = current
			near, distant = strangers(t, m.self)
			links = t.Links(m.self)
		}
		candidates := slices.Concat(distant, m.outOfReach(near, links))
		if len(candidates) == 0 {
			cutOff = false
			await(m.ctx, m.adrift)
			continue
		}
		if cutOff { // the declared links get the first round to themselves
			r.knock(candidates)
		}
		cutOff, r.credit = true, min(r.credit+1, maxCredit)
		r.listen(rescueIntervalOf(links))
	}
}

// strangers lists the sites that self has no link to: those that some chain of
// links leads to, and those that none does.
func strangers(t *topology.Topology, self string) (near, distant []string) {
	reached := map[string]bool{self: true}
	for queue := []string{self}; len(queue) > 0; queue = queue[1:] {
		for _, link := range t.Links(queue[0]) {
			if !reached[link.Peer] {
				reached[link.Peer], queue = true, append(queue, link.Peer)
				if queue[0] != self {
					near = append(near, link.Peer)
				}
			}
		}
	}
	for _, site := range t.Sites() {
		if !reached[site.Name] {
			distant = append(distant, site.Name)
		}
	}
	return near, distant
}

func rescueIntervalOf(links []topology.Link) time.Duration {
	interval := rescueInterval
	if len(links) > 0 && !slices.ContainsFunc(links, func(link topology.Link) bool { return !link.Metered }) {
		interval = meteredRescueInterval
	}
	return interval - rand.N(interval/8)
}

// outOfReach returns the sites that have an address and no live route, unless
// all of this site's links are up: then the break is another's to mend.
func (m *Mesh) outOfReach(sites []string, links []topology.Link) (lost []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !slices.ContainsFunc(links, func(link topology.Link) bool { return m.peers[link.Peer].link() == nil }) {
		return nil
	}
	for _, site := range sites {
		if !m.routes[site].Live && len(m.addressesOf(site)) > 0 {
			lost = append(lost, site)
		}
	}
	return lost
}

// knock tries the next few candidates that have an address.
func (r *rescuer) knock(candidates []string) {
	m, knocked := r.mesh, 0
	for range candidates {
		r.cursor = (r.cursor + 1) % len(candidates)
		site := candidates[r.cursor]
		m.mu.Lock()
		names := m.addressesOf(site)
		m.mu.Unlock()
		if len(names) == 0 {
			continue
		}
		if r.callers[site] == nil {
			r.callers[site] = m.newCaller(site, r.answers)
		}
		r.callers[site].knock(m.ctx, names)
		if knocked++; knocked == rescueKnocksPerRound {
			return
		}
	}
}

// listen follows up answers for one round.
func (r *rescuer) listen(interval time.Duration) {
	end := time.After(interval)
	for {
		select {
		case answer := <-r.answers:
			r.exchange(answer)
		case <-end:
			return
		case <-r.mesh.ctx.Done():
			return
		}
	}
}

func (r *rescuer) exchange(answer peering.Answer) {
	m, c := r.mesh, r.callers[answer.Peer]
	at, worth := c.worthDialling(answer.News)
	if !worth {
		return
	}
	if c.last == (occasion{}) {
		if r.credit < roundsPerAcquaintance {
			return
		}
		r.credit -= roundsPerAcquaintance
	}
	ended, patience := make(chan error, 1), c.patience
	m.running.Go(func() { ended <- m.call(m.ctx, answer.Peer, answer.Address, patience) })
	select {
	case err := <-ended:
		c.conclude(at, 0, err)
	case <-time.After(rescueInterval): // it is slow, or has become a link
	}
}
