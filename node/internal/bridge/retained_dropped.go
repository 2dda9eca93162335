package bridge

import (
	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/store"
)

// A retained value crosses a link once, as its message. Only if a backlog's rule drops that message
// does a copy follow. The debt is noted in the record of the drop, and the worker pays it when the disk has room.

// droppedList has an entry for each such debt: the site, and the value's vhost, exchange and key.
const droppedList = "bridge/dropped-values"

// noteDropped looks at a message that a backlog is about to drop.
func (b *Bridge) noteDropped(tx *store.Tx, lane, site string, start store.Body) {
	if lane == federation.SignalLane || lane == federation.RetainedLane || !b.broker.AnyRetained(tx) {
		return
	}
	stored, err := tx.Read(start)
	if err != nil {
		return // the store reports the damage
	}
	exchange, key, notes := message.DecodeAddress(stored)
	j, _ := decodeJourney(notes) // they may be cut short, but the vhost and the revision come early
	if j.revision.Number == 0 {
		return
	}
	// A later value from this site has a message of its own.
	if current := b.broker.RetainedRevision(tx, j.vhost, exchange, key); current.Site == b.site && current.Compare(j.revision) > 0 {
		return
	}
	b.oweValue(tx, site, j.vhost, exchange, key)
}

func (b *Bridge) oweValue(tx *store.Tx, site, vhost, exchange, key string) {
	debts := tx.List(droppedList)
	tx.Append(debts, store.Entry{Key: debts.Last() + 1, Born: tx.Now(), Body: tx.Write(message.AppendNames(nil, site, vhost, exchange, key))})
	b.rouse()
}

// resendDropped sends one step of the values whose messages were dropped.
func (b *Bridge) resendDropped(tx *store.Tx) {
	debts := tx.List(droppedList)
	for paid := 0; debts.Len() > 0; paid++ {
		if paid == stepMessages || b.movedBytes >= turnBytes {
			b.rouse()
			return
		}
		debt, _ := tx.Next(debts, 0)
		stored, _ := tx.Read(debt.Body) // a damaged one has no names
		names := message.Names(stored)
		if tx.Remove(debts, debt.Key); len(names) != 4 {
			continue
		}
		site, r := names[0], b.broker.ReadRetained(tx, names[1], names[2], names[3])
		if r != nil && r.Revision.Site != site && b.takesValue(b.site, site, r) {
			b.sendRetained(tx, []string{site}, r)
		}
	}
}
