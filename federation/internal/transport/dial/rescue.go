package dial

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation/internal/transport"
	"github.com/ferrymq/ferry/store/backoff"
	"github.com/ferrymq/ferry/store/wake"
	"github.com/ferrymq/ferry/topology"
)

const (
	rescueInterval          = 10 * time.Second
	meteredRescueInterval   = 5 * time.Minute
	meteredRescueLookupLife = time.Hour
	rescueProbesPerRound    = 8
	// Where no probe is answered, one site in so many rounds is tried over TCP.
	roundsPerTCPRescue = 6
	// A site whose links are all up, and lead nowhere, probes only once in so many rounds.
	roundsPerDeadEnd = 30
	// The whole fleet probes about this often, for each of its links, at a site that has only metered ones.
	meteredSiteInterval = 30 * time.Minute
	// A site makes its first few new contacts at once and then one in
	// several rounds, lest a hub's outage have every site dial every other.
	freeContacts     = 4
	roundsPerContact = 12
	// A metered site pays that for every dial, and this much more for one that fails.
	roundsPerMeteredFailure = 48
)

// rescuer keeps a site that is cut off in touch with members that no link
// joins it to, so that it gets the version or the address that ends its isolation.
type rescuer struct {
	dialer  *Dialer
	answers chan transport.Answer
	callers map[string]*caller
	cursor  int
	// credit is in rounds, and pays for new contacts.
	credit  int
	metered bool
	// unanswered counts the rounds since the last answer.
	unanswered int
	// spared holds when each site that has only metered links may next be probed.
	spared map[string]time.Time
}

// Rescue runs the rescuer until the dialer's context ends.
func (dialer *Dialer) Rescue() {
	const maxCredit = freeContacts * roundsPerContact
	r := &rescuer{dialer: dialer, answers: make(chan transport.Answer, rescueProbesPerRound), callers: map[string]*caller{}, spared: map[string]time.Time{}, cursor: rand.N(1 << 16), credit: maxCredit}
	var (
		t             *topology.Topology
		near, distant []string
		links         []topology.Link
	)
	for rounds := 0; dialer.ctx.Err() == nil; {
		if current := dialer.Site.Topology(); current != t {
			t = current
			near, distant = unlinkedSites(t, dialer.Self)
			links = t.Links(dialer.Self)
			r.metered = allMetered(links)
			clear(r.spared)
		}
		lost, deadEnd := dialer.outOfReach(near, links)
		if len(distant)+len(lost) == 0 {
			rounds, r.unanswered = 0, 0
			wake.Wait(dialer.ctx, dialer.rerouted)
			continue
		}
		if deadEnd && rounds%roundsPerDeadEnd != 0 {
			lost = nil
		}
		if rounds > 0 && len(distant)+len(lost) > 0 { // the declared links get the first round to themselves
			r.probe(t, slices.Concat(distant, lost))
		}
		rounds, r.credit = rounds+1, min(r.credit+1, maxCredit)
		r.listen(r.interval())
	}
}

