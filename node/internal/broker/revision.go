package broker

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/retained"
	"github.com/ferrymq/ferry/store"
)

// After gives a number above an earlier one, whatever the clock says. The clock
// only helps to order what two sites did without knowing of each other.
func (b *Broker) After(earlier uint64) uint64 { return max(earlier+1, b.wallMillis()) }

func (b *Broker) wallMillis() uint64 { return uint64(max(b.store.WallClock().UnixMilli(), 0)) }

// SetSite names the site, for the revisions that start here. It comes before any client.
func (b *Broker) SetSite(_ *store.Tx, site string) { b.site = site }

// revise gives a client's retained message a revision later than any of its key that this site has seen.
func (r *Plan) revise(tx *store.Tx) error {
	if r.Message.Exchange == "" {
		return errs.Newf(errs.PreconditionFailed, "the default exchange retains no values; publish to another")
	}
	s := r.vhost.openShelf(tx)
	s.tidy(tx)
	var earlier uint64
	if _, old := s.search(r.Message.Exchange, r.Message.Key); old != nil {
		earlier = old.revision.Number
	} else {
		earlier = s.forgotten(tx)
	}
	// One number is left free, for a will that comes between the two.
	r.Revision = retained.Revision{Number: r.vhost.broker.After(earlier + 1), Site: r.vhost.broker.site}
	return nil
}

// retain keeps a placed message as its key's value, unless a later one is there. It comes before the message is stored.
func (r *Plan) retain(tx *store.Tx) {
	b, exchange := r.vhost.broker, r.vhost.exchanges[r.Message.Exchange]
	if exchange == nil || !slices.Contains(r.Exchanges, r.Message.Exchange) {
		return
	}
	s, transient := r.vhost.openShelf(tx), !exchange.spec.Durable
	s.tidy(tx)
	b.refreshes.cancel(r.retainedKey())
	switch _, old := s.search(r.Message.Exchange, r.Message.Key); {
	case old != nil && old.revision.Compare(r.Revision) > 0:
		r.Message.Retain = false // it is still delivered, but nobody may take it for the value
		b.refreshes.add(r.retainedKey())
	case old != nil && old.has(r.Revision):
	case r.Source == FromSite && !s.fits(&r.Message):
		r.leavePlaceholder(tx, transient)
	default:
		s.put(tx, r, r.Stored(tx), transient)
	}
	r.lasting = r.lasting || !transient
	r.mustSync = r.mustSync || !transient && r.Message.Persistent && cmp.Or(r.Durability, b.durability) == message.Sync
}

// Restore takes a retained value from another site, without its message. Only those who asked for retained values get a copy.
//
// A site that was wiped gets its own old values back, and they may not have reached every site.
// So Restore returns one that is news, to be sent again. If the site has published since,
// that value is the later one whatever its number, and is renumbered and returned instead.
func (r *Plan) Restore(tx *store.Tx) (resend *Plan) {
	b, s, offered := r.vhost.broker, r.vhost.openShelf(tx), r.Revision
	_, old := s.search(r.Message.Exchange, r.Message.Key)
	switch {
	case old != nil && (old.revision.Compare(offered) > 0 || old.has(offered)):
		return nil
	case old != nil && old.own && offered.Site == b.site:
		message, entry, ok := s.read(tx, old)
		if !ok {
			return nil
		}
		r = b.newPlan(tx, r.vhost, message, entry.Born)
		_ = r.Parse() // they were checked when it was routed
		r.Revision = retained.Revision{Number: b.After(offered.Number), Site: b.site}
		s.put(tx, r, entry.Body, entry.Transient)
		return r
	}
	r.Exchanges = append(r.Exchanges, r.Message.Exchange)
	if r.retain(tx); len(r.Message.Body) > 0 || old != nil && !old.cleared {
		b.refreshes.add(r.retainedKey())
	}
	if offered.Site != b.site {
		return nil
	}
	return r
}

// EachRetained visits one step of an exchange's values and tombstones from a key onwards, and says where to go on.
// It reads only those whose revision pleases wanted. The routing is valid during the visit.
func (b *Broker) EachRetained(tx *store.Tx, vhostName, exchange, from string, wanted func(retained.Revision) bool, visit func(*Plan)) (next string, more bool) {
	host := b.vhosts[vhostName]
	if host == nil || !host.hasRetained(tx) {
		return "", false
	}
	s := host.openShelf(tx)
	at, _ := s.search(exchange, from)
	var budget effort
	for looked, each := range s.slots[at:] {
		if each.exchange != exchange {
			break
		}
		if !budget.within(dropsPerStep) || looked == 4*scansPerStep {
			return each.key, true
		}
		if each.awaitedBytes > 0 || !wanted(each.revision) {
			continue
		}
		if message, entry, ok := s.read(tx, each); ok {
			budget.spend(entry, dropsPerStep)
			r := b.newPlan(tx, host, message, entry.Born)
			r.Revision = each.revision
			visit(r)
		}
	}
	return "", false
}

// Retains reports whether an exchange has any value or tombstone.
func (b *Broker) Retains(tx *store.Tx, vhostName, exchange string) bool {
	host := b.vhosts[vhostName]
	if host == nil || !host.hasRetained(tx) {
		return false
	}
	s := host.openShelf(tx)
	at, _ := s.search(exchange, "")
	return at < len(s.slots) && s.slots[at].exchange == exchange
}

// RetainedCounts gives how many values the site keeps, and how many from other sites it has turned away from vhosts that still have no room.
func (b *Broker) RetainedCounts(tx *store.Tx) (values, unretained int64) {
	for name, host := range b.vhosts {
		if s := host.awaiting(tx); s != nil {
			unretained += s.shortfall()
		}
		values += int64(tx.List(retainedPrefix + name).Len())
	}
	return values, unretained
}
