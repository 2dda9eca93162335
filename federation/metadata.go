package federation

import "github.com/ferrymq/ferry/federation/internal/membership"

// MaxCardBytes is the longest text that SetCard takes.
const MaxCardBytes = membership.MaxMetadataBytes

// Card is a short text that one site tells all others. Each keeps the last that it heard, across restarts.
type Card struct {
	Site, Text string
	Address    string // where the site is dialled, if anywhere
	Reachable  bool   // by a path of working links from here
}

// SetCard replaces this site's card. The empty text withdraws it.
func (m *Member) SetCard(text string) { m.mesh.SetCard(text) }

// Cards lists this site's card, then those of the nearest reachable sites, then the rest.
func (m *Member) Cards() (cards []Card) {
	for _, card := range m.mesh.Cards() {
		cards = append(cards, Card{card.Site, card.Text, card.Address, card.Live})
	}
	return cards
}
