package lanes

import (
	"slices"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/varint"
)

// UnverifiedLane carries, in a relay's own name, the copies that nobody can vouch for any more. Their destination parks them.
const UnverifiedLane = "~unverified"

// Unverified owns the copies that a relay cannot pass on: those stored by a release that did not sign, and those
// signed with a key that has been shut out. An origin that still has the messages sends them again, so the relay
// asks it and the destination what they have. Only what neither has goes on, to be parked.
type Unverified struct {
	engine *Engine
	copies []*flow // which the engine does not know
}

// FlowID names one stream's messages for one destination.
type FlowID struct {
	Origin string `json:"origin"`
	Lane   string `json:"lane"`
	Epoch  uint64 `json:"epoch"`
	To     string `json:"to"`
}

func (k flowKey) id() FlowID { return FlowID{k.Origin, k.Lane, k.Epoch, k.to} }

func (id FlowID) key() flowKey {
	return flowKey{wire.Stream{Origin: id.Origin, Lane: id.Lane, Epoch: id.Epoch}, id.To}
}

// Standing is what one end of a flow says of it.
type Standing struct {
	// Position is how far the origin answers for it, or how far the destination has got.
	Position uint64 `json:"position,omitempty"`
	Full     bool   `json:"full,omitempty"` // the destination itself has no room for it
}

// Standing answers for a flow that starts or ends here.
func (e *Engine) Standing(tx *store.Tx, id FlowID) (s Standing) {
	key := laneKey{id.Origin, id.Lane}
	if f := e.flows[id.key()]; f != nil && f.isOwn() {
		s.Position = f.written - f.base.Position
	} else if in := e.Inboxes.byLane[key]; in != nil && id.To == e.config.Site {
		if s.Full = e.Inboxes.declined[key]; in.find(id.Epoch) != nil {
			s.Position = in.find(id.Epoch).position
		} else {
			s.Position = in.archivedPosition(tx, id.Epoch)
		}
	}
	return s
}

// distrust takes a flow out of the relay's service, with any that could not go without it, and has their senders start again.
func (r *relay) distrust(tx *store.Tx, f *flow) {
	if r.engine.flows[f.flowKey] != f {
		return
	}
	senders := slices.Clone(f.inboundFlows)
	r.engine.forget(tx, f)
	for _, g := range senders {
		g.changed()
	}
	r.engine.Unverified.add(tx, f)
	if at := slices.IndexFunc(f.box.flows, func(next *flow) bool { return next.needs(f) }); at >= 0 {
		r.distrust(tx, f.box.flows[at])
	}
	if r.full {
		r.full = false
		r.engine.Retry(tx)
	}
}

// add takes over a flow that has no segments. Sites repair their signals and retained values by themselves.
func (u *Unverified) add(tx *store.Tx, f *flow) {
	if f.list.Len() == 0 || f.Lane == SignalLane || f.Lane == RetainedLane {
		f.erase(tx)
		return
	}
	u.copies = append(u.copies, f)
	u.engine.config.Wake()
}

// Question asks one end of a flow for its Standing.
type Question struct {
	FlowID
	Site string

	copy *flow
}

// Questions lists what can be asked now, and reports whether any copy is left.
func (u *Unverified) Questions(tx *store.Tx) (questions []Question, left bool) {
	e := u.engine
	for _, f := range slices.Clone(u.copies) {
		f.originAsked = f.originAsked || !e.isMember(f.Origin)
		site := f.Origin
		if f.originAsked {
			site = f.to
		}
		if !e.isMember(f.to) {
			u.remove(tx, f)
		} else if e.Route(site).Live {
			questions = append(questions, Question{f.id(), site, f})
		}
	}
	return questions, len(u.copies) > 0
}

// Answer drops what a site has said that it has. After the destination's answer it sends the rest
// on, one step for each call, and reports whether there is a further step to take now.
func (u *Unverified) Answer(tx *store.Tx, q Question, s Standing) (more bool) {
	f := q.copy
	if !slices.Contains(u.copies, f) {
		return false
	}
	f.trim(tx, s.Position/wire.Stride*wire.Stride)
	if more = f.originAsked && u.sendOn(tx, f); f.list.Len() == 0 {
		u.remove(tx, f)
		return false
	}
	f.originAsked = true
	f.save(tx)
	return more
}

func (u *Unverified) remove(tx *store.Tx, f *flow) {
	u.copies = slices.DeleteFunc(u.copies, func(other *flow) bool { return other == f })
	f.erase(tx)
}

// sendOn reports false if the disk has no room.
func (u *Unverified) sendOn(tx *store.Tx, f *flow) bool {
	for messages, bytes := 0, 0; messages < stepMessages && bytes < stepBytes; messages++ {
		first, found := tx.Next(f.list, 0)
		if !found {
			break
		}
		if !u.engine.mayMove(tx, first.Body.Size()+int(bytesAfter(first.Key))) {
			return false
		}
		if payload, whole := readCopy(tx, f, first); whole {
			u.engine.Origin.Send(tx, UnverifiedLane, []string{f.to}, "", tx.Write(payload), first.Born)
			bytes += len(payload)
		}
		f.trim(tx, messageEnd(first.Key))
	}
	return true
}

// readCopy joins a message's pieces, behind a zero byte and the names of its origin and lane.
func readCopy(tx *store.Tx, f *flow, first store.Entry) (payload []byte, whole bool) {
	payload = varint.AppendStrings([]byte{0}, f.Origin, f.Lane)
	if (wire.Piece{Mark: first.Mark}).Continues() {
		return nil, false
	}
	for position := first.Key; position <= messageEnd(first.Key); position++ {
		entry, found := tx.Next(f.list, position-1)
		if !found || entry.Key != position {
			return nil, false
		}
		stored, err := tx.Read(entry.Body)
		_, data := cutVia(stored)
		if err != nil || len(data) == 0 {
			return nil, false
		}
		payload = append(payload, data...)
	}
	return payload, len(payload) <= wire.MaxMessageBytes
}

// Unwrap gives the message inside a delivery of the UnverifiedLane, as its relay describes it.
func Unwrap(outer Delivery) (inner Delivery, err error) {
	r := varint.NewReader(outer.Payload)
	r.Byte()
	inner = Delivery{Origin: wire.ReadName(r), Lane: wire.ReadName(r), To: outer.To, Via: append([]string{outer.Origin}, outer.Via...), Born: outer.Born}
	inner.Payload = r.Rest()
	return inner, r.Err()
}

// Held reports whether there are any such copies.
func (u *Unverified) Held() bool { return len(u.copies) > 0 }