// unlinkedSites lists the sites that self has no link to: those that some chain of
// links leads to, and those that none does.
func unlinkedSites(t *topology.Topology, self string) (near, distant []string) {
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

func allMetered(links []topology.Link) bool {
	return len(links) > 0 && !slices.ContainsFunc(links, func(link topology.Link) bool { return !link.Metered })
}

// spares reports whether to leave a site alone for now, so that what it pays for others' outages does not grow with the fleet.
func (r *rescuer) spares(t *topology.Topology, site string) bool {
	next, known := r.spared[site]
	if known && (next.IsZero() || time.Now().Before(next)) {
		return !next.IsZero()
	}
	links := t.Links(site)
	if !allMetered(links) {
		r.spared[site] = time.Time{}
		return false
	}
	interval := meteredSiteInterval * time.Duration(len(t.Sites())) / time.Duration(len(links))
	if !known {
		interval = rand.N(interval)
	}
	r.spared[site] = time.Now().Add(interval)
	return !known
}

func (r *rescuer) interval() time.Duration {
	interval := rescueInterval
	if r.metered {
		interval = meteredRescueInterval
	}
	return backoff.Jitter(interval)
}

// outOfReach returns the sites that have an address and no live route. If all of this site's links are up, the
// break is another's to mend, unless none of those sites is in reach: then its neighbours may have been revoked.
func (dialer *Dialer) outOfReach(sites []string, links []topology.Link) (lost []string, deadEnd bool) {
	deadEnd = !slices.ContainsFunc(links, func(link topology.Link) bool { return !dialer.Site.Peer(link.Peer).Linked })
	for _, site := range sites {
		switch p := dialer.Site.Peer(site); {
		case len(p.Addresses) == 0:
		case !p.Reachable:
			lost = append(lost, site)
		case deadEnd:
			return nil, false
		}
	}
	return lost, deadEnd
}

// probe tries the next few candidates that have an address.
func (r *rescuer) probe(t *topology.Topology, candidates []string) {
	dialer, probed := r.dialer, 0
	var (
		chosen      string
		chosenNames []string
	)
	r.unanswered++
	for range candidates {
		r.cursor = (r.cursor + 1) % len(candidates)
		site := candidates[r.cursor]
		names := dialer.Site.Peer(site).Addresses
		if len(names) == 0 || r.spares(t, site) {
			continue
		}
		if r.callers[site] == nil {
			r.callers[site] = dialer.newCaller(site, r.answers)
		}
		c := r.callers[site]
		if c.metered, c.lookupLife = r.metered, 0; r.metered {
			c.lookupLife = meteredRescueLookupLife
		}
		c.probe(dialer.ctx, names)
		if probed++; rand.N(probed) == 0 {
			chosen, chosenNames = site, names
		}
		if probed == rescueProbesPerRound || r.metered {
			break
		}
	}
	if probed > 0 && r.unanswered%roundsPerTCPRescue == 0 && dialer.DialTCP != nil {
		dialer.Running.Go(func() { r.callOverTCP(chosen, chosenNames) })
	}
}

// callOverTCP serves a site whose UDP is blocked. With no probe to say whether anything has changed, it just asks.
func (r *rescuer) callOverTCP(site string, names []string) {
	dialer := r.dialer
	ctx, cancel := context.WithTimeout(dialer.ctx, lookupTimeout)
	defer cancel()
	if found, _ := dialer.Resolve(ctx, names[rand.N(len(names))]); len(found) > 0 {
		_ = dialer.call(dialer.ctx, site, attempt{overTCP: true, address: found[rand.N(len(found))], timeout: connectTimeout}) // there will be another round
	}
}

// listen follows up answers for one round.
func (r *rescuer) listen(interval time.Duration) {
	end := time.After(interval)
	for {
		select {
		case answer := <-r.answers:
			r.unanswered = 0
			r.exchange(answer)
		case <-end:
			return
		case <-r.dialer.ctx.Done():
			return
		}
	}
}

func (r *rescuer) exchange(answer transport.Answer) {
	dialer, c := r.dialer, r.callers[answer.Peer]
	at, worth := c.worthDialling(answer.Revision)
	if !worth {
		return
	}
	if c.last == (revisions{}) || r.metered {
		if r.credit < roundsPerContact {
			return
		}
		r.credit -= roundsPerContact
	}
	ended, timeout := make(chan error, 1), c.timeout
	dialer.Running.Go(func() {
		ended <- dialer.call(dialer.ctx, answer.Peer, attempt{address: answer.Address, timeout: timeout})
	})
	err := transport.ErrNoAnswer
	select {
	case err = <-ended:
	case <-time.After(rescueInterval): // it is slow, or has become a link
	}
	if c.conclude(at, 0, err, false); r.metered && !c.settled {
		r.credit -= roundsPerMeteredFailure
	}
}
