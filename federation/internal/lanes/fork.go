package lanes

import (
	"crypto/rand"
	"encoding/binary"
	mathrand "math/rand/v2"
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/store"
)

// A node that is turned back with its memory, as by a snapshot of a virtual machine, keeps its epoch, and gives new
// messages the positions of old ones. Its history has forked, and positions alone would make the new messages repeats.
//
// So every piece has a random tag, much as a Raft entry has a term. A receiver goes past its last piece only if the
// sender's piece at that position has the same tag, and an acknowledgement carries the tag that it ends on. An origin
// that is shown another history sends all that it still holds again, under a new epoch.

// maxSkippedTags bounds how many tags a flow remembers of messages that it sent and then skipped.
const maxSkippedTags = 4096

// NewEpoch is random, so that a wiped, restored or cloned site never reuses a message's identity.
func NewEpoch() uint64 {
	var random [8]byte
	_, _ = rand.Read(random[:]) // it cannot fail
	// Two copies of one memory may draw the same random numbers, but not at the same instant.
	return binary.LittleEndian.Uint64(random[:]) ^ uint64(time.Now().UnixNano())<<1 | 1
}

// newSalt gives the random part of the marks of one transaction's pieces.
func newSalt() uint64 { return mathrand.Uint64() ^ uint64(time.Now().UnixNano()) }

// tagAt gives the tag of the flow's piece at a position, or 0 if that is not known.
func (f *flow) tagAt(tx *store.Tx, position uint64) uint64 {
	if position == f.floor.Position {
		return f.floor.Tag
	}
	if entry, ok := tx.Next(f.list, position-1); ok && entry.Key == position && entry.Body.Size() > 0 {
		return wire.Tag(entry.Mark)
	}
	return f.skippedTags[position]
}

// keepTag remembers a message that is being skipped, if the destination may yet acknowledge it.
func (f *flow) keepTag(entry store.Entry) {
	if entry.Key > f.offered || entry.Body.Size() == 0 || len(f.skippedTags) >= maxSkippedTags {
		return
	}
	if f.skippedTags == nil {
		f.skippedTags = map[uint64]uint64{}
	}
	f.skippedTags[entry.Key] = wire.Tag(entry.Mark)
}

// conflict reports whether two tags for one position are both known, and differ.
func conflict(a, b uint64) bool { return a != 0 && b != 0 && a != b }

// isForked reports whether an acknowledgement is of messages other than the ones that the flow holds.
func (e *Engine) isForked(tx *store.Tx, f *flow, acked wire.Progress) bool {
	if acked.Position <= f.floor.Position {
		return false
	}
	if tag := f.tagAt(tx, acked.Position); tag != 0 && acked.Tag != 0 {
		return tag != acked.Tag
	}
	// An epoch that this site did not see end may come from a copy of a running node's disk.
	// The original then sent these same messages, and went on.
	return f.isOwn() && (f.sealed || f.Epoch == e.config.Epoch) && acked.Position > f.offered
}

// Seal records that this epoch's flows end where they are. Call it once nothing more will be sent.
func (o *Origin) Seal(tx *store.Tx) {
	for _, f := range o.engine.flows {
		if f.isOwn() && f.Epoch == o.config.Epoch && f.floor.Position < f.written {
			f.sealed = true
			f.save(tx)
		}
	}
}

// fork gives what a flow still holds a new epoch. The list keeps its name and its keys, so the size of the backlog
// does not matter. Nobody knows at which message the two histories parted, so the older ones may arrive twice.
func (o *Origin) fork(tx *store.Tx, f *flow) {
	o.config.Logger.Warn("a destination has messages that this node did not send: it was copied or turned back while it ran",
		"lane", f.Lane, "to", f.to, "sent_again", f.messages())
	if f.Epoch == o.config.Epoch {
		o.Seal(tx)
		o.config.Epoch = NewEpoch()
	}
	for _, g := range f.inboundFlows {
		g.link.dismiss(g)
	}
	o.engine.detach(f)
	if f.floor.Position > f.base.Position {
		f.previous = wire.Ending{Epoch: f.Epoch, Position: f.floor.Position - f.base.Position}
	}
	o.engine.rename(f, NewEpoch())
	f.inboundFlows, f.base, f.offered, f.sealed = nil, f.floor, f.floor.Position, false
	f.box.forkedAt = max(tx.Now(), 1)
	f.save(tx)
	if at := slices.Index(f.box.flows, f) + 1; at < len(f.box.flows) {
		f.box.flows[at].previous = f.ending()
		f.box.flows[at].save(tx)
	}
	// A restart must not forget the new name once messages have gone out under it.
	f.forking = true
	tx.AfterSync(func(tx *store.Tx) {
		if f.forking = false; o.engine.flows[f.flowKey] == f {
			o.engine.attach(tx, f)
		}
	})
}

func (e *Engine) rename(f *flow, epoch uint64) {
	delete(e.flows, f.flowKey)
	f.Epoch = epoch
	e.flows[f.flowKey] = f
}

// ending is what the flow's successor follows.
func (f *flow) ending() wire.Ending {
	if f.written == f.base.Position {
		return f.previous // it forked while it held nothing, so its epoch is never heard of
	}
	return wire.Ending{Epoch: f.Epoch, Position: f.written - f.base.Position}
}

// outbound converts a range from the list's positions to those of the flow's epoch, which count from its base.
func (f *flow) outbound(c wire.Range) wire.Range {
	c.From, c.Through = c.From-f.base.Position, c.Through-f.base.Position
	if c.Floor, c.FloorSignature = f.provenFloor(); f.isDirect() {
		c.Floor.Tag = 0 // only a relay has a use for it
	}
	return c
}

// inbound is the reverse of outbound, for a receipt.
func (f *flow) inbound(r wire.Receipt) wire.Receipt {
	r.Held += f.base.Position
	r.Acked.Position += f.base.Position
	r.Acked.Missed += f.base.Missed
	r.Acked.Damaged += f.base.Damaged
	return r
}
