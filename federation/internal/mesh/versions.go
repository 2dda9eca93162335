package mesh

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/store"
)

const maxLostVersions = 8

// versions are the topologies that a site holds beside its current one.
type versions struct {
	// previous was current before. It may be nil.
	previous *identity.Version
	// latest is the newest known. It is the current one, unless it does not list this site.
	latest *identity.Version
	// synced is the latest that has reached the disk. Peers hear of no other, and links follow it.
	synced *identity.Version
	// lost are the rivals that latest has beaten.
	lost []identity.Ref
	// unreadable is a version newer than latest that this release had to refuse.
	unreadable *identity.UnreadableError

	strays identity.Revocations
	// endorsed are the strays that are announced, as of a version and a count of strays.
	endorsed   identity.Revocations
	endorsedBy *identity.Version
	endorsedOf int
}

// Versions returns the version that this site runs, and the one it ran before, or nil.
func (m *Mesh) Versions() (current, previous *identity.Version) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.current.Load(), m.previous
}

// Verify checks that this network's operator signed a version and that this release can read it.
func (m *Mesh) Verify(signed []byte) (*identity.Version, error) { return m.Latest().VerifyNext(signed) }

// Latest returns the newest version known here, which may not list this site.
func (m *Mesh) Latest() *identity.Version {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.latest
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
		if latest := held.Ref(); !v.MayFollow(held) || v.Ref().Era == latest.Era && v.Number <= latest.Number && v.Ref() != latest {
			err = fmt.Errorf("topology version %s is not newer than this site's version %s; run `ferry apply` again, at a site that is in the network", v.Ref(), latest)
			return
		}
		m.adopt(tx, v)
		tx.AfterSync(func(*store.Tx) { close(stored) })
	})
	if err != nil {
		return nil, err
	}
	select {
	case <-stored:
		return v, nil
	case <-m.config.Store.Failed():
		return nil, fmt.Errorf("store the topology: %w", m.config.Store.Health().Err)
	case <-m.ctx.Done():
		return nil, errors.New("the site is shutting down; apply the topology at another")
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (m *Mesh) receiveVersion(signed []byte) error {
	hash := identity.HashOf(signed)
	m.mu.Lock()
	known := hash == m.latest.Hash || m.unreadable != nil && hash == m.unreadable.Ref.Hash
	m.mu.Unlock()
	if known {
		return nil
	}
	v, err := m.Verify(signed)
	if unreadable, ok := errors.AsType[*identity.UnreadableError](err); ok {
		m.refuse(unreadable)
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

// refuse tells every peer not to offer a version again. Links stay as they are, but for those of the keys that it revokes.
func (m *Mesh) refuse(unreadable *identity.UnreadableError) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.addStrays(unreadable.Revoked) {
		m.reviewAll()
	}
	if unreadable.Ref.Compare(m.latest.Ref()) <= 0 {
		return
	}
	if m.unreadable != nil && unreadable.Ref.Compare(m.unreadable.Ref) <= 0 {
		return
	}
	m.unreadable = unreadable
	m.log.Error("topology refused", "error", unreadable)
	m.reviewAll()
}

// adopt stores v if it is the newest yet. The store's lock serialises calls.
func (m *Mesh) adopt(tx *store.Tx, v *identity.Version) {
	m.mu.Lock()
	old, oldEffect := m.latest.Ref(), m.latest.Effect()
	if v.Ref().Compare(old) <= 0 || !v.MayFollow(m.latest) {
		m.mu.Unlock()
		return
	}
	m.keepStrays(v)
	m.latest = v
	m.dismissRevoked() // the disk may take long
	if !v.Supersedes(old) {
		m.lost = nil // the operator has applied again, with the outcome in view
	} else if !v.Includes(oldEffect) {
		m.lose(old)
	}
	if m.unreadable != nil && m.unreadable.Ref.Compare(v.Ref()) < 0 {
		m.unreadable = nil
	}
	listed := m.listsSelf(v)
	if listed {
		if before := m.current.Swap(v); !before.Provisional() {
			m.previous = before
		}
	}
	m.saveVersions(tx)
	m.saveNotes(tx)
	m.mu.Unlock()

	if listed && m.config.OnTopology != nil {
		m.config.OnTopology(tx, v)
	}
	tx.AfterSync(func(*store.Tx) {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.synced, m.reroute = v, true
		m.log.Info("topology stored", "version", v.Ref(), "lists_this_site", listed)
		m.reviewAll()
	})
}

// reviewAll needs m.mu.
func (m *Mesh) reviewAll() {
	for _, p := range m.peers {
		if p.session != nil {
			m.review(p.session)
		}
	}
	m.spreadNews()
}

func (m *Mesh) listsSelf(v *identity.Version) bool { return v.Admits(m.self, m.config.Site.Key()) }

// noteRivals records the versions that a peer shows to have lost. It needs m.mu.
func (m *Mesh) noteRivals(theirs announcement) {
	rivals := []identity.Ref{theirs.Version}
	if theirs.Version == m.latest.Ref() {
		rivals = theirs.Lost
	} else if m.latest.Includes(theirs.Effect) {
		return
	}
	for _, rival := range rivals {
		if m.latest.Supersedes(rival) && len(rival.Hash) == len(m.latest.Hash) && m.lose(rival) {
			m.spreadNews()
		}
	}
}

// lose reports whether the loss is news. It needs m.mu.
func (m *Mesh) lose(rival identity.Ref) bool {
	if len(m.lost) >= maxLostVersions || slices.Contains(m.lost, rival) {
		return false
	}
	m.lost, m.unsaved = append(m.lost, rival), true
	m.log.Warn("a topology version lost to a rival", "lost", rival, "won", m.latest.Ref())
	return true
}
