package lanes

import (
	"errors"
	"slices"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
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
	link    *link  // nil once the session is over
	flow    *flow  // if we relay it
	epoch   *epoch // if it ends here
	attempt uint64
	verdict wire.Verdict
	owed    bool

	// How the flow stood after the last range; if it ends here, the last that is on disk.
	held, heldTag uint64
	acked         wire.Progress
}

func (g *inboundFlow) changed() {
	if l := g.link; l != nil && !g.owed {
		g.owed = true
		l.owed = append(l.owed, g)
		l.wakeReceipts()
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
	if !e.network.Relays[peer] {
		batch.Via = nil // only a relay can vouch for others
	}
	copies := relayCopies{batch: batch}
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
		g.attempt = span.Attempt
		switch {
		case g.verdict == wire.Wait:
		case batch.Origin != peer && !e.network.Relays[peer]:
			g.verdict = wire.Wait // until a topology lets it speak for others
		case batch.Origin == e.config.Site && span.To == e.config.Site:
			g.verdict = wire.Wait // what a site sends itself crosses no link, and its host does not check it
		case g.epoch == nil && g.flow == nil && !e.admits(laneKey{batch.Origin, batch.Lane}):
			g.verdict = wire.Wait
		case span.To == e.config.Site:
			var finished bool
			if g.verdict, finished = e.Inboxes.arrive(tx, g, batch, span); !finished {
				batch.Ranges = batch.Ranges[i:]
				return ErrUnfinished
			}
		case e.mayRelay(span.To):
			g.verdict = e.relay.take(tx, g, &copies, span)
		default:
			g.verdict = wire.Wait
		}
		if g.verdict == wire.Wait {
			l.waiting[g] = struct{}{}
		}
		if g.epoch == nil {
			if f := g.flow; f != nil && (f.top > span.Through || g.verdict != wire.Taking) {
				g.held, g.heldTag = f.top, f.tagAt(tx, f.top) // the sender will resume from there
			}
			g.changed()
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
			g.changed()
		})
	}
	return nil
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
			receipt.Held, receipt.Acked = g.held, g.acked
		case g.flow != nil:
			receipt.Held, receipt.Acked = g.flow.top, g.flow.floor
			receipt.CreditBytes = uint64(min(max(e.relay.room(g.flow), 0), windowBytes))
		}
		if receipt.Held == g.held {
			receipt.HeldTag = g.heldTag
		}
		if g.verdict == wire.Resend {
			receipt.CreditBytes = min(receipt.CreditBytes, firstWindowBytes) // it may well be refused again
		}
		receipts = append(receipts, receipt)
	}
	l.owed = slices.Delete(l.owed, 0, count)
	return receipts
}
