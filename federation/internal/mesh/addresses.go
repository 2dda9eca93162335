package mesh

import (
	"slices"

	"github.com/ferrymq/ferry/federation/internal/membership"
)

// learnLocked reports whether the site's likeliest address changed.
func (m *Mesh) learnLocked(site, address string, firstHand bool) bool {
	t := m.versions.Latest().Topology
	before := m.directory.Address(t, site)
	if !m.directory.Learn(t, site, address, firstHand) {
		return false
	}
	m.changed.Raise()
	if m.directory.Address(t, site) == before {
		return false
	}
	m.log.Info("a site has a new address", "peer", site, "address", address)
	m.reannounceLocked()
	return true
}

// addressesOfLocked lists every place where a site might answer. The previous version counts, in case the current one got the address wrong.
func (m *Mesh) addressesOfLocked(site string) []string {
	return m.directory.Addresses(site, m.versions.Latest(), m.versions.Current(), m.versions.Previous())
}

// learnAddressesLocked takes in a peer's announcement.
func (s *session) learnAddressesLocked(linked bool) {
	m := s.mesh
	site, address := s.conn.Peer, s.theirs.Address
	// What the peer said before a newer version is no news against that version, which may have moved it.
	stale := address == s.heardAddress && s.theirs.Version.Compare(m.versions.Latest().Ref()) < 0
	if s.heardAddress = address; !stale && m.learnLocked(site, address, true) && !linked {
		m.running.Go(func() { m.gossip.Vouch(site, address) })
	}
	for site, address := range s.theirs.Moved {
		m.learnLocked(site, address, false)
	}
}

// learnMovesLocked takes a change in what a peer says of others as fresh word, so that it
// floods. An address already in the book is left in its place, which ends the flood.
func (m *Mesh) learnMovesLocked(before, after map[string]string) {
	for site, address := range after {
		if address != before[site] && !slices.Contains(m.directory.Addresses(site), address) && m.peers[site].link() == nil {
			m.learnLocked(site, address, true)
		}
	}
}

func (m *Mesh) onMember(member membership.Member) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.directory.NoteVersion(member.Name, member.Version)
	if m.peers[member.Name].link() == nil { // a link has fresher word
		m.learnLocked(member.Name, member.Address, true)
	}
}

func (m *Mesh) onMoved(site, address string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.learnLocked(site, address, false)
}

func (m *Mesh) ownAddress() string {
	if m.config.Advertise != "" {
		return m.config.Advertise
	}
	site, _ := m.versions.Current().Topology.Site(m.self)
	return site.Address
}

func (m *Mesh) memberLocked() membership.Member {
	return membership.Member{Name: m.self, Address: m.ownAddress(), Version: m.versions.Synced().Ref()}
}
