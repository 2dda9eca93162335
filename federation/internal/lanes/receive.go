package lanes

import (
	"errors"
	"slices"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/federation/internal/signing"
	"github.com/ferrymq/ferry/store"
)

// maxInboundBytes bounds the memory that a session spends on the flows that its neighbour has named.
// A session that reaches it ends, and the next starts with only those that are in use.
const maxInboundBytes = 256 << 20

var errTooManyFlows = errors.New("it has named more flows than one session keeps; the link will start afresh")

// inboundFlowBytes is roughly what an inbound flow takes.
func (k flowKey) inboundFlowBytes() int { return 384 + len(k.Origin) + len(k.Lane) + len(k.to) }

// inboundFlow is a flow as one neighbour sends it to us. Its receipt is made from the
// present state when the link can take it, so receipts never pile up.
type inboundFlow struct {
	flowKey
	link      *link  // nil once the session is over
	flow      *flow  // if we relay it
	epoch     *epoch // if it ends here
	attempt   uint64
	verdict   wire.Verdict
	owed      bool
	toldFloor uint64 // in this attempt

	// How the flow stood after the last range; if it ends here, the last that is on disk.
	held, heldTag uint64
	acked         wire.Progress
}

// maxOwedMessages is how many messages a receipt may wait to cover. A federated queue's credit counts them as on their way.
const maxOwedMessages = 32

func (g *inboundFlow) changed() { g.owe(false) }

func (g *inboundFlow) owe(mayWait bool) {
	l := g.link
	if l == nil || g.owed && l.owesUrgently {
		return
	}
	if !g.owed {
		g.owed, l.owed = true, append(l.owed, g)
	}
	l.owesUrgently = l.owesUrgently || !mayWait || l.owedMessages >= maxOwedMessages
	l.wakeReceipts()
}

// ReceiptsMayWait reports whether a neighbour is owed receipts, but none that it needs in order to go on.
func (e *Engine) ReceiptsMayWait(peer string) bool {
	l := e.links[peer]
	return l != nil && len(l.owed) > 0 && !l.owesUrgently
}

func (g *inboundFlow) waits() bool { return g.verdict == wire.Wait || g.verdict == wire.Doubting }

func (g *inboundFlow) bind(f *flow) {
	if g.flow == nil && f != nil {
		g.flow, f.inboundFlows = f, append(f.inboundFlows, g)
	}
}

// dismiss detaches an inbound flow from a flow that is being removed.
func (l *link) dismiss(g *inboundFlow) {
	g.flow, g.verdict = nil, wire.Resend
	delete(l.waiting, g)
	delete(l.inboundFlows, g.flowKey)
	l.inboundFlowBytes -= g.inboundFlowBytes()
}

// ErrUnfinished says that a batch's messages go into too many queues for one transaction.
var ErrUnfinished = errors.New("the batch has been taken in part")

// Receive takes in a batch from a neighbour.
// After ErrUnfinished, call it again with the same batch in another transaction. After any other error, the session must end.
func (e *Engine) Receive(tx *store.Tx, peer string, batch *wire.Batch) error {
	l := e.links[peer]
	if l == nil {
		return nil
	}
	batch.Via = e.believedVia(peer, batch)
	copies := relayCopies{batch: batch}
	l.owedMessages += len(batch.Pieces)
	for i := range batch.Ranges {
		span := &batch.Ranges[i]
		key := flowKey{batch.Stream, span.To}
		g := l.inboundFlows[key]
		if g == nil {
			if l.inboundFlowBytes += key.inboundFlowBytes(); l.inboundFlowBytes > maxInboundBytes {
				return errTooManyFlows
			}
			g = &inboundFlow{flowKey: key, link: l}
			l.inboundFlows[key] = g
		}
		if span.Attempt < g.attempt || span.Attempt == g.attempt && g.verdict != wire.Taking {
			continue // sent before the neighbour heard our answer
		}
		mayWait := batch.Trickle && !batch.Hurry && span.Attempt == g.attempt
		if span.Attempt != g.attempt {
			g.attempt, g.toldFloor = span.Attempt, 0
		}
		if !g.waits() {
			var finished bool
			if g.verdict, finished = e.take(tx, g, &copies, span); !finished {
				batch.Ranges = batch.Ranges[i:]
				return ErrUnfinished
			}
		}
		if g.waits() {
			l.waiting[g] = struct{}{}
		}
		if mayWait = mayWait && g.verdict == wire.Taking; g.epoch == nil {
			if f := g.flow; f != nil && (f.top > span.Through || g.verdict != wire.Taking) {
				g.held, g.heldTag = f.top, f.tagAt(tx, f.top) // the sender will resume from there
			}
			g.owe(mayWait)
			continue
		}
		// A receipt tells only of what is on disk. Were it to say that more is
		// held, the neighbour would send nothing further and never hear of the rest.
		held, acked := g.epoch.position, g.epoch.progress()
		var heldTag uint64
		if held != acked.Position {
			heldTag = g.epoch.lastTag(tx)
		}
		tx.AfterSync(func(*store.Tx) {
			g.held, g.heldTag, g.acked = held, heldTag, acked
			g.owe(mayWait)
		})
	}
	return nil
}

