package broker

import (
	"github.com/ferrymq/ferry/node/internal/retained"
	"github.com/ferrymq/ferry/store"
)

// AnyRetained reports whether the site has any retained value or tombstone.
func (b *Broker) AnyRetained(tx *store.Tx) bool {
	for _, host := range b.vhosts {
		if host.hasRetained(tx) {
			return true
		}
	}
	return false
}

// RetainedRevision is that of a key's value or tombstone, or zero if it has neither.
func (b *Broker) RetainedRevision(tx *store.Tx, vhostName, exchange, key string) retained.Revision {
	if host := b.vhosts[vhostName]; host != nil {
		if _, found := host.openShelf(tx).search(exchange, key); found != nil {
			return found.revision
		}
	}
	return retained.Revision{}
}

// ReadRetained gives a key's value or tombstone, or nil. The routing is valid until the next one starts.
func (b *Broker) ReadRetained(tx *store.Tx, vhostName, exchange, key string) *Plan {
	host := b.vhosts[vhostName]
	if host == nil {
		return nil
	}
	_, found := host.openShelf(tx).search(exchange, key)
	if found == nil || found.awaitedBytes > 0 {
		return nil
	}
	message, entry, ok := host.shelf.read(tx, found)
	if !ok {
		return nil
	}
	r := b.newPlan(tx, host, message, entry.Born)
	r.Revision = found.revision
	return r
}
