package bridge

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// A dead claim is kept so that a site which was away learns how it ended. After that, see removals.go.
const (
	maxDeadClaims = 10_000 // of one vhost
	deadClaimLife = 90 * 24 * time.Hour
	// One that was not durable goes sooner if no site is away, or clients that come and go would pile them up.
	lapsedClaimLife = time.Minute
	deathsPerSweep  = 128

	claimPrefix = "bridge/claim/"
)

// shares is the shared subscriptions that this site knows of.
type shares struct {
	byName map[resource]*share
	claims map[resource]*claim // by subject
	scopes map[resource]*scope // by exchange, for those that have claims
	deaths int                 // since the last sweep

	removals removals

	changed  map[*share]struct{} // for the worker to look at
	waiting  map[*share]struct{} // and at dueAt
	dueAt    time.Duration
	rerouted bool     // so it looks at all
	evicted  []string // lists of messages to park
	early    []string // lists of parked messages whose claim has since arrived
}

// scope is the sites that an exchange's federations join to this one, in either direction.
type scope struct{ sites, others []string }

func (s *shares) named(name resource) *share {
	if s.byName[name] == nil {
		s.byName[name] = &share{resource: name}
	}
	return s.byName[name]
}

func (s *shares) of(c *claim) *share { return s.named(resource{c.vhost, c.spec.Name}) }

func (b *Bridge) scope(exchange resource) *scope {
	found := b.shares.scopes[exchange]
	if found == nil {
		found = &scope{sites: b.topology.Federated(b.site, exchange.vhost, exchange.name)}
		found.others = slices.DeleteFunc(slices.Clone(found.sites), func(site string) bool { return site == b.site })
		b.shares.scopes[exchange] = found
	}
	return found
}

func (b *Bridge) others(c *claim) []string { return b.scope(c.exchange()).others }

func sameSpec(a, b *routing.SubscriptionSpec) bool {
	return bytes.Equal(props.AppendTable(nil, a.Table()), props.AppendTable(nil, b.Table()))
}

// loadShares reads the claims once, and finds their scopes under each topology.
func (b *Bridge) loadShares(tx *store.Tx) {
	all := &b.shares
	all.scopes = map[resource]*scope{}
	if all.byName == nil {
		all.byName, all.claims = map[resource]*share{}, map[resource]*claim{}
		all.changed, all.waiting = map[*share]struct{}{}, map[*share]struct{}{}
		all.evicted, all.early = tx.Lists(evictedPrefix), tx.Lists(earlyPrefix)
		for key, subject := range siteKeys(tx, claimPrefix, "") {
			value, _ := tx.Get(key)
			stored, _, _ := props.ReadTable(value) // this site wrote it
			if c, ok := readClaim(subject, stored); ok {
				c.endedAt, c.lostAt = time.Duration(field[int64](stored, "ended-at")), time.Duration(field[int64](stored, "lost-at"))
				all.claims[subject], all.of(c).claims = c, append(all.of(c).claims, c)
			}
		}
		for _, s := range all.byName {
			s.current = b.winner(s)
		}
	}
	for _, c := range all.claims {
		b.scope(c.exchange())
	}
}

// adoptShares applies a topology, and tells the sites that it brings into a scope. There is none before at a start.
func (b *Bridge) adoptShares(tx *store.Tx, before *topology.Topology) {
	b.broker.SetSharing(tx, sharing{b})
	for _, s := range b.shares.byName {
		b.reconcile(tx, s)
		s.pool, s.searches = nil, nil // its sites may have changed
		b.follow(tx, s, s.current)
	}
	b.forgetDeadClaims(tx)
	for exchange, now := range b.shares.scopes {
		if before == nil {
			break
		}
		earlier := before.Federated(b.site, exchange.vhost, exchange.name)
		if added := slices.DeleteFunc(slices.Clone(now.others), func(site string) bool { return slices.Contains(earlier, site) }); len(added) > 0 {
			b.repeatClaims(tx, added, func(c *claim) bool { return c.exchange() == exchange })
		}
	}
}

func (b *Bridge) addClaim(tx *store.Tx, c *claim) {
	s := b.shares.of(c)
	b.shares.claims[c.subject()], s.claims = c, append(s.claims, c)
	if b.shares.scopes[c.exchange()] == nil {
		for _, site := range b.others(c) {
			b.partners.meet(tx, site)
		}
	}
}

func (b *Bridge) saveClaim(tx *store.Tx, c *claim) {
	stored := c.table().Set("ended-at", int64(c.endedAt)).Set("lost-at", int64(c.lostAt))
	tx.Put(storeKey(claimPrefix, "", c.subject()), props.AppendTable(nil, stored))
}

func (b *Bridge) announceClaim(tx *store.Tx, c *claim, to []string) {
	b.saveClaim(tx, c)
	b.signal(tx, to, signalSubscription, c.subject(), c.table())
}

// repeatClaims tells some sites all that this one knows of the chosen claims.
func (b *Bridge) repeatClaims(tx *store.Tx, to []string, chosen func(*claim) bool) {
	claims := slices.DeleteFunc(slices.Collect(maps.Values(b.shares.claims)), func(c *claim) bool { return !chosen(c) })
	// Removals go first and then winners, so that the listener sets up nothing that it must take down again.
	slices.SortFunc(claims, func(a, b *claim) int { return cmp.Or(cmp.Compare(b.removedBy, a.removedBy), a.compare(b)) })
	for _, c := range claims {
		b.signal(tx, to, signalSubscription, c.subject(), c.table())
		if s := b.shares.of(c); s.current == c && s.pool != nil {
			b.repeatCredit(tx, s, to)
		}
	}
}

