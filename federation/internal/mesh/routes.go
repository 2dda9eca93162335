package mesh

import (
	"context"
	"maps"
	"time"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/federation/internal/linkstate"
	"github.com/ferrymq/ferry/federation/internal/membership"
	"github.com/ferrymq/ferry/federation/internal/transport"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// maxHeardSites bounds what peers can make a site remember.
const maxHeardSites = 1 << 16

// maintain turns changes into routes, records and diallers. It rests after
// each pass, longer in a larger network, so that a burst of changes costs a few passes.
func (m *Mesh) maintain() {
	var router *linkstate.Router
	diallers := map[string]context.CancelFunc{}
	for {
		if t := m.current.Load().Topology; router == nil || router.Topology != t {
			m.forgetRetired(router, t)
			router = linkstate.NewRouter(t, m.self)
			m.keepDialling(diallers, t)
		}
		routes := m.updateRoutes(router)
		m.watchContests(router.Topology)
		m.tendLinks(routes)
		m.flushNotes()
		if !sleep(m.ctx, min(20*time.Millisecond+time.Duration(len(routes))*time.Millisecond, time.Second)) {
			return
		}
		select {
		case <-m.changed:
		case <-m.ctx.Done():
			return
		}
	}
}

// forgetRetired drops what is known of the sites that t no longer declares.
func (m *Mesh) forgetRetired(old *linkstate.Router, t *topology.Topology) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.reroute = true
	gone := func(site string) bool {
		if _, stays := t.Site(site); stays || old == nil {
			return false
		}
		_, was := old.Topology.Site(site)
		return was
	}
	m.table.Forget(gone, len(t.Sites()))
	maps.DeleteFunc(m.cards, func(site, _ string) bool { return gone(site) })
	maps.DeleteFunc(m.heard, func(site string, _ identity.Ref) bool { return gone(site) })
}

// updateRoutes publishes this site's record and, if any link has changed, its routes.
func (m *Mesh) updateRoutes(router *linkstate.Router) map[string]Route {
	m.mu.Lock()
	m.settleRecords(router.Topology)
	up := m.publish(router.Topology)
	m.wakeSessions()
	routes := m.routes
	if !m.reroute {
		m.mu.Unlock()
		return routes
	}
	m.reroute = false
	records := m.table.Records()
	m.mu.Unlock()

	fresh := router.Routes(up, records)
	defer m.adrift.raise()
	if routes != nil && maps.Equal(fresh, routes) {
		return routes
	}
	m.mu.Lock()
	m.routes = fresh
	for name, p := range m.peers {
		if p.left && fresh[name].Live && !routes[name].Live {
			p.left = false // it is back, by way of another site
			m.changed.raise()
		}
	}
	m.mu.Unlock()
	if m.config.OnRoutes != nil {
		m.config.OnRoutes(fresh)
	}
	return fresh
}

// publish renews this site's record and returns its working links. It needs m.mu.
func (m *Mesh) publish(t *topology.Topology) (up map[string]bool) {
	up = map[string]bool{}
	self, _ := t.Site(m.self)
	card, hadCard := m.cards[m.self]
	m.table.Card, m.table.Patient = card, time.Now().Before(m.outbidding.until)
	needed := self.Relay || hadCard
	var neighbours []linkstate.Neighbour
	for _, link := range t.Links(m.self) {
		switch p := m.peers[link.Peer]; {
		case p.link() != nil:
			up[p.name] = true
			neighbour := linkstate.Neighbour{Name: p.name, Version: p.session.theirs.Version}
			if m.hasOtherLinks(t, p) {
				neighbour.Start, neighbour.Standing = startOf(p.session.boot), p.session.contest.standing
			}
			neighbours = append(neighbours, neighbour)
			// Relays speak for their neighbours, so a site among relays need not speak.
			site, _ := t.Site(p.name)
			needed = needed || !site.Relay || neighbour.Standing != linkstate.Uncontested
		case p != nil && p.left:
			neighbours = append(neighbours, linkstate.Neighbour{Name: p.name, Left: true})
		}
	}
	m.table.Publish(m.synced.Ref(), neighbours, needed)
	return up
}

