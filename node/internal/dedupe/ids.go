// Package dedupe owns what a vhost remembers in order to drop resends: the ids of accepted messages, and each producer's highest sequence.
//
// The broker records either in the same transaction as the message, and transiently if the message is. So after
// any crash a resend is dropped exactly if the first copy survived.
package dedupe

import (
	"time"

	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/store"
)

// An id is forgotten after a day, or sooner if there are too many.
const (
	IDWindow = 24 * time.Hour
	MaxIDs   = 500_000
)

// NewIDs uses the store's list of that name.
func NewIDs(listName string) *IDs { return &IDs{name: listName} }

// Len counts the ids that are remembered.
func (k *IDs) Len() int { return len(k.digests) }

// IDs remembers the messages that have been accepted. It is read from the store when first needed.
type IDs struct {
	name    string
	list    *store.List // of digests, oldest first
	digests map[records.Digest]struct{}
}

// Has reports whether an id is remembered.
func (k *IDs) Has(tx *store.Tx, id records.Digest) bool {
	if k.list == nil {
		k.list, k.digests = tx.List(k.name), map[records.Digest]struct{}{}
		for entry, ok := tx.Next(k.list, 0); ok; entry, ok = tx.Next(k.list, entry.Key) {
			k.digests[readDigest(tx, entry)] = struct{}{}
		}
	}
	k.forgetOld(tx)
	_, known := k.digests[id]
	return known
}

// Add remembers an id.
func (k *IDs) Add(tx *store.Tx, id records.Digest, transient bool) {
	if !k.Has(tx, id) {
		k.digests[id] = struct{}{}
		tx.Append(k.list, store.Entry{Key: k.list.Last() + 1, Born: tx.Now(), Transient: transient, Body: tx.Write(id[:])})
	}
}

func readDigest(tx *store.Tx, entry store.Entry) (id records.Digest) {
	stored, _ := tx.Read(entry.Body) // an error fails the store
	copy(id[:], stored)
	return id
}

func (k *IDs) forgetOld(tx *store.Tx) {
	var through uint64
	for {
		oldest, ok := tx.Next(k.list, through)
		if !ok || len(k.digests) <= MaxIDs && tx.Now()-oldest.Born < IDWindow {
			break
		}
		delete(k.digests, readDigest(tx, oldest))
		through = oldest.Key
	}
	if through > 0 {
		tx.Trim(k.list, through)
	}
}
