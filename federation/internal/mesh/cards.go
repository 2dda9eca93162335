package mesh

import (
	"cmp"
	"slices"
)

// MaxCardBytes bounds what a site tells all others of itself.
const MaxCardBytes = 1024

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
	m.noteCard(m.self, text)
}

// noteCard keeps this site's own emptied card, which must still be flooded to replace the old one. It needs m.mu.
func (m *Mesh) noteCard(site, text string) {
	if m.cards[site] == text || len(text) > MaxCardBytes {
		return
	}
	if m.cards == nil {
		m.cards = map[string]string{}
	}
	if m.cards[site] = text; text == "" && site != m.self || len(m.cards) > maxHeardSites {
		delete(m.cards, site)
	}
	m.unsaved = true
	m.changed.raise()
}

// Cards lists the last card of each declared site that has one: this site's, then the nearest live ones, then the rest.
func (m *Mesh) Cards() (cards []Card) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for site, text := range m.cards {
		card := Card{site, text, m.likeliestAddress(site), m.routes[site].Live, m.routes[site].Cost}
		if site == m.self {
			card.Address, card.Live, card.Cost = m.ownAddress(), true, -1
		}
		if _, declared := m.latest.Topology.Site(site); declared && text != "" {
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
