package mesh

import (
	"maps"
	"time"

	"github.com/ferrymq/ferry/federation/internal/linkstate"
	"github.com/ferrymq/ferry/federation/internal/transport"
	"github.com/ferrymq/ferry/store/wake"
	"github.com/ferrymq/ferry/topology"
)

// maintain turns changes into routes, records and diallers. It rests after
// each pass, longer in a larger network, so that a burst of changes costs a few passes.
func (m *Mesh) maintain() {
	var router *linkstate.Router
	for {
		if t := m.versions.Current().Topology; router == nil || router.Topology != t {
			m.forgetRetired(router, t)
			router = linkstate.NewRouter(t, m.self)
			m.dialer.Follow(t)
		}
		routes := m.updateRoutes(router)
		m.watchConflicts(router.Topology)
		m.discovery.tend()
		m.tendLinks(routes)
		m.flushNotes()
		if !wake.Sleep(m.ctx, min(20*time.Millisecond+time.Duration(len(routes))*time.Millisecond, time.Second)) {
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
	m.directory.Forget(gone)
	for _, link := range t.Links(m.self) {
		m.peerLocked(link.Peer) // a link counts as down from when it was declared
	}
}

// updateRoutes publishes this site's record and, if any link has changed, its routes.
func (m *Mesh) updateRoutes(router *linkstate.Router) map[string]Route {
	m.mu.Lock()
	m.settleRecordsLocked(router.Topology)
	up := m.publishLocked(router.Topology)
	m.wakeSessionsLocked()
	routes := m.routes
	if !m.reroute {
		m.mu.Unlock()
		return routes
	}
	m.reroute = false
	records := m.table.Records()
	m.mu.Unlock()

	fresh := router.Routes(up, records)
	defer m.dialer.RoutesChanged()
	if routes != nil && maps.Equal(fresh, routes) {
		return routes
	}
	m.mu.Lock()
	m.routes = fresh
	for name, p := range m.peers {
		if p.left && fresh[name].Live && !routes[name].Live {
			p.left = false // it is back, by way of another site
			m.changed.Raise()
		}
	}
	m.mu.Unlock()
	if m.config.OnRoutes != nil {
		m.config.OnRoutes(fresh)
	}
	return fresh
}

// publishLocked renews this site's record and returns its working links.
func (m *Mesh) publishLocked(t *topology.Topology) (up map[string]bool) {
	up = map[string]bool{}
	self, _ := t.Site(m.self)
	m.table.HoldOutbid = time.Now().Before(m.outbidding.until)
	needed := self.Relay
	var neighbours []linkstate.Neighbour
	for _, link := range t.Links(m.self) {
		switch p := m.peers[link.Peer]; {
		case p.link() != nil:
			up[p.name] = true
			neighbour := linkstate.Neighbour{Name: p.name, Version: p.session.theirs.Version}
			if m.hasOtherLinksLocked(t, p) {
				neighbour.Start, neighbour.Rank = startOf(p.session.boot), p.session.conflict.rank
			}
			neighbours = append(neighbours, neighbour)
			// Relays speak for their neighbours, so a site among relays need not speak.
			site, _ := t.Site(p.name)
			needed = needed || !site.Relay || neighbour.Rank != linkstate.Unranked
		case p != nil && p.left:
			neighbours = append(neighbours, linkstate.Neighbour{Name: p.name, Left: true})
		}
	}
	m.table.Publish(m.versions.Synced().Ref(), neighbours, needed)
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
	for name, p := range m.peers {
		link := p.link()
		switch {
		case link == nil:
			continue
		case link.Metered():
			p.session.conn.SetPace(transport.Metered)
			continue // it carries no gossip
		case busy[name] && link.Settings().MaxDelay > 0:
			p.session.conn.SetPace(transport.Unhurried)
		case busy[name]:
			p.session.conn.SetPace(transport.Brisk)
		default:
			p.session.conn.SetPace(transport.Standby)
		}
		if s := p.session; !s.joined {
			s.joined = true
			s.exchange.Offer() // for what changed while the connection carried no gossip
			s.wake.Raise()
			if s.conn.Dialled {
				m.running.Go(func() { m.gossip.Join(link.ctx, name) })
			}
		}
	}
}

// receiveRecord takes records from any member: the peer's end of a link may come up before this one.
func (s *session) receiveRecord(encoded []byte, isPatch bool) (err error) {
	m := s.mesh
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.versions.Keyring().Admits(s.conn.Peer, s.conn.Key) {
		return nil
	}
	site, _ := m.versions.Latest().Topology.Site(s.conn.Peer)
	s.view.FromEdge = !site.Relay
	if isPatch {
		if encoded, err = s.view.Expand(encoded); encoded == nil {
			return err
		}
	}
	outcome, err := m.table.Receive(s.view, encoded)
	m.absorbLocked(outcome)
	return err
}

// settleRecordsLocked has a site that is no relay follow what its neighbours now say.
func (m *Mesh) settleRecordsLocked(t *topology.Topology) {
	if self, _ := t.Site(m.self); self.Relay {
		return
	}
	var neighbours []*linkstate.PeerView
	for _, p := range m.peers {
		if p.session != nil {
			neighbours = append(neighbours, p.session.view)
		}
	}
	for _, outcome := range m.table.Settle(neighbours) {
		m.absorbLocked(outcome)
	}
}

// absorbLocked acts on a change to the table.
func (m *Mesh) absorbLocked(outcome linkstate.Outcome) {
	if record := outcome.Fresh; record != nil {
		m.directory.NoteVersion(record.Origin, record.Version)
		for _, neighbour := range record.Neighbours {
			m.directory.NoteVersion(neighbour.Name, neighbour.Version)
		}
	}
	if outcome.OutbidBy != 0 {
		m.noteOutbidLocked(outcome.OutbidBy)
	}
	m.reroute = m.reroute || outcome.Reroute
	if outcome.Respond {
		m.changed.Raise()
	}
}
