package mesh

import (
	"encoding/json"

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
	m.config.Store.Update(func(tx *store.Tx) {
		stored, _ := tx.Get(notesKey)
		saved = decodeNotes(stored)
	})
	m.directory = membership.NewDirectory(m.self, saved.Entries)
	m.versions, err = rollout.Load(m.config.Site, m.config.Store, saved.Notes, m.log)
	return err
}

func (m *Mesh) flushNotes() {
	m.mu.Lock()
	unsaved := m.versions.Unsaved || m.directory.Unsaved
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
	m.versions.Unsaved, m.directory.Unsaved = false, false
}

// Peek reads from a stopped site's store its signed topology, if it has stored one, and the addresses that it has learned.
func Peek(dir string) (signed []byte, addresses map[string][]string, err error) {
	values, err := store.Peek(dir, rollout.CurrentKey, notesKey)
	if err != nil {
		return nil, nil, err
	}
	return values[0], decodeNotes(values[1]).Addresses, nil
}
