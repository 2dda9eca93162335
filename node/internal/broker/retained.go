package broker

import (
	"iter"
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/retained"
	"github.com/ferrymq/ferry/store"
)

// Retained is the value that an exchange keeps for one routing key.
type Retained struct {
	Message  message.Message
	Age      time.Duration
	Revision retained.Revision
}

// Retained gives an exchange's values whose keys match a topic pattern, in the
// order of their keys. It reads them in steps, and holds no lock while the loop's body runs.
func (c *Client) Retained(exchange, pattern string) iter.Seq2[Retained, error] {
	return func(yield func(Retained, error) bool) {
		for from, more := "", true; more; {
			var some []Retained
			var err error
			c.broker.store.Update(func(tx *store.Tx) {
				from, more, err = c.matchRetained(tx, exchange, pattern, from, func(value Retained) { some = append(some, value) })
			})
			if err != nil {
				yield(Retained{}, err)
				return
			}
			for _, value := range some {
				if !yield(value, nil) {
					return
				}
			}
		}
	}
}

// matchRetained visits one step of the matching values from a key onwards, and says where to go on.
func (c *Client) matchRetained(tx *store.Tx, exchange, pattern, from string, visit func(Retained)) (next string, more bool, err error) {
	if err := c.rights().mayListen(exchange, pattern); err != nil {
		return "", false, err
	}
	if _, err := c.vhost.findExchange(exchange); err != nil {
		return "", false, err
	}
	next, more = c.vhost.retained(tx).Match(tx, exchange, pattern, from, func(value retained.Value) {
		value.Message.RoutingHeader = nil
		value.Message.DropInstructions()
		visit(Retained{Message: value.Message, Age: tx.Now() - value.Born, Revision: value.Revision})
	})
	return next, more, nil
}

// retained reads the vhost's retained keys from the store when they are first needed.
func (v *vhost) retained(tx *store.Tx) *retained.Store {
	if v.retainedStore == nil {
		v.retainedStore = retained.Open(tx, v.name, v.broker.site)
	}
	return v.retainedStore
}

// retainedSlot is what the vhost knows of the message's key, or nil.
func (r *Plan) retainedSlot(tx *store.Tx) *retained.Slot {
	return r.vhost.retained(tx).Find(r.Message.Exchange, r.Message.Key)
}

// planFor starts a plan for a retained value.
func (v *vhost) planFor(tx *store.Tx, value retained.Value) *Plan {
	r := v.broker.newPlan(tx, v, value.Message, value.Born)
	r.Revision = value.Revision
	return r
}

// planForSlot is planFor with the value of a slot. It returns nil if that cannot be read.
func (v *vhost) planForSlot(tx *store.Tx, slot *retained.Slot) *Plan {
	if value, ok := v.retained(tx).Value(tx, slot); ok {
		return v.planFor(tx, value)
	}
	return nil
}

// After gives a number above an earlier one, whatever the clock says. The clock
// only helps to order what two sites did without knowing of each other.
func (b *Broker) After(earlier uint64) uint64 { return max(earlier+1, b.wallMillis()) }

func (b *Broker) wallMillis() uint64 { return uint64(max(b.store.WallClock().UnixMilli(), 0)) }

// revise gives a client's retained message a revision later than any of its key that this site has seen.
func (r *Plan) revise(tx *store.Tx) error {
	if r.Message.Exchange == "" {
		return errs.Newf(errs.PreconditionFailed, "the default exchange retains no values; publish to another")
	}
	_, earlier := r.vhost.retained(tx).Latest(tx, r.Message.Exchange, r.Message.Key)
	// One number is left free, for a will that comes between the two.
	r.Revision = retained.Revision{Number: r.vhost.broker.After(earlier + 1), Site: r.vhost.broker.site}
	return nil
}

// retain keeps a placed message as its key's value, unless a later one is there. It comes before the message is stored.
func (r *Plan) retain(tx *store.Tx) {
	b, exchange := r.vhost.broker, r.vhost.table.Exchanges[r.Message.Exchange]
	if exchange == nil || !slices.Contains(r.Exchanges, r.Message.Exchange) {
		return
	}
	s, transient := r.vhost.retained(tx), !exchange.Spec.Durable
	b.Retention.refreshes.cancel(r.retainedKey())
	switch old, _ := s.Latest(tx, r.Message.Exchange, r.Message.Key); {
	case old != nil && old.Revision.Compare(r.Revision) > 0:
		r.Message.Retain = false // it is still delivered, but nobody may take it for the value
		b.Retention.refreshes.add(r.retainedKey())
	case old != nil && old.Has(r.Revision):
	case r.Source == FromSite && !s.Fits(&r.Message):
		s.PutPlaceholder(tx, retained.Value{Message: r.Message, Revision: r.Revision, Born: r.Born}, transient)
		b.observer.QueueChanged(tx) // the forwarder then starts to watch for room
	default:
		s.Put(tx, &retained.Value{Message: r.Message, Revision: r.Revision, Born: r.Born}, r.Stored(tx), transient)
	}
	r.lasting = r.lasting || !transient
	r.mustSync = r.mustSync || !transient && r.Message.Persistent && r.asksForSync()
}
