package lanes

import (
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/store"
)

// Holding is what this site holds of one lane for one destination.
type Holding struct {
	Origin, Lane, To string
	Relayed          bool
	Messages, Bytes  int64
	MaxBytes         int64
	Oldest           time.Duration
	Refused          bool // the next site on the way is full
	Full             bool // something waits for room here, or was turned away
	Trimming         bool // a limit has removed messages that the destination has yet to acknowledge

	// At the origin, every accepted message is held or in exactly one of the other counts.
	Accepted, Delivered, Dropped, Skipped, Released, Damaged int64
	Spoiled                                                  int64 // held, and known to be damaged
	Trimmed                                                  int64 // of the dropped and the skipped, those that a limit removed
	Abandoned                                                int64 // of the released, those that went nowhere else
	Rejected                                                 int64

	ForkedAt time.Duration // on the age clock, or 0
}

// Holdings lists every outbox, in no order.
func (e *Engine) Holdings(tx *store.Tx) []Holding {
	var all []Holding
	for _, l := range e.Origin.lanes {
		for _, box := range l.outboxes {
			if len(box.flows) > 0 || box.closed != (totals{}) {
				all = append(all, box.holding(tx))
			}
		}
	}
	for _, box := range e.relay.outboxes {
		if messages, bytes := box.size(); messages > 0 || bytes > 0 {
			all = append(all, box.holding(tx))
		}
	}
	for _, f := range e.Unverified.copies {
		all = append(all, (&outbox{outboxKey: f.box.outboxKey, flows: []*flow{f}}).holding(tx))
	}
	return all
}

func (o *outbox) holding(tx *store.Tx) Holding {
	h := Holding{Origin: o.origin, Lane: o.laneKey.lane, To: o.to, Relayed: o.lane == nil, Refused: o.refused(), Full: o.wantRoom}
	h.Messages, h.Bytes = o.size()
	if _, entry, ok := o.oldest(tx); ok {
		h.Oldest = tx.Now() - entry.Born
	}
	if h.Relayed {
		return h
	}
	h.MaxBytes, h.ForkedAt = o.lane.rule.Backlog.MaxBytes, o.forkedAt
	sum, settled := o.closed, o.closed.accepted
	for _, f := range o.flows {
		sum.accepted += f.written / wire.Stride
		sum.dropped += f.floor.Missed
		sum.released += f.released
		sum.damaged += f.floor.Damaged
		h.Spoiled += f.spoiledMessages()
		settled += f.floor.Position / wire.Stride
	}
	h.Accepted, h.Dropped, h.Released, h.Rejected = int64(sum.accepted), int64(sum.dropped), int64(sum.released), int64(sum.rejected)
	h.Damaged = int64(sum.damaged)
	h.Delivered = int64(settled) - h.Dropped - h.Released - h.Damaged
	h.Skipped = h.Accepted - int64(settled) - h.Messages
	removed := o.removals(tx)
	h.Trimmed, h.Abandoned = int64(removed.trimmed), int64(removed.abandoned)
	// Where keep latest has never applied, whatever is skipped was trimmed, also by a release that did not count that.
	h.Trimming = h.Skipped > 0 && (removed.lastTrimmed > settled || o.storedSkipRules(tx)&skipForNewer == 0)
	return h
}

// Intake is what one lane of one origin has brought here.
type Intake struct {
	Origin, Lane                     string
	Received, Dropped, Lost, Damaged int64
	LostAt, ForkedAt, DamagedAt      time.Duration // the latest of each on the age clock, or 0
}

// Intakes lists every inbox, in no order.
func (d *Inboxes) Intakes() []Intake {
	var all []Intake
	for _, in := range d.byLane {
		intake := Intake{Origin: in.origin, Lane: in.lane}
		for _, p := range in.epochs {
			intake.Received += int64(p.counts.received)
			intake.Dropped += int64(p.counts.dropped)
			intake.Lost += int64(p.counts.lost)
			intake.Damaged, intake.DamagedAt = intake.Damaged+int64(p.counts.damaged), max(intake.DamagedAt, p.damagedAt)
			intake.LostAt, intake.ForkedAt = max(intake.LostAt, p.lostAt), max(intake.ForkedAt, p.forkedAt)
		}
		all = append(all, intake)
	}
	return all
}
