package vhosts

import (
	"github.com/ferrymq/ferry/node/internal/retained"
	"github.com/ferrymq/ferry/store"
)

// Retention is the retained values of all vhosts, as the forwarder needs them to bring other sites up to date.
// It owns the copies that subscribers here are due when a value comes from elsewhere.
type Retention struct {
	vhosts    map[string]*Vhost // the set's
	refreshes refreshes
}

// Restore takes a retained value from another site, without its message. Only those who asked for retained values get a copy.
//
// A site that was wiped gets its own old values back, and they may not have reached every site.
// So Restore returns one that is news, to be sent again. If the site has published since,
// that value is the later one whatever its number, and is renumbered and returned instead.
func (r *Plan) Restore(tx *store.Tx) (resend *Plan) {
	set, s, offered := r.Host.set, r.Host.Retained(tx), r.Revision
	old := r.retainedSlot(tx)
	switch {
	case old != nil && (old.Revision.Compare(offered) > 0 || old.Has(offered)):
		return nil
	case old != nil && old.Own && offered.Site == set.site:
		value, ok := s.Renumber(tx, old, retained.Revision{Number: set.After(offered.Number), Site: set.site})
		if !ok {
			return nil
		}
		r = r.Host.planFor(tx, value)
		_ = r.Parse() // it was checked when it was routed
		return r
	}
	r.Exchanges = append(r.Exchanges, r.Message.Exchange)
	if r.retain(tx); len(r.Message.Body) > 0 || old != nil && !old.Cleared {
		set.Retention.refreshes.add(r.retainedKey())
	}
	if offered.Site != set.site {
		return nil
	}
	return r
}

// Each visits one step of an exchange's values and tombstones from a key onwards, and says where to go on.
// It reads only those whose revision pleases wanted. The plan is valid during the visit.
func (all *Retention) Each(tx *store.Tx, vhostName, exchange, from string, wanted func(retained.Revision) bool, visit func(*Plan)) (next string, more bool) {
	host := all.vhosts[vhostName]
	if host == nil || !retained.Any(tx, vhostName) {
		return "", false
	}
	return host.Retained(tx).Each(tx, exchange, from, wanted, func(value retained.Value) { visit(host.planFor(tx, value)) })
}

// Has reports whether an exchange has any value or tombstone.
func (all *Retention) Has(tx *store.Tx, vhostName, exchange string) bool {
	host := all.vhosts[vhostName]
	return host != nil && retained.Any(tx, vhostName) && host.Retained(tx).HasExchange(exchange)
}

// Any reports whether the site has any retained value or tombstone.
func (all *Retention) Any(tx *store.Tx) bool {
	for _, host := range all.vhosts {
		if retained.Any(tx, host.Name) {
			return true
		}
	}
	return false
}

// Revision is that of a key's value or tombstone, or zero if it has neither.
func (all *Retention) Revision(tx *store.Tx, vhostName, exchange, key string) retained.Revision {
	if host := all.vhosts[vhostName]; host != nil {
		if found := host.Retained(tx).Find(exchange, key); found != nil {
			return found.Revision
		}
	}
	return retained.Revision{}
}

// Read gives a key's value or tombstone, or nil. The plan is valid until the next one starts.
func (all *Retention) Read(tx *store.Tx, vhostName, exchange, key string) *Plan {
	if host := all.vhosts[vhostName]; host != nil {
		if found := host.Retained(tx).Find(exchange, key); found != nil && !found.Placeholder() {
			return host.planForSlot(tx, found)
		}
	}
	return nil
}

// MayHaveBeenCleared reports whether the message's key has no value or tombstone here, while its revision is old enough to have had one.
func (r *Plan) MayHaveBeenCleared(tx *store.Tx) bool {
	return r.retainedSlot(tx) == nil && r.Revision.Number <= retained.EvictedThrough(tx, r.Host.Name)
}

// Cleared gives the tombstone of a value that this site is known to have had, or nil if it was not cleared.
// If the tombstone has been evicted, it makes one that beats this value and no later one.
func (r *Plan) Cleared(tx *store.Tx) *Plan {
	if r.MayHaveBeenCleared(tx) {
		r.Message.Path, r.Message.Body, r.Revision = nil, nil, retained.Revision{Number: r.Revision.Number + 1, Site: r.Host.set.site}
		return r
	}
	held := r.retainedSlot(tx)
	if held == nil || !held.Cleared || held.Placeholder() || held.Revision.Compare(r.Revision) <= 0 {
		return nil
	}
	return r.Host.planForSlot(tx, held)
}

// Disown says that the values published to this process may be older than some that it has forgotten.
func (all *Retention) Disown(*store.Tx) {
	for _, host := range all.vhosts {
		if host.retainedStore != nil {
			host.retainedStore.Disown()
		}
	}
}

// awaiting reports whether the vhost has turned away retained values from other sites.
func (v *Vhost) awaiting(tx *store.Tx) bool {
	return retained.MayAwait(tx, v.Name) && v.Retained(tx).Awaits(tx)
}

// FetchAwaited calls fetch, once in each process, with the placeholder of each value that there is now room for.
// It does one step of that, and reports whether any value has yet to be asked for.
func (all *Retention) FetchAwaited(tx *store.Tx, fetch func(*Plan)) (more bool) {
	for _, host := range all.vhosts {
		if host.awaiting(tx) && host.Retained(tx).FetchAwaited(tx, func(value retained.Value) { fetch(host.planFor(tx, value)) }) {
			more = true
		}
	}
	return more
}

// Counts gives how many values the site keeps, and how many from other sites it has turned away from vhosts that still have no room.
func (all *Retention) Counts(tx *store.Tx) (values, unretained int64) {
	for name, host := range all.vhosts {
		if host.awaiting(tx) {
			unretained += host.Retained(tx).Shortfall()
		}
		count, _ := retained.Size(tx, name)
		values += count
	}
	return values, unretained
}
