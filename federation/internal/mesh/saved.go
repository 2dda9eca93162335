package mesh

import (
	"bytes"
	"encoding/json"
	"fmt"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/store"
)

// The first three hold signed versions, which carry their own format.
const (
	currentKey  = "mesh/current"
	previousKey = "mesh/previous"
	latestKey   = "mesh/latest" // only while the newest version does not list this site
	notesKey    = "mesh/notes"

	notesFormat = 1
)

// notes are what a site has learned and could learn again.
type notes struct {
	Format    int                  `json:"format"`
	Lost      []identity.Ref       `json:"lost,omitempty"`
	Revoked   identity.Revocations `json:"revoked,omitempty"`
	Addresses addressBook          `json:"addresses,omitempty"`
	Cards     map[string]string    `json:"cards,omitempty"`
}

// Current returns the version that a site runs: the stored one, or else its folder's.
func Current(site *identity.Site, s *store.Store) (*identity.Version, error) {
	return loadNewer(site, s, currentKey, site.Initial())
}

// loadNewer returns the version under key if it is newer than floor, and floor otherwise.
func loadNewer(site *identity.Site, s *store.Store, key string, floor *identity.Version) (*identity.Version, error) {
	signed := loadValue(s, key)
	if signed == nil {
		return floor, nil
	}
	v, err := site.Verify(signed)
	if err != nil {
		return nil, fmt.Errorf("read the topology in the data folder: %w", err)
	}
	if v.Ref().Compare(floor.Ref()) <= 0 {
		return floor, nil
	}
	return v, nil
}

func loadValue(s *store.Store, key string) (value []byte) {
	s.Update(func(tx *store.Tx) {
		if stored, found := tx.Get(key); found {
			value = bytes.Clone(stored)
		}
	})
	return value
}

func (m *Mesh) load() error {
	site, s := m.config.Site, m.config.Store
	current, err := Current(site, s)
	if err != nil {
		return err
	}
	if m.latest, err = loadNewer(site, s, latestKey, current); err != nil {
		return err
	}
	m.current.Store(current)
	m.synced = m.latest
	if signed := loadValue(s, previousKey); signed != nil {
		if m.previous, err = site.Verify(signed); err != nil {
			m.log.Warn("the previous topology cannot be rolled back to", "error", err)
		}
	}
	var saved notes
	if json.Unmarshal(loadValue(s, notesKey), &saved) == nil && saved.Format == notesFormat {
		m.lost, m.addresses, m.cards, m.strays = saved.Lost, saved.Addresses, saved.Cards, saved.Revoked
	}
	if m.addresses == nil {
		m.addresses = addressBook{}
	}
	return nil
}

// saveVersions needs m.mu.
func (m *Mesh) saveVersions(tx *store.Tx) {
	if m.latest != m.current.Load() {
		tx.Put(latestKey, m.latest.Bytes())
		return
	}
	tx.Delete(latestKey)
	tx.Put(currentKey, m.latest.Bytes())
	if m.previous != nil {
		tx.Put(previousKey, m.previous.Bytes())
	}
}

// saveNotes needs m.mu.
func (m *Mesh) saveNotes(tx *store.Tx) {
	encoded, _ := json.Marshal(notes{Format: notesFormat, Lost: m.lost, Revoked: m.strays, Addresses: m.addresses, Cards: m.cards}) // plain values cannot fail
	tx.Put(notesKey, encoded)
	m.unsaved = false
}
