package lanes

import (
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// Anywhere is the destination of a message that any one of its lane's Choices may have.
const Anywhere = ""

// lane is a lane that starts here.
type lane struct {
	name     string
	rule     Rule
	outboxes map[string]*outbox // by destination
	sequence uint64             // the last piece's number in this epoch
	turn     int                // for round robin
}

func (e *Engine) ownLane(name string) *lane {
	found := e.own[name]
	if found == nil {
		found = &lane{name: name, rule: e.network.Rules[name], outboxes: map[string]*outbox{}}
		e.own[name] = found
	}
	return found
}

func (e *Engine) ownOutbox(l *lane, to string) *outbox {
	found := l.outboxes[to]
	if found == nil {
		found = &outbox{outboxKey: outboxKey{laneKey{e.config.Site, l.name}, to}, lane: l}
		l.outboxes[to] = found
	}
	return found
}

// Offer reports whether a lane has room for a message to each destination. If
// not, it gives the rule that applies, and Room is called once that may have changed.
func (e *Engine) Offer(laneName string, to []string, subject string, size int) (ok bool, rule topology.Overflow) {
	l := e.ownLane(laneName)
	if l.rule.ByKey {
		for _, box := range l.outboxes {
			if box.limitedBytes() > 0 && !e.isMember(box.to) {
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
		box := e.ownOutbox(l, site)
		// A message above the limit may go alone, and a newer value may always replace an older one.
		if bytes := box.limitedBytes(); bytes > 0 && bytes+int64(size) > limit.MaxBytes && !box.holds(subject) {
			box.wantRoom = true
			return false, limit.Overflow
		}
	}
	return true, limit.Overflow
}

// CountRejected records that a publisher was refused a message for these destinations.
func (e *Engine) CountRejected(tx *store.Tx, laneName string, to []string) {
	for _, site := range to {
		box := e.ownOutbox(e.ownLane(laneName), site)
		box.closed.rejected++
		box.save(tx)
	}
}

// Send puts a message on a lane, whatever Offer said.
func (e *Engine) Send(tx *store.Tx, laneName string, to []string, subject string, body store.Body, born time.Duration) {
	l := e.ownLane(laneName)
	if e.salt == 0 {
		e.salt = newSalt()
	}
	whole := [1]store.Body{body}
	first := l.sequence + 1
	l.sequence += 1 + uint64(body.Size()/wire.PieceBytes)
	for _, site := range to {
		pieces := whole[:]
		if body.Size() > wire.WholeBytes && site != Anywhere && site != e.config.Site {
			if e.cut.pieces == nil || e.cut.whole != body {
				e.cut.whole, e.cut.pieces = body, cutIntoPieces(tx, body)
			}
			pieces = e.cut.pieces
		}
		box := e.ownOutbox(l, site)
		if l.rule.Backlog.KeepLatest {
			e.supersede(tx, box, subject)
		}
		f := e.currentFlow(tx, box)
		f.written += wire.Stride
		f.addedBytes += int64(body.Size())
		f.unsyncedBytes += int64(body.Size())
		for i, piece := range pieces {
			position := f.written - uint64(len(pieces)-1-i)
			tx.Append(f.list, store.Entry{Key: position, Mark: wire.NewMark(first+uint64(i), e.salt, i > 0), Born: born, Body: piece})
		}
		if len(pieces) > 1 {
			f.leading += int64(len(pieces) - 1)
			f.save(tx)
		}
		if !f.unsynced {
			f.unsynced = true
			e.unsynced = append(e.unsynced, f)
		}
		if l.rule.Backlog != (topology.Backlog{}) {
			e.applyLimits(f, subject, born)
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
func (e *Engine) currentFlow(tx *store.Tx, box *outbox) *flow {
	previous := box.last
	if n := len(box.flows); n > 0 {
		newest := box.flows[n-1]
		if newest.Epoch == e.config.Epoch {
			return newest
		}
		previous = newest.ending()
	}
	f := e.addFlow(tx, box, e.config.Epoch)
	f.previous, f.priority = previous, box.lane.rule.Priority
	f.save(tx)
	e.attach(tx, f)
	return f
}

// releaseAfterSync ends every transaction: what Send added in it may leave once it is on disk.
func (e *Engine) releaseAfterSync(tx *store.Tx) {
	if len(e.unsynced) == 0 && len(e.replaced) == 0 {
		return
	}
	batch, replaced := make([]extent, len(e.unsynced)), e.replaced
	for i, f := range e.unsynced {
		batch[i] = extent{placed{f, f.written}, f.addedBytes}
		f.unsynced, f.addedBytes = false, 0
	}
	e.unsynced, e.replaced, e.cut, e.salt = e.unsynced[:0], nil, cutMessage{}, 0
	tx.AfterSync(func(tx *store.Tx) {
		e.skipReplaced(tx, replaced)
		for _, p := range batch {
			p.flow.raiseTop(tx, p.position)
			p.flow.unsyncedBytes -= p.bytes
			e.dropOldest(tx, p.flow)
			e.grew(tx, p.flow)
			e.noteLocalWork(p.flow.box)
		}
	})
}

// shrank follows up when one of this site's outboxes has let messages go.
func (e *Engine) shrank(tx *store.Tx, box *outbox) {
	for len(box.flows) > 0 {
		f := box.flows[0]
		if f.Epoch == e.config.Epoch || f.floor.Position < f.written {
			break
		}
		box.closed.accepted += f.written / wire.Stride
		box.closed.dropped += f.floor.Missed
		box.closed.released += f.released
		box.closed.damaged += f.floor.Damaged
		box.last = f.ending()
		box.save(tx)
		e.removeFlow(tx, f)
	}
	if box.wantRoom {
		limit := box.lane.rule.Backlog.MaxBytes
		if box.limitedBytes() <= limit-limit/8 {
			box.wantRoom = false
			e.config.Room(tx)
			e.Retry(tx)
		}
	}
	if pool := box.lane.outboxes[Anywhere]; pool != nil && pool != box {
		e.noteLocalWork(pool)
	}
}
