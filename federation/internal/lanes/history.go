package lanes

import (
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/varint"
)

// maxVersionLanes bounds each list in a version.
const maxVersionLanes = 4096

// History tells whether this site has forgotten messages that passed between it and another,
// as it has if it was wiped, restored or turned back. It needs no message to be sent on their lanes.
type History struct {
	engine *Engine
	// loaded is where each of this site's flows ended at its start. The engine forgets a flow once it is finished.
	loaded map[flowKey]uint64
}

// NewHistory must be called before the engine has had any link.
func NewHistory(e *Engine) *History {
	h := &History{engine: e, loaded: map[flowKey]uint64{}}
	for _, l := range e.Origin.lanes {
		for _, box := range l.outboxes {
			h.loaded[box.flowKey(box.last.Epoch)] = box.last.Position
			for _, f := range box.flows {
				h.loaded[f.flowKey] = f.written - f.base.Position
			}
		}
	}
	return h
}

func (o *outbox) flowKey(epoch uint64) flowKey {
	return flowKey{wire.Stream{Origin: o.origin, Lane: o.laneKey.lane, Epoch: epoch}, o.to}
}

// Version says, for each lane, how far another site has acknowledged this one's messages, and how far
// this one has received its. It ends with how often that site's lanes have been seen to fork.
func (h *History) Version(site string) []byte {
	acknowledged, received, forks := map[string]wire.Ending{}, map[string]wire.Ending{}, uint64(0)
	for _, l := range h.engine.Origin.lanes {
		box := l.outboxes[site]
		if box == nil {
			continue
		}
		if box.last.Position > 0 {
			acknowledged[l.name] = box.last
		}
		for _, f := range box.flows {
			if position := f.floor.Position - f.base.Position; position > 0 {
				acknowledged[l.name] = wire.Ending{Epoch: f.Epoch, Position: position}
			}
		}
	}
	h.eachEpoch(site, func(p *epoch) {
		if p.started {
			received[p.Lane] = wire.Ending{Epoch: p.Epoch, Position: p.position}
		}
		forks += wire.Bit(p.forkedAt != 0)
	})
	return varint.Append(appendEndings(appendEndings(nil, acknowledged), received), forks)
}

// eachEpoch visits what has arrived from a site, oldest first within each lane.
func (h *History) eachEpoch(site string, visit func(*epoch)) {
	for key, in := range h.engine.Inboxes.byLane {
		if key.origin == site {
			for _, p := range in.epochs {
				visit(p)
			}
		}
	}
}

func appendEndings(dst []byte, byLane map[string]wire.Ending) []byte {
	count := min(len(byLane), maxVersionLanes)
	dst = varint.Append(dst, uint64(count))
	for lane, end := range byLane {
		if count--; count < 0 {
			break
		}
		dst = varint.Append(varint.AppendStrings(dst, lane), end.Epoch, end.Position/wire.Stride)
	}
	return dst
}

// Forgotten measures what this site lacks of another's Version, which must be newer than this site's start.
// Only a rise means anything. The measure counts losses and forks whether or not their lanes have noticed
// them yet, so that one accident makes it rise once.
func (h *History) Forgotten(site string, version []byte) (measure uint64, err error) {
	e, r := h.engine, varint.NewReader(version)
	h.eachEpoch(site, func(p *epoch) { measure += p.counts.lost })
	for range r.Count(maxVersionLanes) {
		in, id, acknowledged := e.Inboxes.byLane[laneKey{site, wire.ReadName(r)}], r.Uint(), r.Uint()
		if in != nil && in.find(id) != nil {
			acknowledged -= min(acknowledged, in.find(id).position/wire.Stride)
		}
		measure += acknowledged
	}
	for range r.Count(maxVersionLanes) {
		l, id, received := e.Origin.lanes[wire.ReadName(r)], r.Uint(), r.Uint()
		if l == nil || l.outboxes[site] == nil {
			measure += wire.Bit(received > 0)
		} else {
			measure += wire.Bit(received > h.sent(l.outboxes[site], id)/wire.Stride)
		}
	}
	return measure + r.Uint(), r.Err()
}

// sent is the furthest position that this site knows it has given out in an epoch.
func (h *History) sent(box *outbox, epoch uint64) uint64 {
	position := h.loaded[box.flowKey(epoch)]
	if box.last.Epoch == epoch {
		position = max(position, box.last.Position)
	}
	if f := h.engine.flows[box.flowKey(epoch)]; f != nil && f.isOwn() {
		position = max(position, f.written-f.base.Position)
	}
	return position
}

// LostAt is when messages that this site had acknowledged to another were last found missing, or 0.
func (h *History) LostAt(site string) (at time.Duration) {
	h.eachEpoch(site, func(p *epoch) { at = max(at, p.lostAt) })
	return at
}

// Delivered reports whether a site has acknowledged all that was born here by a certain time, and sent to it.
func (h *History) Delivered(tx *store.Tx, site string, by time.Duration) bool {
	for _, l := range h.engine.Origin.lanes {
		if box := l.outboxes[site]; box != nil {
			if _, oldest, held := box.oldest(tx); held && oldest.Born <= by {
				return false
			}
		}
	}
	return true
}