// take gives a range to the inboxes or the relay, as far as it can be believed.
func (e *Engine) take(tx *store.Tx, g *inboundFlow, copies *relayCopies, span *wire.Range) (verdict wire.Verdict, finished bool) {
	batch, peer, here := copies.batch, g.link.peer, span.To == e.config.Site
	direct, empty := here && batch.Origin == peer, span.From == span.Through
	if !direct && !span.FloorVerified {
		span.Floor = wire.Progress{}
	}
	switch {
	case !e.MayCarry(peer, batch.Origin, span.To):
		return wire.Wait, true // until a topology allows it
	case batch.Origin == e.config.Site && here:
		return wire.Wait, true // what a site sends itself crosses no link, and its host does not check it
	case direct:
	case empty && span.Floor.Position == 0:
		// Anybody can make up such a probe, so it leaves nothing behind.
		if in := e.Inboxes.byLane[laneKey{batch.Origin, batch.Lane}]; !here {
			g.bind(e.flows[g.flowKey])
		} else if in != nil {
			g.epoch = in.find(batch.Epoch)
		}
		return wire.Taking, true
	case empty:
	case !span.Verified || !e.config.Signer.Accepts(batch.Origin, signing.KeyID(span.Tree.Signature)):
		e.doubt(g.link, batch.Origin)
		return wire.Doubting, true // its key may yet become known
	case here && span.Tree.Version > e.network.Version:
		return wire.Doubting, true // a relay that hides a topology must not have the messages judged and routed by an older one
	default:
		delete(g.link.doubted, batch.Origin)
	}
	switch {
	case g.epoch == nil && g.flow == nil && !e.admits(laneKey{batch.Origin, batch.Lane}):
		return wire.Wait, true
	case here:
		return e.Inboxes.arrive(tx, g, batch, span, direct)
	}
	return e.relay.take(tx, g, copies, span), true
}

// NextReceipts appends the receipts that a neighbour is owed, up to one frame of them.
func (e *Engine) NextReceipts(peer string, receipts []wire.Receipt) []wire.Receipt {
	l := e.links[peer]
	if l == nil {
		return receipts
	}
	count := min(len(l.owed), wire.MaxReceipts)
	for _, g := range l.owed[:count] {
		g.owed = false
		receipt := wire.Receipt{Stream: g.Stream, To: g.to, Attempt: g.attempt, Verdict: g.verdict, CreditBytes: windowBytes}
		switch {
		case g.epoch != nil:
			receipt.Held, receipt.Acked, receipt.Own = g.held, g.acked, true
		case g.flow != nil:
			receipt.Held, receipt.Own = g.flow.top-g.flow.base.Position, g.flow.signsFloor()
			if receipt.Acked, receipt.Signature = g.flow.provenFloor(); !g.flow.isOwn() {
				receipt.CreditBytes = uint64(min(max(e.relay.room(g.flow), 0), windowBytes))
			}
		}
		if direct := g.epoch != nil && g.Origin == peer; !direct && receipt.Acked.Position <= g.toldFloor {
			receipt.Acked, receipt.Signature = wire.Progress{}, nil // a signature is worth sending once
		}
		g.toldFloor = max(g.toldFloor, receipt.Acked.Position)
		if receipt.Held == g.held {
			receipt.HeldTag = g.heldTag
		}
		switch g.verdict {
		case wire.Resend:
			receipt.CreditBytes = min(receipt.CreditBytes, firstWindowBytes) // it may well be refused again
		case wire.Doubting:
			receipt.CreditBytes = 0
		}
		receipts = append(receipts, receipt)
	}
	l.owed = slices.Delete(l.owed, 0, count)
	l.owesUrgently, l.owedMessages = len(l.owed) > 0, 0
	return receipts
}
