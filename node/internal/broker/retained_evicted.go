package broker

import (
	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/node/internal/retained"
	"github.com/ferrymq/ferry/store"
)

// evictedPrefix files, by vhost, the highest revision number of a tombstone that went for lack of room.
const evictedPrefix = "broker/evicted/"

// EvictedThrough is the highest revision number of a tombstone that a vhost has had no room for, or 0.
func (b *Broker) EvictedThrough(tx *store.Tx, vhostName string) uint64 {
	return records.Counter(tx, evictedPrefix+vhostName)
}

// MayHaveBeenCleared reports whether the message's key has no value or tombstone here, while its revision is old enough to have had one.
func (r *Plan) MayHaveBeenCleared(tx *store.Tx) bool {
	s := r.vhost.openShelf(tx)
	_, held := s.search(r.Message.Exchange, r.Message.Key)
	return held == nil && r.Revision.Number <= records.Counter(tx, s.evictedKey)
}

// Cleared gives the tombstone of a value that this site is known to have had, or nil if it was not cleared.
// If the tombstone has been evicted, it makes one that beats this value and no later one.
func (r *Plan) Cleared(tx *store.Tx) *Plan {
	b, s := r.vhost.broker, r.vhost.openShelf(tx)
	if r.MayHaveBeenCleared(tx) {
		r.Message.Path, r.Message.Body, r.Revision = nil, nil, retained.Revision{Number: r.Revision.Number + 1, Site: b.site}
		return r
	}
	_, held := s.search(r.Message.Exchange, r.Message.Key)
	if held == nil || !held.cleared || held.awaitedBytes > 0 || held.revision.Compare(r.Revision) <= 0 {
		return nil
	}
	message, entry, ok := s.read(tx, held)
	if !ok {
		return nil
	}
	r = b.newPlan(tx, r.vhost, message, entry.Born)
	r.Revision = held.revision
	return r
}

// DisownRetained says that the values published to this process may be older than some that it has forgotten.
func (b *Broker) DisownRetained(*store.Tx) {
	for _, host := range b.vhosts {
		if host.shelf != nil {
			for _, each := range host.shelf.slots {
				each.own = false
			}
		}
	}
}
