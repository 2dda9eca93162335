package lanes

import (
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// Anywhere is the destination of a message that any one of its lane's Choices may have.
const Anywhere = ""

// Origin owns the lanes that start at this site: their backlogs, their limits, and the work on them that no link drives.
type Origin struct {
	engine *Engine
	config *Config

	lanes    map[string]*lane // by name
	local    map[*outbox]struct{}
	expiries expiries

	unsynced []*flow  // appended to in this transaction
	replaced []extent // in this transaction
	cut      cutMessage
	salt     uint64 // of the marks given in this transaction, or 0
}

// lane is a lane that starts here.
type lane struct {
	name     string
	rule     Rule
	outboxes map[string]*outbox // by destination
	sequence uint64             // the last piece's number in this epoch
	turn     int                // for round robin
}

func (o *Origin) lane(name string) *lane {
	found := o.lanes[name]
	if found == nil {
		found = &lane{name: name, rule: o.engine.network.Rules[name], outboxes: map[string]*outbox{}}
		o.lanes[name] = found
	}
	return found
}

func (o *Origin) outbox(l *lane, to string) *outbox {
	found := l.outboxes[to]
	if found == nil {
		found = &outbox{outboxKey: outboxKey{laneKey{o.config.Site, l.name}, to}, lane: l}
		l.outboxes[to] = found
	}
	return found
}

// Offer reports whether a lane has room for a message to each destination. If
// not, it gives the rule that applies, and Room is called once that may have changed.
func (o *Origin) Offer(laneName string, to []string, subject string, size int) (ok bool, rule topology.Overflow) {
	l := o.lane(laneName)
	if l.rule.ByKey {
		for _, box := range l.outboxes {
			if box.limitedBytes() > 0 && !o.engine.isMember(box.to) {
				box.wantRoom = true
				return false, topology.Block
			}
		}
	}
	limit := l.rule.Backlog
	if limit.MaxBytes == 0 || limit.Overflow == topology.DropOldest {
		return true, limit.Overflow
	}
	for _, site := range to {
		box := o.outbox(l, site)
		// A message above the limit may go alone, and a newer value may always replace an older one.
		if bytes := box.limitedBytes(); bytes > 0 && bytes+int64(size) > limit.MaxBytes && !box.holds(subject) {
			box.wantRoom = true
			return false, limit.Overflow
		}
	}
	return true, limit.Overflow
}

// CountRejected records that a publisher was refused a message for these destinations.
func (o *Origin) CountRejected(tx *store.Tx, laneName string, to []string) {
	for _, site := range to {
		box := o.outbox(o.lane(laneName), site)
		box.closed.rejected++
		box.save(tx)
	}
}

// Send puts a message on a lane, whatever Offer said.
func (o *Origin) Send(tx *store.Tx, laneName string, to []string, subject string, body store.Body, born time.Duration) {
	l := o.lane(laneName)
	if o.salt == 0 {
		o.salt = newSalt()
	}
	whole := [1]store.Body{body}
	first := l.sequence + 1
	l.sequence += 1 + uint64(body.Size()/wire.PieceBytes)
	for _, site := range to {
		pieces := whole[:]
		if body.Size() > wire.WholeBytes && site != Anywhere && site != o.config.Site {
			if o.cut.pieces == nil || o.cut.whole != body {
				o.cut.whole, o.cut.pieces = body, cutIntoPieces(tx, body)
			}
			pieces = o.cut.pieces
		}
		box := o.outbox(l, site)
		if l.rule.Backlog.KeepLatest {
			o.supersede(tx, box, subject)
		}
		f := o.currentFlow(tx, box)
		f.written += wire.Stride
		f.addedBytes += int64(body.Size())
		f.unsyncedBytes += int64(body.Size())
		for i, piece := range pieces {
			position := f.written - uint64(len(pieces)-1-i)
			tx.Append(f.list, store.Entry{Key: position, Mark: wire.NewMark(first+uint64(i), o.salt, i > 0), Born: born, Body: piece})
		}
		if len(pieces) > 1 {
			f.leading += int64(len(pieces) - 1)
			f.save(tx)
		}
		if !f.unsynced {
			f.unsynced = true
			o.unsynced = append(o.unsynced, f)
		}
		if l.rule.Backlog != (topology.Backlog{}) {
			o.applyLimits(f, subject, born)
		}
	}
}

// cutMessage is the last large message of this transaction, so that all its lanes share one set of pieces.
type cutMessage struct {
	whole  store.Body
	pieces []store.Body
}

func cutIntoPieces(tx *store.Tx, body store.Body) (pieces []store.Body) {
	payload, err := tx.Read(body)
	if err != nil {
		return []store.Body{body} // the store has failed, and nothing more is confirmed or sent
	}
	for ; len(payload) > 0; payload = payload[min(wire.PieceBytes, len(payload)):] {
		pieces = append(pieces, tx.Write(payload[:min(wire.PieceBytes, len(payload))]))
	}
	return pieces
}

// currentFlow is the outbox's flow in this epoch. It is made only when needed, so an idle restart leaves no trace.
func (o *Origin) currentFlow(tx *store.Tx, box *outbox) *flow {
	previous := box.last
	if n := len(box.flows); n > 0 {
		newest := box.flows[n-1]
		if newest.Epoch == o.config.Epoch {
			return newest
		}
		previous = newest.ending()
	}
	f := o.engine.addFlow(tx, newFlow(box, o.config.Epoch, o.config.Epoch))
	f.previous, f.priority = previous, box.lane.rule.Priority
	f.save(tx)
	o.engine.attach(tx, f)
	return f
}

// releaseAfterSync ends every transaction: what Send added in it may leave once it is on disk.
func (o *Origin) releaseAfterSync(tx *store.Tx) {
	if len(o.unsynced) == 0 && len(o.replaced) == 0 {
		return
	}
	batch, replaced := make([]extent, len(o.unsynced)), o.replaced
	for i, f := range o.unsynced {
		batch[i] = extent{placed{f, f.written}, f.addedBytes}
		f.unsynced, f.addedBytes = false, 0
	}
	o.unsynced, o.replaced, o.cut, o.salt = o.unsynced[:0], nil, cutMessage{}, 0
	tx.AfterSync(func(tx *store.Tx) {
		o.skipReplaced(tx, replaced)
		for _, p := range batch {
			p.flow.raiseTop(tx, p.position)
			p.flow.unsyncedBytes -= p.bytes
			o.dropOldest(tx, p.flow)
			o.engine.grew(tx, p.flow)
			o.noteLocalWork(p.flow.box)
		}
	})
}

// shrank follows up when one of this site's outboxes has let messages go.
func (o *Origin) shrank(tx *store.Tx, box *outbox) {
	for len(box.flows) > 0 {
		f := box.flows[0]
		if f.Epoch == o.config.Epoch || f.floor.Position < f.written {
			break
		}
		box.closed.accepted += f.written / wire.Stride
		box.closed.dropped += f.floor.Missed
		box.closed.released += f.released
		box.closed.damaged += f.floor.Damaged
		box.last = f.ending()
		box.save(tx)
		o.engine.removeFlow(tx, f)
	}
	if box.wantRoom {
		limit := box.lane.rule.Backlog.MaxBytes
		if box.limitedBytes() <= limit-limit/8 {
			box.wantRoom = false
			o.config.Room(tx)
			o.engine.Retry(tx)
		}
	}
	if pool := box.lane.outboxes[Anywhere]; pool != nil && pool != box {
		o.noteLocalWork(pool)
	}
}