// repeatCredit tells some sites this one's grant and tally under a subscription.
func (b *Bridge) repeatCredit(tx *store.Tx, s *share, to []string) {
	for _, site := range to {
		s.pool.owed[site] = true
	}
	if told := readTally(tx, "", s.current); told != (tally{}) {
		b.signal(tx, to, signalTally, s.current.subject(), told.table())
	}
	b.review(s)
}

func (b *Bridge) hearClaim(tx *store.Tx, from string, subject resource, content props.Table) {
	heard, ok := readClaim(subject, content)
	if !ok {
		b.logger.Warn("ignoring a subscription that cannot be read", "from", from)
		return
	}
	c := b.shares.claims[subject]
	// News of this site's own doing comes from before a wipe, and may not have reached everyone.
	unknown := c == nil
	ownNews := unknown && heard.made.Site == b.site
	if c == nil {
		if !heard.removed() && b.shares.removals.has(tx, heard.serial) {
			heard.removedBy = b.site // it comes from a site that was away or restored
		}
		c = &claim{id: heard.id, vhost: heard.vhost, spec: heard.spec, made: heard.made, serial: heard.serial, presence: presence{}, known: presence{}}
		b.addClaim(tx, c)
		b.shares.early = append(b.shares.early, earlyList(subject))
	}
	ownNews = ownNews || heard.presence[b.site] > c.presence[b.site] || heard.removedBy == b.site && !c.removed()
	c.merge(heard)
	switch {
	case ownNews:
		b.announceClaim(tx, c, b.others(c))
	case c.removed() && !heard.removed() && c.removedBy != b.site: // the remover may be gone
		b.announceClaim(tx, c, []string{from})
	default:
		b.saveClaim(tx, c)
	}
	s := b.shares.of(c)
	// A member here may have made the subscription anew, but later than some of the journal's messages came.
	before := s.current
	if b.reconcile(tx, s); s.current != nil && (s.current != before || unknown && !c.removed()) {
		b.journal.oweSubscription(tx, from, s.resource)
	}
}

// noteEnds starts or stops the clock on each of a name's dead claims.
func (b *Bridge) noteEnds(tx *store.Tx, s *share) {
	for _, c := range s.claims {
		if dead := !c.alive(b.scope(c.exchange()).sites); dead != (c.endedAt != 0) {
			if c.endedAt = 0; dead {
				c.endedAt = max(tx.Now(), 1)
				b.shares.deaths++
			}
			b.saveClaim(tx, c)
		}
	}
	if b.shares.deaths >= deathsPerSweep {
		b.forgetDeadClaims(tx)
	}
}

func (b *Bridge) forgetDeadClaims(tx *store.Tx) {
	dead := slices.DeleteFunc(slices.Collect(maps.Values(b.shares.claims)), func(c *claim) bool { return c.endedAt == 0 })
	slices.SortFunc(dead, func(a, b *claim) int { return cmp.Compare(b.endedAt, a.endedAt) })
	kept, gathered := map[string]int{}, map[resource]bool{}
	for exchange, each := range b.shares.scopes {
		gathered[exchange] = !slices.ContainsFunc(each.others, func(site string) bool {
			live, _ := b.lanes.Reach(tx, site)
			return !live
		})
	}
	var removed []serial
	for _, c := range dead {
		if c.spec.Durable || c.removed() || c.lostAt != 0 || b.shares.of(c).current == c || !gathered[c.exchange()] {
			c.gatheredAt = 0
		} else if c.gatheredAt < c.endedAt {
			c.gatheredAt = max(tx.Now(), c.endedAt)
		}
		lapsed := c.gatheredAt != 0 && tx.Now()-c.gatheredAt > lapsedClaimLife
		if !lapsed && kept[c.vhost] < maxDeadClaims && tx.Now()-c.endedAt <= deadClaimLife {
			kept[c.vhost]++
			continue
		}
		// One that is not durable ends again by itself, once its members' sites deny having any.
		if c.spec.Durable && (c.serial.number > 0 || len(b.others(c)) > 0) {
			removed = append(removed, c.serial)
		}
		s := b.shares.of(c)
		delete(b.shares.claims, c.subject())
		for _, subjects := range b.guard.unclaimed {
			delete(subjects, c.subject())
		}
		if s.claims = slices.DeleteFunc(s.claims, func(other *claim) bool { return other == c }); len(s.claims) == 0 {
			delete(b.shares.byName, s.resource)
		}
		for _, prefix := range []string{claimPrefix, tallyPrefix, askingPrefix} {
			tx.Delete(storeKey(prefix, "", c.subject()))
		}
		for _, site := range b.others(c) {
			tx.Delete(storeKey(tallyPrefix, site, c.subject()))
			tx.Delete(storeKey(grantPrefix, site, c.subject()))
		}
	}
	b.shares.removals.add(tx, removed)
	b.shares.deaths = 0
}
