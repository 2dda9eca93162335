package mesh

import (
	"encoding/json"
	"slices"

	"github.com/ferrymq/ferry/federation/internal/membership"
	"github.com/ferrymq/ferry/federation/internal/rollout"
	"github.com/ferrymq/ferry/store"
)

const (
	notesKey    = "mesh/notes"
	notesFormat = 1
)

// notes are what a site has learned and could learn again.
type notes struct {
	Format int `json:"format"`
	rollout.Notes
	membership.Entries
}

// decodeNotes gives empty notes for what it cannot read.
func decodeNotes(stored []byte) (saved notes) {
	if json.Unmarshal(stored, &saved) != nil || saved.Format != notesFormat {
		return notes{}
	}
	return saved
}

func (m *Mesh) load() (err error) {
	var saved notes
	records := membership.NewRecords(m.self, m.config.Site, trust{m})
	m.config.Store.Update(func(tx *store.Tx) {
		stored, _ := tx.Get(notesKey)
		saved = decodeNotes(stored)
		records.Load(tx)
	})
	m.directory = membership.NewDirectory(records, saved.Entries)
	if m.versions, err = rollout.Load(m.config.Site, m.config.Store, saved.Notes, m.log); err != nil {
		return err
	}
	if own := m.config.Site.Admission(); own != nil {
		_ = m.directory.AddAdmission(own.Bytes()) // peers learn it from the certificate too
	}
	// Notes that do not say who has joined must not turn an outage into a site that was never installed.
	if saved.Format != 0 && saved.Installed == nil {
		for _, site := range m.versions.Current().Topology.Sites() {
			m.directory.MarkInstalled(site.Name)
		}
	}
	return nil
}

func (m *Mesh) flushNotes() {
	m.mu.Lock()
	unsaved := m.versions.Unsaved || m.directory.Unsaved || m.directory.NeedsSaving()
	m.mu.Unlock()
	if unsaved {
		m.config.Store.Update(func(tx *store.Tx) {
			m.mu.Lock()
			defer m.mu.Unlock()
			m.saveNotesLocked(tx)
		})
	}
}

func (m *Mesh) saveNotesLocked(tx *store.Tx) {
	encoded, _ := json.Marshal(notes{notesFormat, m.versions.Notes(), m.directory.Entries()}) // plain values cannot fail
	tx.Put(notesKey, encoded)
	m.directory.Save(tx)
	m.versions.Unsaved, m.directory.Unsaved = false, false
}

// Peek reads from a stopped site's store its signed topology, if it has stored one, and the addresses that it has learned.
func Peek(dir string) (signed []byte, addresses map[string][]string, err error) {
	values, err := store.Peek(dir, rollout.CurrentKey, notesKey)
	if err != nil {
		return nil, nil, err
	}
	addresses = decodeNotes(values[1]).Addresses
	for site, known := range addresses {
		if at := slices.Index(known, ""); at >= 0 {
			addresses[site] = known[:at] // the rest are older than its return to its declared address
		}
	}
	return values[0], addresses, nil
}
