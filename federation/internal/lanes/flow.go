package lanes

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

type laneKey struct{ origin, lane string }

type outboxKey struct {
	laneKey
	to string
}

type flowKey struct {
	wire.Stream
	to string
}

// flow is one stream's messages for one destination, held at its origin or at a
// relay. Its list is keyed by position, and shares bodies with the stream's other flows.
type flow struct {
	flowKey
	box      *outbox
	list     *store.List
	serial   uint64 // orders the flows of an outbox
	priority topology.Priority
	previous wire.Ending
	follows  bool // at a relay: we were told that the destination has all of previous

	floor    wire.Progress // acknowledged by the destination, and no longer held
	top      uint64        // may be sent
	written  uint64        // at the origin, ahead of top until it is on disk
	offered  uint64        // the furthest that this process has sent
	leading  int64         // pieces in the list that do not end a message
	released uint64        // messages below the floor that were taken back, not delivered

	waitsSince, movedAt time.Duration // since when a whole message has awaited the floor, and when that last rose; or 0
	askAgain            bool          // a floor has come whose signature may hold once the keys change

	// These are used only at a relay.
	segments       *store.List
	floorSignature []byte
	ownPast        bool // this site is its origin, so it can sign the floor itself
	unsigned       bool // it was stored by a release that did not sign
	hurried        bool // its last batch said so
	originAsked    bool // see Unverified

	// See fork.go. All but the first are used only at the origin.
	storedAs    uint64            // the epoch that names its list and its record
	base        wire.Progress     // its floor when it last forked, from which its epoch's positions count
	sealed      bool              // its epoch is known to have ended at written
	forking     bool              // its new epoch is not yet on disk
	skippedTags map[uint64]uint64 // by position

	inboundFlows []*inboundFlow // neighbours that sent it, and want to hear of acknowledgements

	addedBytes    int64 // in this transaction
	unsyncedBytes int64 // above top
	unsynced      bool
	loading       bool                // a piece from a slow disk
	spoiled       map[uint64]struct{} // at the origin: the ends of the messages that are known to be damaged
	sender
}

// outbox is the flows of one lane for one destination, oldest epoch first.
type outbox struct {
	outboxKey
	flows  []*flow
	inflow inflow

	// The rest is used only at the origin.
	lane      *lane
	closed    totals      // of flows that are finished and gone
	last      wire.Ending // of the newest flow among those
	latest    map[string]placed
	wantRoom  bool
	forkedAt  time.Duration // when a copy of this process was last found to have used its numbers
	skipRules uint64        // of those known to be noted in the store

	expiryAt    time.Duration // 0: it is not among the engine's expiries
	expiryIndex int

	hurryUntil time.Duration

	replacedBytes int64 // held only until newer values are on disk
}

type totals struct{ accepted, dropped, released, rejected, damaged uint64 }

type placed struct {
	flow     *flow
	position uint64
}

// extent is some bytes of a flow, and where they end.
type extent struct {
	placed
	bytes int64
}

func (f *flow) isOwn() bool { return f.box.lane != nil }

func (f *flow) messages() int64 { return int64(f.list.Len()) - f.leading }

func (o *outbox) size() (messages, bytes int64) {
	for _, f := range o.flows {
		messages, bytes = messages+f.messages(), bytes+f.list.Bytes()
	}
	return messages, bytes
}

// limitedBytes is what counts against the backlog's limit.
func (o *outbox) limitedBytes() int64 {
	_, bytes := o.size()
	return bytes - o.replacedBytes
}

// oldest is the first piece that the outbox holds.
func (o *outbox) oldest(tx *store.Tx) (*flow, store.Entry, bool) {
	for _, f := range o.flows {
		if entry, ok := tx.Next(f.list, 0); ok {
			return f, entry, true
		}
	}
	return nil, store.Entry{}, false
}

// messageEnd is the position that ends the message to which a piece belongs.
func messageEnd(position uint64) uint64 {
	return (position + wire.Stride - 1) / wire.Stride * wire.Stride
}

func newFlow(box *outbox, epoch, storedAs uint64) *flow {
	return &flow{flowKey: box.flowKey(epoch), box: box, storedAs: storedAs}
}

func (e *Engine) addFlow(tx *store.Tx, f *flow) *flow {
	box := f.box
	if f.list = tx.List(f.storeKey()); !f.isOwn() {
		f.segments, f.ownPast = tx.List(f.segmentsKey()), f.Origin == e.config.Site
		e.relay.heldBytes += f.heldBytes()
	}
	if n := len(box.flows); n > 0 {
		f.serial = box.flows[n-1].serial + 1
	}
	box.flows = append(box.flows, f)
	e.flows[f.flowKey] = f
	return f
}

func (e *Engine) removeFlow(tx *store.Tx, f *flow) {
	e.forget(tx, f)
	f.erase(tx)
}

