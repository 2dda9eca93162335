package rollout

import (
	"crypto/ed25519"
	"slices"

	"github.com/ferrymq/ferry/federation/internal/identity"
)

// A stray is a revocation that the newest version lacks, because the version that made it lost to
// a conflicting one or cannot be read. Sites keep strays for good, and tell each other of them in announcements.

// maxAnnouncedStrays keeps an announcement within a frame.
const maxAnnouncedStrays = 2048

// Revoked reports whether any version has revoked a key.
func (vs *Versions) Revoked(key ed25519.PublicKey) bool {
	return vs.latest.Revokes(key) || vs.strays.Has(key)
}

// keepStrays is called as next takes the place of the latest version.
func (vs *Versions) keepStrays(next *identity.Version) {
	all := slices.Concat(vs.strays, vs.latest.Revocations())
	vs.strays = slices.DeleteFunc(all, func(r identity.Revocation) bool { return next.Revokes(r.Key) })
}

// StrayRevocations lists the strays to announce. It leaves out those of a replaced operator's key, which no site would take.
func (vs *Versions) StrayRevocations() identity.Revocations {
	if vs.endorsedBy != vs.latest || vs.endorsedOf != len(vs.strays) {
		vs.endorsedBy, vs.endorsedOf = vs.latest, len(vs.strays)
		vs.endorsed = slices.DeleteFunc(slices.Clone(vs.strays), func(r identity.Revocation) bool { return !vs.latest.Endorses(r) })
	}
	return vs.endorsed[:min(len(vs.endorsed), maxAnnouncedStrays)]
}

// LearnRevocations takes the strays that a peer announces, and reports whether any was new.
func (vs *Versions) LearnRevocations(theirs identity.Revocations) (changed bool) {
	forged := slices.IndexFunc(theirs, func(r identity.Revocation) bool { return !vs.Revoked(r.Key) && !vs.latest.Endorses(r) })
	if forged >= 0 {
		theirs = theirs[:forged]
	}
	return vs.addStrays(theirs)
}

// addStrays is LearnRevocations for revocations that have been checked.
func (vs *Versions) addStrays(checked identity.Revocations) (changed bool) {
	for _, r := range checked {
		if !vs.Revoked(r.Key) {
			vs.strays, vs.Unsaved, changed = append(vs.strays, r), true, true
		}
	}
	return changed
}
