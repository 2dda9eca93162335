package rollout

import (
	"bytes"
	"fmt"
	"log/slog"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/store"
)

// These keys hold signed versions, which carry their own format.
const (
	CurrentKey  = "mesh/current"
	previousKey = "mesh/previous"
	latestKey   = "mesh/latest" // only while the newest version does not list this site
)

// Notes is what the caller stores beside the versions.
type Notes struct {
	Lost    []identity.Ref       `json:"lost,omitempty"`
	Revoked identity.Revocations `json:"revoked,omitempty"`
}

// Notes returns what to store.
func (vs *Versions) Notes() Notes { return Notes{vs.lost, vs.strays} }

// Load reads a site's versions from its store, and falls back on its folder's.
func Load(site *identity.Site, s *store.Store, notes Notes, log *slog.Logger) (*Versions, error) {
	current, err := Current(site, s)
	if err != nil {
		return nil, err
	}
	latest, err := loadNewer(site, s, latestKey, current)
	if err != nil {
		return nil, err
	}
	vs := &Versions{site: site, log: log, latest: latest, synced: latest, lost: notes.Lost, strays: notes.Revoked, admissions: identity.Admissions{}}
	vs.admissions.Add(site.Admission())
	vs.current.Store(current)
	if signed := loadValue(s, previousKey); signed != nil {
		if vs.previous, err = site.Verify(signed); err != nil {
			log.Warn("the previous topology cannot be rolled back to", "error", err)
		}
	}
	return vs, nil
}

// Current returns the version that a site runs: the stored one, or else its folder's.
func Current(site *identity.Site, s *store.Store) (*identity.Version, error) {
	return loadNewer(site, s, CurrentKey, site.Initial())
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

func (vs *Versions) save(tx *store.Tx) {
	if vs.latest != vs.Current() {
		tx.Put(latestKey, vs.latest.Bytes())
		return
	}
	tx.Delete(latestKey)
	tx.Put(CurrentKey, vs.latest.Bytes())
	if vs.previous != nil {
		tx.Put(previousKey, vs.previous.Bytes())
	}
}
