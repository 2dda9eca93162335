package forward

import (
	"iter"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/forward/guard"
	"github.com/ferrymq/ferry/node/internal/forward/header"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/vhosts"
)

// maxPrepared bounds the memory of a batch, at about 1.5 KiB for each message.
const maxPrepared = 4096

// batch holds the arrivals that one link has prepared.
type batch struct {
	arrivals []*header.Arrival
	guard    guard.Early
}

// Prepare decodes, checks and routes the messages that a link is about to deliver, with no lock. It changes nothing,
// so it does no harm to prepare a repeat. Whatever it passes over, or finds any fault with, Deliver takes from the start.
func (f *Forwarder) Prepare(deliveries iter.Seq2[federation.Delivery, *any]) (done func()) {
	b, _ := f.batches.Get().(*batch)
	if b == nil {
		b = new(batch)
	}
	rules, used, examined := f.rules.Load(), 0, 0
	for delivery, prepared := range deliveries {
		if rules == nil || !header.IsRuleLane(delivery.Lane) || used == maxPrepared || examined >= vhosts.StepBindings {
			break
		}
		if used == len(b.arrivals) {
			b.arrivals = append(b.arrivals, new(header.Arrival))
		}
		a := b.arrivals[used]
		// A request's properties change when it gets its reply address, and selectors may read them.
		if a.DecodeAfter(b.arrivals[max(used-1, 0)], delivery) != nil || props.HasReplyTo(a.Message.Properties) {
			continue
		}
		if b.guard.Admits(f.guard, rules, a) && f.route(nil, a) == "" {
			a.AdmittedBy, *prepared = rules, a
			used, examined = used+1, examined+a.Plan.Examined
		}
	}
	return func() { f.batches.Put(b) }
}
