package mesh

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"

	"github.com/ferrymq/ferry/store"
)

// trust tells the directory whose records to believe. Its methods run under the mesh's mutex.
type trust struct{ *Mesh }

func (t trust) Declared(site string) bool {
	_, declared := t.versions.Latest().Topology.Site(site)
	return declared
}

func (t trust) Admits(site string, key ed25519.PublicKey) bool {
	return t.versions.Latest().Admits(site, key) && !t.versions.Revoked(key)
}

func (t trust) CheckAdmission([]byte) (site string, err error) {
	return "", errors.New("this release admits only the keys that a topology version lists")
}

// admissionsChangedLocked runs once the stored admissions are loaded, and whenever there are new ones.
func (m *Mesh) admissionsChangedLocked() { m.reviewAllLocked() }

// AddAdmission checks an admission, and returns once it is on disk here, from where it spreads.
func (m *Mesh) AddAdmission(ctx context.Context, signed []byte) (err error) {
	stored := make(chan struct{})
	m.config.Store.Update(func(tx *store.Tx) {
		m.mu.Lock()
		defer m.mu.Unlock()
		if err = m.directory.AddAdmission(signed); err == nil {
			m.directoryChangedLocked("")
			m.saveNotesLocked(tx)
			tx.AfterSync(func(*store.Tx) { close(stored) })
		}
	})
	if err != nil {
		return err
	}
	select {
	case <-stored:
		return nil
	case <-m.config.Store.Failed():
		return fmt.Errorf("store the admission: %w", m.config.Store.Health().Err)
	case <-m.ctx.Done():
		return errors.New("the site is shutting down")
	case <-ctx.Done():
		return ctx.Err()
	}
}
