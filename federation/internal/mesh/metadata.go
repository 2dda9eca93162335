package mesh

import (
	"cmp"
	"slices"
)

// NodeMetadata is what one site tells all others, with its address and route as seen from here.
type NodeMetadata struct {
	Site, Text string
	Address    string // where the site is dialled, if anywhere
	Reachable  bool   // by a path of working links from here
	cost       int
}

// SetMetadata changes this site's metadata, which is part of its record in the directory.
func (m *Mesh) SetMetadata(text string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.directory.SetMetadata(m.self, text)
	m.changed.Raise()
}

// AllMetadata lists the last metadata of each declared site that has one: this site's, then the nearest live ones, then the rest.
func (m *Mesh) AllMetadata() (all []NodeMetadata) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for site, text := range m.directory.Entries().Metadata {
		metadata := NodeMetadata{site, text, m.directory.Address(m.versions.Latest().Topology, site), m.routes[site].Live, m.routes[site].Cost}
		if site == m.self {
			metadata.Address, metadata.Reachable, metadata.cost = m.ownAddress(), true, -1
		}
		if _, declared := m.versions.Latest().Topology.Site(site); declared && text != "" {
			all = append(all, metadata)
		}
	}
	slices.SortFunc(all, func(a, b NodeMetadata) int {
		if a.Reachable != b.Reachable {
			return map[bool]int{true: -1, false: 1}[a.Reachable]
		}
		return cmp.Or(cmp.Compare(a.cost, b.cost), cmp.Compare(a.Site, b.Site))
	})
	return all
}
