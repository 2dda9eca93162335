package lanes

import (
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/store"
)

// Credit: the most that one flow may have on its way, and what it gets until it hears from the receiver.
const (
	windowBytes      = 32 << 20
	firstWindowBytes = 1 << 20
)

// A flow that makes no progress asks again. Links lose nothing, so this is only a safety net, and it backs off.
const (
	firstTimeout = time.Minute
	maxTimeout   = time.Hour
)

type sendState int

const (
	detached  sendState = iota
	mustProbe           // ask what the neighbour holds
	probing             // wait for the answer
	sending
	waiting // the neighbour is full, and will say when it is not
)

// sender is how far a flow has been sent on its link.
type sender struct {
	link      *link
	track     *track
	state     sendState
	attempt   uint64 // tells the answers to this try from those to earlier ones
	cursor    uint64
	toldFloor uint64 // the neighbour knows of it, in this attempt

	creditBytes   uint64
	inFlight      []flight
	inFlightBytes uint64

	quietSince time.Duration // 0: there has been progress since the last check
	timeout    time.Duration
}

type flight struct{ through, bytes uint64 }

func (e *Engine) startAttempt(f *flow, state sendState, from uint64) {
	e.attempts++
	f.state, f.attempt, f.cursor = state, e.attempts, max(from, f.floor.Position)
	f.creditBytes, f.inFlight, f.inFlightBytes, f.toldFloor = firstWindowBytes, f.inFlight[:0], 0, 0
}

// grew says that a flow may have more to send.
func (e *Engine) grew(tx *store.Tx, f *flow) {
	f.noteWaiting(tx)
	if f.link != nil && f.floor.Position < f.top && e.checkAt == 0 {
		e.checkAt = tx.Now() + firstTimeout
		e.config.Wake()
	}
	f.schedule()
}

func (f *flow) noteWaiting(tx *store.Tx) {
	if f.waitsSince == 0 && f.floor.Position+wire.Stride <= f.top {
		f.waitsSince = max(tx.Now(), 1)
	}
}

// sent notes that a range has gone into a batch.
func (f *flow) sent(through, bytes uint64) {
	f.cursor, f.offered = through, max(f.offered, through)
	f.inFlight = append(f.inFlight, flight{through, bytes})
	f.inFlightBytes += bytes
}

func (f *flow) schedule() {
	if f.state == mustProbe || f.state == sending && f.cursor < f.top {
		f.link.enqueue(f.track)
	}
}

// resumeAt is where a receipt lets the sender go on from. Unless the neighbour's last piece is known
// to be this site's own, it is sent again, so that the neighbour sees whether the two have one history.
func (f *flow) resumeAt(tx *store.Tx, r wire.Receipt) uint64 {
	if r.HeldTag != 0 && r.HeldTag == f.tagAt(tx, r.Held) {
		return r.Held
	}
	return min(max(r.Held, 1)-1, f.top)
}

// heard notes that the neighbour needs nothing up to a position.
func (f *flow) heard(held uint64) {
	f.cursor = max(f.cursor, f.floor.Position)
	landed := 0
	for ; landed < len(f.inFlight) && f.inFlight[landed].through <= held; landed++ {
		f.inFlightBytes -= f.inFlight[landed].bytes
	}
	if f.inFlight = f.inFlight[landed:]; landed > 0 {
		f.link.acceptances++
	}
	if landed > 0 || held >= f.top && f.floor.Position == f.top {
		f.quietSince, f.timeout = 0, 0
	}
}

// Receipts takes in what a neighbour has said.
func (e *Engine) Receipts(tx *store.Tx, peer string, receipts []wire.Receipt) {
	for _, receipt := range receipts {
		f := e.flows[flowKey{receipt.Stream, receipt.To}]
		if f == nil || receipt.To != peer && !e.network.Relays[peer] {
			continue
		}
		onLink := f.link != nil && f.link.peer == peer
		switch {
		case receipt.Acked.Position == 0:
		case !receipt.FloorVerified && (receipt.To != peer || !f.signsFloor()):
			receipt.Acked, f.askAgain = wire.Progress{}, true
			e.doubt(e.links[peer], f.to)
		case onLink:
			f.toldFloor = max(f.toldFloor, receipt.Acked.Position)
			delete(f.link.doubted, f.to)
		}
		if receipt = f.inbound(receipt); f.isOwn() && e.isForked(tx, f, receipt.Acked) {
			e.Origin.fork(tx, f)
			continue
		}
		answers := onLink && receipt.Attempt == f.attempt
		if answers {
			e.follow(tx, f, receipt)
		}
		if f.isOwn() {
			e.acknowledge(tx, f, receipt.Acked)
			continue
		}
		e.relay.raiseFloor(tx, f, receipt.Acked, receipt.Signature)
		if answers && f.lacksProof() && receipt.Held < f.floor.Position {
			e.relay.distrust(tx, f) // the next site has not got that far
		}
	}
}

func (e *Engine) follow(tx *store.Tx, f *flow, receipt wire.Receipt) {
	wasProbing, wasWaiting := f.state == probing, f.state == waiting
	switch receipt.Verdict {
	case wire.Wait:
		f.state = waiting
	case wire.Resend:
		e.startAttempt(f, sending, f.resumeAt(tx, receipt))
		if before := f.earlier(); before != nil && before.state == sending {
			e.startAttempt(before, mustProbe, before.floor.Position) // that may be what the neighbour lacks
		}
	default:
		if wasProbing {
			f.state = sending
		}
		if f.cursor < receipt.Held {
			f.cursor = max(f.cursor, f.resumeAt(tx, receipt))
		}
		f.heard(receipt.Held)
	}
	f.creditBytes = receipt.CreditBytes
	if wasProbing {
		f.link.enqueue(f.track)
	}
	for _, sibling := range f.box.flows {
		sibling.schedule()
	}
	if f.isOwn() && wasWaiting != (f.state == waiting) && len(e.Origin.local) > 0 {
		e.config.Wake() // another site may now be the one to choose
	}
}

func (e *Engine) checkProgress(now time.Duration) {
	e.checkAt = 0
	for _, f := range e.flows {
		if f.link == nil || f.floor.Position >= f.top {
			continue
		}
		e.checkAt = now + firstTimeout
		f.timeout = max(f.timeout, firstTimeout)
		switch {
		case f.floor.Position >= f.dueThrough():
			f.quietSince = 0
		case f.quietSince == 0:
			f.quietSince = now
		case now-f.quietSince >= f.timeout:
			f.quietSince, f.timeout = now, min(2*f.timeout, maxTimeout)
			e.startAttempt(f, mustProbe, f.floor.Position)
			f.schedule()
		}
	}
}
