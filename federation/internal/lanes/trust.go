package lanes

import (
	"bytes"
	"maps"
	"slices"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/federation/internal/signing"
	"github.com/ferrymq/ferry/store"
)

// Nothing that a relay says changes what a site stores or lets go. A range counts only if its origin signed it, and a floor
// only if its destination or its origin did, unless that site is itself the neighbour. A relay's own words, which are what
// it holds, its credit and its verdict, decide only what is sent to that relay next.

// Doubt says that a neighbour has brought something in another site's name, without a signature that holds here.
// If Peer is this site, it holds unverified copies, and is waiting for their origin.
type Doubt struct{ Site, Peer string }

// Doubts lists the doubts that stand, in no order.
func (e *Engine) Doubts() (all []Doubt) {
	for _, l := range e.links {
		for site := range l.doubted {
			all = append(all, Doubt{site, l.peer})
		}
	}
	for _, f := range e.Unverified.copies {
		if d := (Doubt{f.Origin, e.config.Site}); !f.originAsked && !e.Route(f.Origin).Live && !slices.Contains(all, d) {
			all = append(all, d)
		}
	}
	return all
}

func (e *Engine) doubt(l *link, site string) {
	if l != nil && e.isMember(site) && !l.doubted[site] {
		l.doubted[site] = true
		e.config.Logger.Warn("messages or receipts have come without a valid signature", "in_the_name_of", site, "from", l.peer)
	}
}

// KeysChanged follows a change in which keys speak for each site.
func (e *Engine) KeysChanged(tx *store.Tx) {
	for _, f := range slices.Collect(maps.Values(e.flows)) {
		if !f.isOwn() && e.flows[f.flowKey] == f {
			e.relay.review(tx, f)
		}
		if f.link != nil && f.askAgain {
			e.startAttempt(f, mustProbe, f.floor.Position)
			f.schedule()
		}
		f.askAgain = false
	}
	for _, l := range e.links {
		clear(l.doubted)
	}
	e.Retry(tx)
}

// review gives up what a relayed flow holds on the word of a key that no longer counts.
func (r *relay) review(tx *store.Tx, f *flow) {
	if first, found := tx.Next(f.segments, 0); found && !r.config.Signer.Accepts(f.Origin, first.Mark) {
		r.distrust(tx, f)
	} else if f.floorSignature != nil && !r.vouches(f, f.floorSignature) {
		f.floorSignature, f.askAgain = nil, true // the destination will sign it afresh
		f.save(tx)
	}
}

func (r *relay) vouches(f *flow, floorSignature []byte) bool {
	key := signing.KeyID(floorSignature)
	return r.config.Signer.Accepts(f.to, key) || r.config.Signer.Accepts(f.Origin, key)
}

// raiseFloor keeps the floor's signature, without which no other site would take it from this one.
func (r *relay) raiseFloor(tx *store.Tx, f *flow, floor wire.Progress, signature []byte) {
	switch {
	case floor.Position == 0 || floor.Position < f.floor.Position:
	case f.ownPast:
		f.follows = true
		r.engine.acknowledge(tx, f, floor)
	case !r.vouches(f, signature):
		f.askAgain = true
	case floor.Position > f.floor.Position:
		f.floorSignature, f.follows = bytes.Clone(signature), true
		r.engine.acknowledge(tx, f, floor)
	case f.floorSignature == nil:
		f.floorSignature, f.floor = bytes.Clone(signature), floor
		f.save(tx)
		for _, g := range f.inboundFlows {
			g.toldFloor = 0
			g.changed()
		}
	}
}

func (f *flow) signsFloor() bool { return f.isOwn() || f.ownPast }

// lacksProof reports whether a relay's floor rests on a key that no longer counts.
func (f *flow) lacksProof() bool {
	return !f.signsFloor() && f.floor.Position > 0 && f.floorSignature == nil
}

// provenFloor is the floor as another site may be told it, in the positions of the flow's epoch.
func (f *flow) provenFloor() (floor wire.Progress, signature []byte) {
	switch {
	case f.floorSignature != nil:
		return f.floor, f.floorSignature
	case f.signsFloor() && f.floor.Position > f.base.Position:
		return wire.Progress{
			Position: f.floor.Position - f.base.Position, Missed: f.floor.Missed - f.base.Missed, Damaged: f.floor.Damaged - f.base.Damaged, Tag: f.floor.Tag,
		}, nil
	}
	return floor, nil
}

// isDirect reports whether the flow's link joins its origin to its destination.
func (f *flow) isDirect() bool { return f.isOwn() && f.link.peer == f.to }

// tellFloor adds a range with the signed floor to a batch, if the neighbour may not know it.
func (f *flow) tellFloor(batch *wire.Batch) (added bool) {
	if floor, _ := f.provenFloor(); f.isDirect() || floor.Position <= f.toldFloor {
		return false
	}
	batch.Ranges = append(batch.Ranges, f.probeRange())
	return true
}

// believedVia keeps the names of sites only, and makes sure that the relay which brought a batch is the last.
func (e *Engine) believedVia(peer string, batch *wire.Batch) []string {
	if !e.network.Relays[peer] || batch.Origin == peer && len(batch.Via) == 0 {
		return nil // only a relay can vouch for others
	}
	return append(slices.DeleteFunc(batch.Via, func(site string) bool { return site == peer || !e.isMember(site) }), peer)
}
