package mesh

import (
	"crypto/ed25519"
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/federation/internal/transport"
)

// A stray is a revocation that the newest version lacks, because the version that made it lost to
// a rival or cannot be read. Sites keep strays for good, and tell each other of them in announcements.

// maxAnnouncedStrays keeps an announcement within a frame.
const maxAnnouncedStrays = 2048

// revoked needs m.mu.
func (m *Mesh) revoked(key ed25519.PublicKey) bool { return m.latest.Revokes(key) || m.strays.Has(key) }

func revokedError(site string) *transport.ClosedError {
	return &transport.ClosedError{Code: transport.Refused, Reason: fmt.Sprintf("the key of site %s is revoked", site)}
}

// dismissIfRevoked needs m.mu.
func (m *Mesh) dismissIfRevoked(s *session) bool {
	revoked := m.revoked(s.conn.Key)
	if revoked && !s.dismissed {
		refusal := revokedError(s.conn.Peer)
		m.dismiss(s, refusal.Code, refusal.Reason)
	}
	return revoked
}

// dismissRevoked needs m.mu.
func (m *Mesh) dismissRevoked() {
	for _, p := range m.peers {
		if p.session != nil {
			m.dismissIfRevoked(p.session)
		}
	}
}

// keepStrays is called as next takes the place of the latest version. It needs m.mu.
func (m *Mesh) keepStrays(next *identity.Version) {
	all := slices.Concat(m.strays, m.latest.Revocations())
	m.strays = slices.DeleteFunc(all, func(r identity.Revocation) bool { return next.Revokes(r.Key) })
}

// announcedStrays leaves out those of a replaced operator's key, which no site would take. It needs m.mu.
func (m *Mesh) announcedStrays() identity.Revocations {
	if m.endorsedBy != m.latest || m.endorsedOf != len(m.strays) {
		m.endorsedBy, m.endorsedOf = m.latest, len(m.strays)
		m.endorsed = slices.DeleteFunc(slices.Clone(m.strays), func(r identity.Revocation) bool { return !m.latest.Endorses(r) })
	}
	return m.endorsed[:min(len(m.endorsed), maxAnnouncedStrays)]
}

// learnStrays reports whether any was news. It needs m.mu.
func (m *Mesh) learnStrays(theirs identity.Revocations) (news bool) {
	forged := slices.IndexFunc(theirs, func(r identity.Revocation) bool { return !m.revoked(r.Key) && !m.latest.Endorses(r) })
	if forged >= 0 {
		theirs = theirs[:forged]
	}
	return m.addStrays(theirs)
}

// addStrays is learnStrays for revocations that have been checked.
func (m *Mesh) addStrays(checked identity.Revocations) (news bool) {
	for _, r := range checked {
		if !m.revoked(r.Key) {
			m.strays, m.unsaved, news = append(m.strays, r), true, true
		}
	}
	return news
}

// keyProblems needs m.mu.
func (m *Mesh) keyProblems(site string) []Problem {
	keys := m.latest.KeysOf(site)
	listed := len(keys)
	switch usable := len(slices.DeleteFunc(keys, m.revoked)); {
	case listed > 0 && usable == 0:
		return []Problem{{Code: SiteRevoked, Site: site,
			Message: fmt.Sprintf("the key of site %s is revoked, and messages for it wait; give it a new key with `ferry rekey %s`, or remove it from the topology", site, site)}}
	case usable > 1:
		return []Problem{{Code: RekeyUnfinished, Site: site,
			Message: fmt.Sprintf("the old key of site %s still serves; once it runs on the new one, end that with `ferry rekey %s --finish`", site, site)}}
	}
	return nil
}
