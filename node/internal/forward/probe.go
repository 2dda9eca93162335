package forward

import (
	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/forward/guard"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
)

// Probe says what Deliver would do with a message, and changes nothing.
func (f *Forwarder) Probe(tx *store.Tx, delivery federation.Delivery) federation.Finding {
	a := &f.arrival
	if err := a.Decode(delivery); err != nil {
		return federation.Finding{Refusal: err.Error()}
	}
	if delivery.Origin != f.here.Name && !f.guard.Admits(tx, a) {
		return federation.Finding{Refusal: guard.ReasonRefused}
	}
	if obstacle := f.enter(tx, a); obstacle != "" {
		return federation.Finding{Refusal: obstacle}
	}
	found := f.planner.Foresee(tx, &a.Plan)
	switch {
	case len(found.Queues)+len(found.Onward) > 0:
	case !a.Header.Moved && !a.Served:
		found.Refusal = f.planner.DeadEnd(a)
	case a.Header.Moved && !f.here.View(f.here.Name).DropsUnrouted(&a.Plan):
		found.Refusal = noBinding(a.Message.Exchange)
	}
	return found
}

// Foresee says where a routed message would go from this site, and changes nothing.
func (f *Forwarder) Foresee(tx *store.Tx, plan *vhosts.Plan) federation.Finding {
	return f.planner.Foresee(tx, plan)
}
