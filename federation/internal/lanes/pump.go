package lanes

import (
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/store"
)

// One call of Pump moves about this much from each outbox.
const (
	stepMessages = 1024
	stepBytes    = 1 << 20
)

// A site that was chosen from several gets more work only while less than this is
// unacknowledged, because work that may have reached it can go nowhere else.
const (
	choiceMessages = 2048
	choiceBytes    = 4 << 20
)

// noteLocalWork asks for Pump if no link will empty this outbox.
func (o *Origin) noteLocalWork(box *outbox) {
	if box.to != o.config.Site && o.engine.isMember(box.to) {
		delete(o.local, box)
		return
	}
	for _, f := range box.flows {
		if f.floor.Position < f.top {
			o.local[box] = struct{}{}
			o.config.Wake()
			return
		}
	}
	delete(o.local, box)
}

// Pump does the work that no link drives: expiry, lanes within the site,
// choosing among destinations, and taking work back from retired ones. It returns
// when on the age clock it next wants a call, or zero.
//
// With no room on the disk, only what must be written again waits. The rest is how backlogs shrink.
func (e *Engine) Pump(tx *store.Tx, diskHasRoom bool) (next time.Duration) {
	now := tx.Now()
	e.Origin.expire(tx)
	if e.checkAt != 0 && e.checkAt <= now {
		e.checkProgress(now)
		e.Detours.check(now)
	}
	for box := range e.Origin.local {
		switch {
		case box.to == e.config.Site && !diskHasRoom:
		case box.to == e.config.Site:
			e.Origin.drain(tx, box, false, func(_ store.Entry, delivery Delivery) bool { return e.config.Deliver(tx, delivery) })
		case box.to == Anywhere && len(box.lane.rule.Choices) > 0:
			e.Origin.drain(tx, box, false, func(entry store.Entry, delivery Delivery) bool { return e.Origin.assign(tx, box.lane, entry, delivery) })
		case !e.isMember(box.to):
			var removed removals
			e.Origin.drain(tx, box, true, func(_ store.Entry, delivery Delivery) bool {
				if e.config.IsWork != nil && e.config.IsWork(delivery) && !e.mayMove(tx, len(delivery.Payload)) {
					return false
				}
				if !e.config.Release(tx, delivery) {
					removed.abandoned++
				}
				return true
			})
			box.addRemovals(tx, removed)
		}
	}
	return earliest(earliest(e.Origin.expiries.next(), e.checkAt), e.Detours.prune(tx))
}

// drain hands one step of an outbox's messages to take, until it declines one.
func (o *Origin) drain(tx *store.Tx, box *outbox, release bool, take func(store.Entry, Delivery) bool) {
	var f *flow
	for _, f = range box.flows {
		if f.floor.Position < f.top {
			break
		}
	}
	if f == nil {
		return
	}
	reached, taken, bytes := f.floor.Position, uint64(0), 0
	var damaged uint64
	for taken+damaged < stepMessages && bytes < stepBytes && (taken == 0 || !tx.Busy()) {
		entry, ok := tx.Next(f.list, reached)
		if !ok || entry.Key > f.top {
			reached = f.top
			break
		}
		payload, err := readMessage(tx, f.list, entry)
		if isDamage(err) {
			reached, damaged = messageEnd(entry.Key), damaged+1
			continue
		}
		if err != nil || !take(entry, Delivery{Origin: f.Origin, Lane: f.Lane, To: f.to, Payload: payload, Born: entry.Born}) {
			break
		}
		reached, taken, bytes = messageEnd(entry.Key), taken+1, bytes+len(payload)
	}
	if reached == f.floor.Position {
		return
	}
	if release {
		f.released += taken
	}
	missed := f.floor.Missed + (reached-f.floor.Position)/wire.Stride - taken - damaged
	o.engine.acknowledge(tx, f, wire.Progress{Position: reached, Missed: missed, Damaged: f.floor.Damaged + damaged})
	o.noteLocalWork(box)
}

// assign gives a message to one of a lane's choices, if one is up and has room.
func (o *Origin) assign(tx *store.Tx, l *lane, entry store.Entry, delivery Delivery) bool {
	choices, best := l.rule.Choices, -1
	hasRoom := func(site string) bool {
		messages, bytes := o.outbox(l, site).size()
		if limit := l.rule.Backlog.MaxBytes; limit > 0 && bytes > 0 && bytes+int64(len(delivery.Payload)) > limit {
			return false
		}
		return messages < choiceMessages && bytes < choiceBytes
	}
	for i := range choices {
		at := i
		if l.rule.RoundRobin {
			at = (l.turn + i) % len(choices)
		}
		route := o.engine.Route(choices[at])
		if (!route.Live || o.engine.Paused(route.Next)) && len(choices) > 1 || o.outbox(l, choices[at]).refused() {
			continue
		}
		if l.rule.RoundRobin && hasRoom(choices[at]) {
			best = at
			break
		}
		if !l.rule.RoundRobin && (best < 0 || route.Cost < o.engine.Route(choices[best]).Cost) {
			best = at
		}
	}
	if best < 0 || !hasRoom(choices[best]) {
		return false
	}
	// A large message is written again as pieces. A small one keeps its body.
	if size := entry.Body.Size(); size > wire.WholeBytes && !o.engine.mayMove(tx, size) {
		return false
	}
	l.turn = best + 1
	subject := ""
	if l.rule.Backlog.KeepLatest {
		subject = o.config.Subject(delivery.Payload)
	}
	o.Send(tx, l.name, choices[best:best+1], subject, entry.Body, entry.Born)
	return true
}

// refused reports whether the next site on the way has said that it is full.
func (o *outbox) refused() bool {
	for _, f := range o.flows {
		if f.state == waiting {
			return true
		}
	}
	return false
}
