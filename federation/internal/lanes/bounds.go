package lanes

import (
	"slices"

	"github.com/ferrymq/ferry/store"
)

// What a neighbour can make this site store by inventing names is bounded. Past a bound
// it is told to wait, so an honest origin keeps its messages.
const (
	// A strange lane is one that no topology known here gives its origin. An honest one comes from a version that lost to a conflicting one.
	maxStrangeLanesOfOrigin = 32
	maxStrangeLanes         = 1024
	maxStrangeNameBytes     = 1024

	// maxRelayedEpochs is how many unfinished epochs a relay holds for one lane and destination, and how many finished ones.
	maxRelayedEpochs = 256
	// maxPartialEpochs is how many epochs of one lane may each be part-way through a large message.
	maxPartialEpochs = 8
)

// admits reports whether this site may keep records of a lane.
func (e *Engine) admits(key laneKey) bool {
	if e.network.Knows == nil || e.Inboxes.byLane[key] != nil || e.network.Knows(key.origin, key.lane) {
		return true
	}
	if e.strange == nil {
		e.findStrangeLanes()
	}
	if e.strange[key] {
		return true
	}
	ofOrigin := 0
	for other := range e.strange {
		if other.origin == key.origin {
			ofOrigin++
		}
	}
	if ofOrigin >= maxStrangeLanesOfOrigin || len(e.strange) >= maxStrangeLanes || len(key.origin)+len(key.lane) > maxStrangeNameBytes {
		return false
	}
	e.strange[key] = true
	return true
}

func (e *Engine) findStrangeLanes() {
	e.strange = map[laneKey]bool{}
	note := func(key laneKey) {
		if !e.network.Knows(key.origin, key.lane) {
			e.strange[key] = true
		}
	}
	for key := range e.Inboxes.byLane {
		note(key)
	}
	for key := range e.relay.outboxes {
		note(key.laneKey)
	}
}

func (f *flow) finished() bool { return f.floor.Position >= f.top }

// makeRoomForEpoch reports whether a relay's outbox can take another flow.
func (r *relay) makeRoomForEpoch(tx *store.Tx, box *outbox) bool {
	finished := slices.DeleteFunc(slices.Clone(box.flows), func(f *flow) bool {
		return !f.finished() || slices.ContainsFunc(box.flows, func(next *flow) bool { return !next.finished() && next.needs(f) })
	})
	if len(box.flows)-len(finished) >= maxRelayedEpochs {
		return false
	}
	excess := max(len(finished)-maxRelayedEpochs, 0)
	unwatched := slices.DeleteFunc(finished[excess:], func(f *flow) bool { return len(f.inboundFlows) > 0 })
	for _, f := range slices.Concat(finished[:excess], unwatched[:max(len(unwatched)-keptFinishedFlows, 0)]) {
		r.engine.removeFlow(tx, f)
	}
	return true
}

// notePartial gives up the oldest unfinished message once too many epochs have begun one.
func (in *inbox) notePartial(tx *store.Tx, here *epoch) {
	in.partial = append(slices.DeleteFunc(in.partial, func(other *epoch) bool { return other == here }), here)
	if len(in.partial) > maxPartialEpochs {
		in.partial[0].rewind(tx)
		in.partial[0].save(tx)
		in.partial = slices.Delete(in.partial, 0, 1)
	}
}