// forget takes a flow out of service, and leaves its record and its pieces in the store.
func (e *Engine) forget(tx *store.Tx, f *flow) {
	if !f.isOwn() {
		e.relay.heldBytes -= f.heldBytes()
		tx.Drop(f.segments)
	}
	for _, g := range f.inboundFlows {
		g.link.dismiss(g)
	}
	e.detach(f)
	delete(e.flows, f.flowKey)
	f.inboundFlows, f.box.flows = nil, slices.DeleteFunc(f.box.flows, func(other *flow) bool { return other == f })
}

func (f *flow) erase(tx *store.Tx) {
	tx.Delete(f.storeKey())
	tx.Drop(f.list)
}

// needs reports whether the destination may yet have to be shown the end of another flow before it takes this one.
func (f *flow) needs(before *flow) bool {
	// An origin may also relay a stale copy of an epoch that it has finished with; that is in another outbox.
	return !f.follows && before != f && before.box == f.box && before.Epoch == f.previous.Epoch
}

// earlier is the flow that this one needs, if this site has it.
func (f *flow) earlier() *flow {
	if at := slices.IndexFunc(f.box.flows, f.needs); at >= 0 {
		return f.box.flows[at]
	}
	return nil
}

// predecessor is the flow that the destination must finish first, if this site still owes some of it.
func (f *flow) predecessor() *flow {
	if before := f.earlier(); before != nil && before.floor.Position-before.base.Position < f.previous.Position {
		return before
	}
	return nil
}

// trim lets go of the pieces up to a position.
func (f *flow) trim(tx *store.Tx, through uint64) {
	if f.leading > 0 {
		for entry, ok := tx.Next(f.list, 0); ok && entry.Key <= through; entry, ok = tx.Next(f.list, entry.Key) {
			if entry.Key%wire.Stride != 0 {
				f.leading--
			}
		}
	}
	tx.Trim(f.list, through)
}

// acknowledge lets go of what the destination has. Acknowledgements only ever grow, so they may come by any path, late or twice.
func (e *Engine) acknowledge(tx *store.Tx, f *flow, acked wire.Progress) {
	if f.isOwn() && acked.Position > f.top {
		// The destination knows more of this epoch than we do: we were restored from a copy.
		acked = wire.Progress{Position: f.top, Missed: min(acked.Missed, f.top/wire.Stride), Damaged: min(acked.Damaged, f.top/wire.Stride)}
	}
	if acked.Position <= f.floor.Position {
		return
	}
	if !f.isOwn() && e.isForked(tx, f, acked) {
		e.relay.restartFromFloor(tx, f) // nothing of the other history may follow what the destination has
	}
	maps.DeleteFunc(f.skippedTags, func(position, _ uint64) bool { return position <= acked.Position })
	if f.isOwn() {
		f.trim(tx, acked.Position)
		acked.Missed, acked.Damaged = max(f.floor.Missed, acked.Missed), max(f.floor.Damaged, acked.Damaged)
	} else {
		before, through := f.heldBytes(), f.wholeSegments(tx, acked.Position)
		f.trim(tx, through)
		tx.Trim(f.segments, through)
		e.relay.heldBytes -= before - f.heldBytes()
	}
	f.floor, f.movedAt, f.waitsSince = acked, tx.Now(), 0
	f.noteWaiting(tx)
	f.top, f.written = max(f.top, acked.Position), max(f.written, acked.Position)
	f.save(tx)
	f.heard(acked.Position)
	for _, g := range f.inboundFlows {
		g.changed()
	}
	for _, sibling := range f.box.flows {
		sibling.schedule()
	}
	if f.isOwn() {
		e.Origin.shrank(tx, f.box)
		return
	}
	if e.relay.full && (!f.canShrink() || e.relay.room(f) >= min(windowBytes, e.relay.limitBytes/8)) {
		e.relay.full = false
		e.Retry(tx)
	}
}

// readMessage joins the pieces of the message that starts with first.
func readMessage(tx *store.Tx, list *store.List, first store.Entry) (payload []byte, err error) {
	if first.Key%wire.Stride == 0 {
		return readPiece(tx, first)
	}
	end := messageEnd(first.Key)
	payload = make([]byte, 0, (end-first.Key+1)*uint64(first.Body.Size()))
	for entry, ok := first, true; ok && entry.Key <= end; entry, ok = tx.Next(list, entry.Key) {
		part, err := readPiece(tx, entry)
		if err != nil {
			return nil, err
		}
		payload = append(payload, part...)
	}
	return payload, nil
}

func readPiece(tx *store.Tx, entry store.Entry) ([]byte, error) {
	if entry.Body.Size() == 0 {
		return nil, errDamagedAtOrigin
	}
	return tx.Read(entry.Body)
}

func isDamage(err error) bool {
	return errors.Is(err, store.ErrDamaged) || errors.Is(err, errDamagedAtOrigin)
}

// earliest is the sooner of two deadlines, where zero means none.
func earliest(a, b time.Duration) time.Duration {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}
