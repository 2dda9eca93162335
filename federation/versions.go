package federation

import (
	"time"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/federation/internal/rollout"
	"github.com/ferrymq/ferry/store"
)

// LogEntry is one applied version's number, hash, time and message.
type LogEntry = identity.Entry

// Log lists the version in force and up to 31 that it descends from, newest first.
func (m *Member) Log() []LogEntry {
	current, _ := m.mesh.Versions()
	return current.Log()
}

// SignedVersion returns a version that this site has run and still keeps, or nil.
func (m *Member) SignedVersion(hash string) (signed []byte) {
	current, previous := m.mesh.Versions()
	for _, v := range []*identity.Version{current, previous} {
		if v != nil && v.Hash == hash {
			return v.Bytes()
		}
	}
	m.store.Update(func(tx *store.Tx) { signed = rollout.Archived(tx, hash) })
	return signed
}

// ReadLog checks that this network's operator signed a version, and returns its log. The topology in it need not be readable.
func (o *Operator) ReadLog(signed []byte) ([]LogEntry, error) { return o.keys.ReadLog(signed) }

// Annotate sets the time and the message of the versions that o signs from now on.
func (o *Operator) Annotate(at time.Time, message string) error { return o.keys.Annotate(at, message) }

// Seen gives the hashes of the versions that were applied from this folder. It is empty if the folder is too old to have a record.
func (o *Operator) Seen() ([]string, error) { return o.keys.Seen() }

// MarkSeen adds to those. Call it before Remember, even with no hash.
func (o *Operator) MarkSeen(hashes ...string) error { return o.keys.MarkSeen(hashes...) }