// tendLinks sets how closely each link is watched, and introduces new ones to gossip.
func (m *Mesh) tendLinks(routes map[string]Route) {
	busy := map[string]bool{}
	for _, route := range routes {
		busy[route.Next] = true
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.gossip.Describe(m.member())
	for name, p := range m.peers {
		link := p.link()
		switch {
		case link == nil:
			continue
		case link.Settings().Metered:
			p.session.conn.SetPace(transport.Metered)
			continue // it carries no gossip
		case busy[name]:
			p.session.conn.SetPace(transport.Brisk)
		default:
			p.session.conn.SetPace(transport.Standby)
		}
		if !p.session.joined {
			p.session.joined = true
			m.gossip.Join(name)
		}
	}
}

func (m *Mesh) flushNotes() {
	m.mu.Lock()
	unsaved := m.unsaved
	m.mu.Unlock()
	if unsaved {
		m.config.Store.Update(func(tx *store.Tx) {
			m.mu.Lock()
			defer m.mu.Unlock()
			m.saveNotes(tx)
		})
	}
}

// receiveRecord takes records from any member: the peer's end of a link may come up before this one.
func (m *Mesh) receiveRecord(s *session, encoded []byte, isPatch bool) (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.latest.Admits(s.conn.Peer, s.conn.Key) || s.dismissed && m.revoked(s.conn.Key) {
		return nil
	}
	site, _ := m.latest.Topology.Site(s.conn.Peer)
	s.audience.FromEdge = !site.Relay
	if isPatch {
		if encoded, err = s.audience.Expand(encoded); encoded == nil {
			return err
		}
	}
	outcome, err := m.table.Receive(s.audience, encoded)
	m.absorb(outcome)
	return err
}

// settleRecords has a site that is no relay follow what its neighbours now say. It needs m.mu.
func (m *Mesh) settleRecords(t *topology.Topology) {
	if self, _ := t.Site(m.self); self.Relay {
		return
	}
	var neighbours []*linkstate.Audience
	for _, p := range m.peers {
		if p.session != nil {
			neighbours = append(neighbours, p.session.audience)
		}
	}
	for _, outcome := range m.table.Settle(neighbours) {
		m.absorb(outcome)
	}
}

// absorb acts on a change to the table. It needs m.mu.
func (m *Mesh) absorb(outcome linkstate.Outcome) {
	if record := outcome.Fresh; record != nil {
		m.noteVersion(record.Origin, record.Version)
		m.noteCard(record.Origin, record.Card)
		for _, neighbour := range record.Neighbours {
			m.noteVersion(neighbour.Name, neighbour.Version)
		}
	}
	if outcome.OutbidBy != 0 {
		m.noteOutbid(outcome.OutbidBy)
	}
	m.reroute = m.reroute || outcome.Reroute
	if outcome.Respond {
		m.changed.raise()
	}
}

// noteVersion takes hearsay, which may be stale, so it only moves forward. It needs m.mu.
func (m *Mesh) noteVersion(site string, version identity.Ref) {
	version.Era = m.heard[site].Era // records leave it out
	if m.heard[site].Compare(version) < 0 && len(m.heard) < maxHeardSites {
		m.heard[site] = version
	}
}

// toward returns the link that gossip for a site should take, or nil.
func (m *Mesh) toward(site string, relayed bool) membership.Hop {
	if self, _ := m.current.Load().Topology.Site(m.self); relayed && !self.Relay {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	link := m.peers[site].link()
	if route := m.routes[site]; link == nil && route.Live {
		link = m.peers[route.Next].link()
	}
	// Gossip grows with the fleet. A metered link has the same news from records and announcements.
	if link == nil || link.Settings().Metered {
		return nil
	}
	return link.session.conn
}
