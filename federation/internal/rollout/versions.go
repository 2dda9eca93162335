// Package rollout decides which signed topology version a site runs, and keeps it on disk. It owns the
// current, previous and newest versions, an archive of older ones, the conflicting versions that lost, and the revocations.
//
// The mesh feeds it what peers announce and offer, and spreads what it holds. Versions only move forward,
// peers hear of a version only once it is on disk, and a revocation is never forgotten.
package rollout

import (
	"crypto/ed25519"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/store"
)

const maxLostVersions = 8

// Versions are the topologies that one site holds. Only Current is safe for concurrent use.
type Versions struct {
	// Unsaved is set when Notes has changed. Whoever saves them clears it.
	Unsaved bool

	site    *identity.Site
	log     *slog.Logger
	current atomic.Pointer[identity.Version]

	previous, latest, synced *identity.Version
	lost                     []identity.Ref
	unreadable               *identity.UnreadableError

	admissions identity.Admissions

	strays identity.Revocations
	// endorsed are the strays that are announced, as of a version and a count of strays.
	endorsed   identity.Revocations
	endorsedBy *identity.Version
	endorsedOf int
}

// Current is the newest version that lists this site.
func (vs *Versions) Current() *identity.Version { return vs.current.Load() }

// Previous was current before. It may be nil.
func (vs *Versions) Previous() *identity.Version { return vs.previous }

// Latest is the newest version known. It is the current one, unless it does not list this site.
func (vs *Versions) Latest() *identity.Version { return vs.latest }

// Synced is the latest version that has reached the disk. Peers hear of no other, and links follow it.
func (vs *Versions) Synced() *identity.Version { return vs.synced }

// Lost lists the conflicting versions that Latest has beaten.
func (vs *Versions) Lost() []identity.Ref { return vs.lost }

// Unreadable is a version newer than Latest that this release had to refuse, or nil.
func (vs *Versions) Unreadable() *identity.UnreadableError { return vs.unreadable }

// ListsSelf reports whether a version lists this site under the key that it runs with. A leader that a version
// removes must still put it in force, so at a replicated site the key of any fellow replica will do.
func (vs *Versions) ListsSelf(v *identity.Version) bool {
	name, current, next := vs.site.Name, vs.KeyringOf(vs.Current()), vs.KeyringOf(v)
	return next.Admits(name, vs.site.Key()) || current.ReplicaOf(name, vs.site.Key()) != "" &&
		slices.ContainsFunc(current.KeysOf(name), func(key ed25519.PublicKey) bool { return current.ReplicaOf(name, key) != "" && next.Admits(name, key) })
}

// Admissions are those that count beside the versions. The caller adds to them.
func (vs *Versions) Admissions() identity.Admissions { return vs.admissions }

// KeyringOf says which keys speak for a site under v.
func (vs *Versions) KeyringOf(v *identity.Version) identity.Keyring {
	return identity.Keyring{Version: v, Admissions: vs.admissions, Strays: vs.strays}
}

// Keyring is that of the latest version.
func (vs *Versions) Keyring() identity.Keyring { return vs.KeyringOf(vs.latest) }

// Knows reports whether a signed version has been adopted or refused already.
func (vs *Versions) Knows(hash string) bool {
	return hash == vs.latest.Hash || vs.unreadable != nil && hash == vs.unreadable.Ref.Hash
}

// Adopt stores v if it is the newest yet, and reports whether it was. Call MarkSynced once tx is on disk.
func (vs *Versions) Adopt(tx *store.Tx, v *identity.Version) bool {
	old, oldEffect := vs.latest.Ref(), vs.latest.Effect()
	if v.Ref().Compare(old) <= 0 || !v.MayFollow(vs.latest) {
		return false
	}
	vs.keepStrays(v)
	vs.latest = v
	if !v.Supersedes(old) {
		vs.lost = nil // the operator has applied again, with the outcome in view
	} else if !v.Includes(oldEffect) {
		vs.lose(old)
	}
	if vs.unreadable != nil && vs.unreadable.Ref.Compare(v.Ref()) < 0 {
		vs.unreadable = nil
	}
	if vs.ListsSelf(v) {
		if before := vs.current.Swap(v); !before.Provisional() {
			archive(tx, vs.previous, v, maxArchiveBytes)
			vs.previous = before
		}
	}
	vs.save(tx)
	return true
}

// MarkSynced says that an adopted version is on disk.
func (vs *Versions) MarkSynced(v *identity.Version) { vs.synced = v }

// Refuse notes a version that this release cannot read, and keeps its revocations. It reports whether peers must be told.
func (vs *Versions) Refuse(unreadable *identity.UnreadableError) (changed bool) {
	changed = vs.addStrays(unreadable.Revoked)
	if unreadable.Ref.Compare(vs.latest.Ref()) <= 0 || vs.unreadable != nil && unreadable.Ref.Compare(vs.unreadable.Ref) <= 0 {
		return changed
	}
	vs.unreadable = unreadable
	vs.log.Error("topology refused", "error", unreadable)
	return true
}

// InStep reports whether neither this site nor a peer has a version that the other can take.
func (vs *Versions) InStep(theirs, theirUnreadable identity.Ref) bool {
	mine := vs.synced.Ref()
	return theirs == mine || mine.Number > 0 && theirUnreadable == mine || vs.unreadable != nil && vs.unreadable.Ref == theirs
}

// NoteConflicts records the versions that a peer's announcement shows to have lost, and reports whether any was new.
func (vs *Versions) NoteConflicts(theirs identity.Ref, effect identity.Effect, theirLost []identity.Ref) (changed bool) {
	conflicting := []identity.Ref{theirs}
	if theirs == vs.latest.Ref() {
		conflicting = theirLost
	} else if vs.latest.Includes(effect) {
		return false
	}
	for _, other := range conflicting {
		if vs.latest.Supersedes(other) && len(other.Hash) == len(vs.latest.Hash) && vs.lose(other) {
			changed = true
		}
	}
	return changed
}

// lose reports whether the loss is new.
func (vs *Versions) lose(other identity.Ref) bool {
	if len(vs.lost) >= maxLostVersions || slices.Contains(vs.lost, other) {
		return false
	}
	vs.lost, vs.Unsaved = append(vs.lost, other), true
	vs.log.Warn("a topology version lost to a conflicting one", "lost", other, "won", vs.latest.Ref())
	return true
}
