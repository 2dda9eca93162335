package mesh

import (
	"context"
	"errors"
	"fmt"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/federation/internal/transport"
	"github.com/ferrymq/ferry/store"
)

// Versions returns the version that this site runs, and the one it ran before, or nil.
func (m *Mesh) Versions() (current, previous *identity.Version) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.versions.Current(), m.versions.Previous()
}

// Verify checks that this network's operator signed a version and that this release can read it.
func (m *Mesh) Verify(signed []byte) (*identity.Version, error) { return m.Latest().VerifyNext(signed) }

// Latest returns the newest version known here, which may not list this site.
func (m *Mesh) Latest() *identity.Version {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.versions.Latest()
}

// Apply adopts a version and returns once it is on disk here, from where it
// spreads. Applying the newest version again is no error.
func (m *Mesh) Apply(ctx context.Context, signed []byte) (*identity.Version, error) {
	v, err := m.Verify(signed)
	if err != nil {
		return nil, err
	}
	stored := make(chan struct{})
	m.config.Store.Update(func(tx *store.Tx) {
		held := m.Latest()
		if latest := held.Ref(); !v.MayFollow(held) || v.Ref().KeyGeneration == latest.KeyGeneration && v.Number <= latest.Number && v.Ref() != latest {
			err = fmt.Errorf("topology version %s is not newer than this site's version %s; run `ferry apply` again, at a site that is in the network", v.Ref(), latest)
			return
		}
		m.adopt(tx, v)
		tx.AfterSync(func(*store.Tx) { close(stored) })
	})
	if err != nil {
		return nil, err
	}
	if err := m.awaitStored(ctx, "the topology", stored); err != nil {
		return nil, err
	}
	return v, nil
}

func (m *Mesh) awaitStored(ctx context.Context, what string, stored <-chan struct{}) error {
	select {
	case <-stored:
		return nil
	case <-m.config.Store.Failed():
		return fmt.Errorf("store %s: %w", what, m.config.Store.Health().Err)
	case <-m.ctx.Done():
		return errors.New("the site is shutting down; try another")
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (m *Mesh) receiveVersion(signed []byte) error {
	hash := identity.HashOf(signed)
	m.mu.Lock()
	known := m.versions.Knows(hash)
	m.mu.Unlock()
	if known {
		return nil
	}
	v, err := m.Verify(signed)
	if unreadable, ok := errors.AsType[*identity.UnreadableError](err); ok {
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.versions.Refuse(unreadable) {
			m.reviewAllLocked() // so that no peer offers it again
		}
		return nil
	}
	if errors.Is(err, identity.ErrReplaced) {
		return nil // it crossed the newer one on the wire
	}
	if err != nil {
		return fmt.Errorf("check a topology version: %w", err)
	}
	m.config.Store.Update(func(tx *store.Tx) { m.adopt(tx, v) })
	return nil
}

// adopt stores v if it is the newest yet. The store's lock serialises calls.
func (m *Mesh) adopt(tx *store.Tx, v *identity.Version) {
	m.mu.Lock()
	adopted, listed := m.versions.Adopt(tx, v), m.versions.ListsSelf(v)
	if adopted {
		for _, p := range m.peers {
			if p.session != nil {
				p.session.dismissIfRevokedLocked() // now, since the disk may take long
			}
		}
		m.saveNotesLocked(tx)
	}
	m.mu.Unlock()
	if !adopted {
		return
	}
	if listed && m.config.OnTopology != nil {
		m.config.OnTopology(tx, v)
	}
	m.tellIfRetired(tx)
	tx.AfterSync(func(*store.Tx) {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.versions.MarkSynced(v)
		m.reroute = true
		m.log.Info("topology stored", "version", v.Ref(), "lists_this_site", listed)
		m.reviewAllLocked()
	})
}

// tellIfRetired does not count a site that has yet to be listed, or one that only lacks a key. Their messages will leave.
func (m *Mesh) tellIfRetired(tx *store.Tx) {
	if m.config.OnRetired != nil {
		current, _ := m.Versions()
		_, declared := m.Latest().Topology.Site(m.self)
		m.config.OnRetired(tx, !declared && !current.Provisional())
	}
}

func (m *Mesh) reviewAllLocked() {
	for _, p := range m.peers {
		if p.session != nil {
			p.session.reviewLocked()
		}
	}
	m.reannounceLocked()
}

func revokedError(site string) *transport.ClosedError {
	return &transport.ClosedError{Code: transport.Refused, Reason: fmt.Sprintf("the key of site %s is revoked", site)}
}

func (s *session) dismissIfRevokedLocked() bool {
	revoked := s.mesh.versions.Revoked(s.conn.Key)
	if revoked && !s.dismissed {
		refusal := revokedError(s.conn.Peer)
		s.dismissLocked(refusal.Code, refusal.Reason)
	}
	return revoked
}
