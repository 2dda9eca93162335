package mesh

// watchAddressLocked runs a change to the directory, and wakes the diallers if it has moved a site.
func (m *Mesh) watchAddressLocked(site string, change func()) {
	t := m.versions.Latest().Topology
	before := m.directory.Address(t, site)
	change()
	if after := m.directory.Address(t, site); after != before {
		m.log.Info("a site has a new address", "peer", site, "address", after)
		m.reannounceLocked()
	}
}

// addressesOfLocked lists every place where a site might answer. The previous version counts, in case the current one got the address wrong.
func (m *Mesh) addressesOfLocked(site string) []string {
	return m.directory.Addresses(site, m.versions.Latest(), m.versions.Current(), m.versions.Previous())
}

// learnAddressLocked takes the peer's own address from its announcement. That goes no further than this site.
func (s *session) learnAddressLocked() {
	m := s.mesh
	if address := s.theirs.Address; address != s.heardAddress {
		s.heardAddress = address
		m.watchAddressLocked(s.conn.Peer, func() { m.directory.Learn(m.versions.Latest().Topology, s.conn.Peer, address) })
	}
}

func (m *Mesh) ownAddress() string {
	if m.config.Advertise != "" {
		return m.config.Advertise
	}
	site, _ := m.versions.Current().Topology.Site(m.self)
	return site.Address
}
