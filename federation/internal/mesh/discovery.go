package mesh

import (
	"time"

	"github.com/ferrymq/ferry/federation/internal/membership"
)

const (
	// repairAfter is how long after its directory changes a site compares digests with its neighbours, in case a rumour was lost.
	repairAfter = 2 * time.Minute
	// refetchAfter is how long gossip takes to bring the neighbours' event clocks up to this site's.
	refetchAfter = 4 * time.Second
)

// discovery connects the directory to gossip and to the sessions. The mesh's mutex guards it.
type discovery struct {
	*Mesh
	// news has the records that gossip has yet to spread, and the peer that each came from, if any.
	news map[membership.ID]string
	// reviewed is the mesh's revision when the records were last reviewed.
	reviewed            uint64
	repairAt, refetchAt time.Time
	// alarm wakes maintain when tend next has work.
	alarm *time.Timer
}

func (d *discovery) gossipConfig() membership.GossipConfig {
	return membership.GossipConfig{Self: d.self, Relay: d.isRelay, Links: d.gossipLinks, News: d.takeNews, OnRecords: d.onRecords, OnChanged: d.onChanged, OnLeap: d.onLeap}
}

func (d *discovery) isRelay() bool {
	site, _ := d.versions.Current().Topology.Site(d.self)
	return site.Relay
}

// gossipLinks leaves out metered links, since gossip repeats itself and grows with the fleet.
func (d *discovery) gossipLinks() map[string]membership.Link {
	d.mu.Lock()
	defer d.mu.Unlock()
	links := map[string]membership.Link{}
	for name, p := range d.peers {
		if link := p.link(); link != nil && !link.Metered() {
			links[name] = link.session.conn
		}
	}
	return links
}

// hearsFromLocked reports whether a neighbour gets a peer's records without this site's help.
func (d *discovery) hearsFromLocked(neighbour, source string) bool {
	return neighbour == source || d.table.Linked(source, neighbour)
}

// takeNews leaves out what every neighbour hears from its source. So a site among hubs, or in a full mesh, repeats nothing.
func (d *discovery) takeNews() (records [][]byte, digest uint64) {
	neighbours := d.gossipLinks()
	d.mu.Lock()
	defer d.mu.Unlock()
	var ids []membership.ID
	for id, source := range d.news {
		for neighbour := range neighbours {
			if !d.hearsFromLocked(neighbour, source) {
				ids = append(ids, id)
				break
			}
		}
	}
	clear(d.news)
	return d.directory.Encoded(ids), d.directory.Digest()
}

func (d *discovery) onRecords(records [][]byte, joinedWith string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, record := range records {
		_ = d.directory.Add(record) // one that came before its version is fetched after it
	}
	d.applyChangesLocked(joinedWith, joinedWith != "")
}

func (d *discovery) onChanged(site string, digest uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if link := d.peers[site].link(); link != nil {
		link.session.exchange.Offered(digest)
		link.session.wake.Raise()
	}
}

func (d *discovery) onLeap() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.refetchAt = time.Now().Add(refetchAfter)
	d.changed.Raise()
}

// directoryChangedLocked acts on the records that a peer has sent, or with no source on those that were made here, and spreads them.
func (m *Mesh) directoryChangedLocked(source string) { m.discovery.applyChangesLocked(source, true) }

func (d *discovery) applyChangesLocked(source string, gossip bool) {
	changes := d.directory.TakeChanges()
	if len(changes) == 0 {
		return
	}
	t, admitted := d.versions.Latest().Topology, false
	for _, change := range changes {
		d.watchAddressLocked(change.Site, func() { d.directory.Apply(t, change.Record) })
		if admitted = admitted || change.IsAdmission(); gossip {
			d.news[change.ID] = source
			d.gossip.Spread()
		}
	}
	for name, p := range d.peers {
		if link := p.link(); link != nil && link.Metered() && !d.hearsFromLocked(name, source) {
			for _, change := range changes {
				link.session.exchange.Queue(change)
			}
			link.session.wake.Raise()
		}
	}
	if d.repairAt.IsZero() {
		d.repairAt = time.Now().Add(repairAfter)
	}
	d.changed.Raise()
	if admitted {
		d.admissionsChangedLocked()
	}
}

// tend renews this site's record, follows changes of trust, and starts repairs.
func (d *discovery) tend() {
	d.mu.Lock()
	defer d.mu.Unlock()
	wait := d.directory.Publish(d.config.Advertise, d.directory.Entries().Metadata[d.self], d.config.Clock())
	d.directoryChangedLocked("")
	if d.reviewed != d.revision {
		if d.reviewed = d.revision; d.directory.Review() {
			d.eachExchangeLocked((*membership.Exchange).Fetch)
		}
	}
	at := func(due *time.Time, do func(*membership.Exchange)) {
		switch left := time.Until(*due); {
		case due.IsZero():
		case left <= 0:
			*due = time.Time{}
			d.eachExchangeLocked(do)
		case wait == 0 || left < wait:
			wait = left
		}
	}
	at(&d.repairAt, (*membership.Exchange).Offer)
	at(&d.refetchAt, (*membership.Exchange).Fetch)
	if d.alarm != nil {
		d.alarm.Stop()
	}
	if wait > 0 {
		d.alarm = time.AfterFunc(wait, d.changed.Raise)
	}
}

func (d *discovery) eachExchangeLocked(do func(*membership.Exchange)) {
	for _, p := range d.peers {
		if p.session != nil {
			do(p.session.exchange)
			p.session.wake.Raise()
		}
	}
}

// receiveDirectory takes a message of the session's exchange.
func (s *session) receiveDirectory(message []byte) error {
	m := s.mesh
	m.mu.Lock()
	defer m.mu.Unlock()
	err := s.exchange.Receive(message, s.listed.Load())
	m.directoryChangedLocked(s.conn.Peer)
	if (s.link == nil || s.spent) && s.exchange.Finished() {
		s.reviewLocked()
	}
	s.wake.Raise()
	return err
}

// appendDirectoryLocked adds the exchange's frames, which only a member may see. It returns what a metered link must pay for, and how long the exchange must rest.
func (s *session) appendDirectoryLocked(frames []byte, linked, metered, affordable bool) (_ []byte, charged int, rest time.Duration) {
	s.sendingDirectory = false
	if rest = max(0, time.Until(s.directoryAfter)); rest > 0 || !s.listed.Load() || s.dismissed || !s.reconciles {
		return frames, 0, rest
	}
	allowance := membership.Unlimited
	if metered && affordable {
		allowance = membership.Rationed
	} else if metered {
		allowance = membership.Exhausted
	}
	messages, charged := s.exchange.Due(allowance, !linked)
	for _, message := range messages {
		frames = appendFrame(frames, directoryFrame, message)
		s.sendingDirectory = true
		s.wake.Raise()
	}
	return frames, charged, 0
}

// reconcilingLocked reports whether a connection that is no link must stay open for the directory's sake.
func (s *session) reconcilingLocked() bool {
	versions := s.mesh.versions
	members := s.listed.Load() && versions.ListsSelf(versions.Synced()) && s.theirs.Version == versions.Synced().Ref()
	return members && s.reconciles && !s.exchange.Finished()
}
