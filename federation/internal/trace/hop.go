package trace

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes"
	"github.com/ferrymq/ferry/store"
)

// hop is a probe that this site must get to the next.
type hop struct {
	report Report
	probe  Probe // as it will leave
	place  lanes.Place
	cameAt time.Duration

	sent   bool
	sentTo string
	sentAt time.Duration
	try    lanes.Try
}

func (d *Tracer) carry(tx *store.Tx, t *Trace, p Probe) {
	report := Report{ID: p.ID, Site: d.Site, Lane: p.Lane, To: p.To}
	p.ID, p.Depth = newID(), p.Depth+1
	size := len(encode(p))
	switch {
	case p.Depth > maxDepth || p.Depth < 0:
		report.Refusal = "the probe has passed too many sites"
	case size > maxWordBytes-hopBytes:
		report.Refusal = "the probe is too large"
	case d.charge(t, size):
		h := &hop{report: report, probe: p, place: d.Engine.Tail(p.Origin, p.Lane, p.To), cameAt: tx.Now()}
		t.carried = append(t.carried, h)
		d.review(tx, t, h)
		return
	}
	d.note(tx, t, report)
}

// review reports why a probe waits, or has it moved on.
func (d *Tracer) review(tx *store.Tx, t *Trace, h *hop) {
	state := d.Engine.PlaceState(h.place)
	if h.stillSent(state) {
		return
	}
	r := &h.report
	r.Next, r.Obstacle, r.Ahead, r.Full, r.Held, r.Children = state.Next, state.Obstacle, state.Ahead, state.Full, tx.Now()-h.cameAt, nil
	if state.Obstacle == "" && h.place.To == d.Site {
		r.Children = []uint64{h.probe.ID}
		t.release(h)
		d.note(tx, t, *r)
		d.land(tx, t, h.probe)
		return
	}
	if state.Obstacle == "" {
		r.Obstacle = lanes.Behind // other lanes, at most
		d.WakeProbes(state.Next)
	}
	if told := t.reports[r.ID]; told == nil || told.Obstacle != r.Obstacle || told.Ahead != r.Ahead || told.Next != r.Next || told.Full != r.Full {
		d.note(tx, t, *r)
	}
}

// stillSent takes a probe back if the messages ahead of it must be sent again.
func (h *hop) stillSent(now lanes.PlaceState) bool {
	h.sent = h.sent && h.try.Stands(now)
	return h.sent
}

func (t *Trace) release(h *hop) {
	t.carried = slices.DeleteFunc(t.carried, func(other *hop) bool { return other == h })
}

// NextProbe gives a probe whose turn on a link has come, or nil. It must be written after every batch that was taken before it.
func (d *Tracer) NextProbe(tx *store.Tx, peer string) (probe *Probe, priority uint64) {
	for _, t := range d.traces {
		for _, h := range t.carried {
			if d.Engine.Route(h.place.To).Next != peer {
				continue
			}
			state := d.Engine.PlaceState(h.place)
			if h.stillSent(state) || state.Obstacle != "" {
				continue
			}
			if h.sentTo != peer {
				h.probe.ID = newID() // the last neighbour may have a copy
			}
			h.sent, h.sentTo, h.sentAt, h.try = true, peer, tx.Now(), state.Try
			h.probe.Epoch, h.probe.Attempt = h.place.Epoch, state.Try.Attempt
			r := &h.report
			r.Next, r.Obstacle, r.Ahead, r.Held, r.Children = peer, "", 0, tx.Now()-h.cameAt, []uint64{h.probe.ID}
			d.note(tx, t, *r)
			return new(h.probe), state.Priority
		}
	}
	return nil, 0
}

// confirm ends the hop that a report shows to have got across. Both readings are of this site's clock.
func (d *Tracer) confirm(tx *store.Tx, t *Trace, child uint64) {
	at := slices.IndexFunc(t.carried, func(h *hop) bool { return h.sentTo != "" && h.probe.ID == child })
	if at < 0 {
		return
	}
	h := t.carried[at]
	t.release(h)
	// The answer outranks messages, so it takes about half of an ordinary round trip.
	r, thereAndBack := &h.report, tx.Now()-h.sentAt
	r.Next, r.Obstacle, r.Ahead, r.Held, r.Children = h.sentTo, "", 0, h.sentAt-h.cameAt, []uint64{child}
	r.Crossing = max(thereAndBack-d.RTT(h.sentTo)/2, thereAndBack/2, 1)
	d.note(tx, t, *r)
}
