package retainsync

import (
	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/forward/header"
	"github.com/ferrymq/ferry/node/internal/forward/local"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/store"
)

// A retained value crosses a link once, as its message. Only if a backlog's rule drops that message
// does a copy follow. The debt is noted in the record of the drop, and the worker pays it when the disk has room.

// droppedList has an entry for each such debt: the site, and the value's vhost, exchange and key.
const droppedList = "bridge/dropped-values"

// NoteDropped looks at a message that a backlog is about to drop.
func (sy *Syncer) NoteDropped(tx *store.Tx, lane, site string, start store.Body) {
	if lane == federation.SignalLane || lane == federation.RetainedLane || !sy.here.Vhosts.Retention.Any(tx) {
		return
	}
	stored, err := tx.Read(start)
	if err != nil {
		return // the store reports the damage
	}
	exchange, key, notes := message.DecodeAddress(stored)
	hdr, _ := header.Decode(notes) // they may be cut short, but the vhost and the revision come early
	if hdr.Revision.Number == 0 {
		return
	}
	// A later value from this site has a message of its own.
	if current := sy.here.Vhosts.Retention.Revision(tx, hdr.Vhost, exchange, key); current.Site == sy.here.Name && current.Compare(hdr.Revision) > 0 {
		return
	}
	sy.oweValue(tx, site, hdr.Vhost, exchange, key)
}

func (sy *Syncer) oweValue(tx *store.Tx, site, vhost, exchange, key string) {
	debts := tx.List(droppedList)
	tx.Append(debts, store.Entry{Key: debts.Last() + 1, Born: tx.Now(), Body: tx.Write(message.AppendNames(nil, site, vhost, exchange, key))})
	sy.here.Wake()
}

// resendDropped sends one step of the values whose messages were dropped.
func (sy *Syncer) resendDropped(tx *store.Tx) {
	debts := tx.List(droppedList)
	for paid := 0; debts.Len() > 0; paid++ {
		if paid == local.StepMessages || sy.here.MovedBytes >= local.TurnBytes {
			sy.here.Wake()
			return
		}
		debt, _ := tx.Next(debts, 0)
		stored, _ := tx.Read(debt.Body) // a damaged one has no names
		names := message.Names(stored)
		if tx.Remove(debts, debt.Key); len(names) != 4 {
			continue
		}
		site, plan := names[0], sy.here.Vhosts.Retention.Read(tx, names[1], names[2], names[3])
		if plan != nil && plan.Revision.Site != site && sy.takesValue(sy.here.Name, site, plan) {
			sy.send(tx, []string{site}, plan)
		}
	}
}
