package rollout

import (
	"bytes"
	"slices"

	"github.com/ferrymq/ferry/federation/internal/identity"
	"github.com/ferrymq/ferry/store"
)

// The archive has the versions before the previous one, by hash, for a rollback. They are whole,
// because only the operator can open their password hashes. The store keeps them in memory, so their size is bounded.
const (
	archivePrefix   = "mesh/archive/"
	maxArchiveBytes = 4 << 20
)

// archive adds a version that is no longer the previous one, and keeps the newest of those in current's log.
func archive(tx *store.Tx, leaving, current *identity.Version, maxBytes int) {
	if leaving != nil && len(leaving.Bytes()) <= maxBytes && !leaving.HasOpenHashes() {
		tx.Put(archivePrefix+leaving.Hash, leaving.Bytes())
	}
	var kept []string
	size := 0
	for _, entry := range current.Log() {
		signed, _ := tx.Get(archivePrefix + entry.Hash)
		if size += len(signed); size <= maxBytes {
			kept = append(kept, archivePrefix+entry.Hash)
		}
	}
	for _, key := range tx.Keys(archivePrefix) {
		if !slices.Contains(kept, key) {
			tx.Delete(key)
		}
	}
}

// Archived returns a signed version that is older than the previous one, or nil.
func Archived(tx *store.Tx, hash string) []byte {
	signed, _ := tx.Get(archivePrefix + hash)
	return bytes.Clone(signed)
}
