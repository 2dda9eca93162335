package mesh

import (
	"cmp"
	"slices"
)

// Card is one site's card, and how this site sees it.
type Card struct {
	Site, Text string
	Address    string // where the site is dialled, if anywhere
	Live       bool
	Cost       int
}

// SetCard changes this site's card. It rides the site's link-state record, so
// it crosses metered links too, and costs nothing until a link or the card changes.
func (m *Mesh) SetCard(text string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.directory.SetMetadata(m.self, text) {
		m.changed.Raise()
	}
}

// Cards lists the last card of each declared site that has one: this site's, then the nearest live ones, then the rest.
func (m *Mesh) Cards() (cards []Card) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for site, text := range m.directory.Entries().Metadata {
		card := Card{site, text, m.directory.Address(m.versions.Latest().Topology, site), m.routes[site].Live, m.routes[site].Cost}
		if site == m.self {
			card.Address, card.Live, card.Cost = m.ownAddress(), true, -1
		}
		if _, declared := m.versions.Latest().Topology.Site(site); declared && text != "" {
			cards = append(cards, card)
		}
	}
	slices.SortFunc(cards, func(a, b Card) int {
		if a.Live != b.Live {
			return map[bool]int{true: -1, false: 1}[a.Live]
		}
		return cmp.Or(cmp.Compare(a.Cost, b.Cost), cmp.Compare(a.Site, b.Site))
	})
	return cards
}
