package mqtt

import (
	"sync"

	"github.com/ferrymq/ferry/node/internal/frontend/mqtt/wire"
	"github.com/ferrymq/ferry/node/internal/session"
)

// A message of the session's own queue takes its packet identifier from its position
// there, so it has the same one after any reconnection or crash with nothing written.
// Those of shared subscriptions take turns with the identifiers above.
const ownIDs = 1 << 15

// stage is how far a message for the client has got.
type stage byte

const (
	unused    stage = iota
	sent            // at QoS 1; PUBACK is next
	offered         // at QoS 2; PUBREC is next
	released        // PUBCOMP is next
	dormant         // offered on an earlier connection, and not yet on this one
	finishing       // complete, and its stored identifier is about to be dropped
)

type inFlight struct {
	tag   uint64
	stage stage
}

// window is the packet identifiers in use towards the client.
type window struct {
	limit int

	mutex         sync.Mutex
	flights       map[uint16]inFlight
	dormant       []session.PacketID // oldest first
	nextShared    uint16
	writerWaiting bool // the writer waits for an identifier
}

func (w *window) set(id uint16, to inFlight) {
	if w.flights == nil {
		w.flights = map[uint16]inFlight{}
	}
	w.flights[id] = to
}

// resume takes over an earlier connection's QoS 2 messages, and lists those that need only their PUBREL.
func (w *window) resume(reservedIDs []session.PacketID) (releases []uint16) {
	for _, claim := range reservedIDs {
		if claim.Settled {
			w.set(claim.ID, inFlight{stage: released})
			releases = append(releases, claim.ID)
		} else {
			w.set(claim.ID, inFlight{stage: dormant})
			w.dormant = append(w.dormant, claim)
		}
	}
	return releases
}

// reach reports whether the message at a position was offered before. Earlier ones that
// were, and have not come again, have expired: the client must be told to forget their identifiers.
func (w *window) reach(position uint64) (resent bool, releases []uint16) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for ; len(w.dormant) > 0 && w.dormant[0].Position < position; w.dormant = w.dormant[1:] {
		w.set(w.dormant[0].ID, inFlight{stage: released})
		releases = append(releases, w.dormant[0].ID)
	}
	return len(w.dormant) > 0 && w.dormant[0].Position == position, releases
}

// choose gives a message's identifier, or 0 if it must wait. The position is 0 for a shared subscription.
func (w *window) choose(position uint64) (id uint16) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if id = uint16((position-1)%ownIDs + 1); position == 0 {
		for taken := true; taken; _, taken = w.flights[id] {
			w.nextShared = w.nextShared%(ownIDs-1) + 1
			id = ownIDs + w.nextShared
		}
	}
	if now := w.flights[id].stage; now != unused && now != dormant || len(w.flights)-len(w.dormant) >= w.limit {
		w.writerWaiting = true
		return 0
	}
	return id
}

// markSent notes that a message is being sent under the identifier that was chosen for it.
func (w *window) markSent(id uint16, tag uint64, qos byte) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.flights[id].stage == dormant {
		w.dormant = w.dormant[1:]
	}
	if qos == 1 {
		w.set(id, inFlight{tag, sent})
	} else {
		w.set(id, inFlight{tag, offered})
	}
}

// acknowledge moves a message on by the client's packet, if that is the one due.
func (w *window) acknowledge(kind wire.Type, id uint16, failed bool) (before inFlight, after stage) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	switch before = w.flights[id]; {
	case kind == wire.TypePuback && before.stage == sent:
		delete(w.flights, id)
	case kind == wire.TypePubrec && before.stage == offered && !failed:
		w.flights[id] = inFlight{stage: released}
	case kind == wire.TypePubrec && before.stage == offered, kind == wire.TypePubcomp && before.stage == released:
		w.flights[id] = inFlight{stage: finishing}
	}
	return before, w.flights[id].stage
}

// reopen frees identifiers that are no longer stored, and reports whether the writer needs waking.
func (w *window) reopen(completed []uint16) (wake bool) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for _, id := range completed {
		delete(w.flights, id)
	}
	wake, w.writerWaiting = w.writerWaiting, false
	return wake
}
