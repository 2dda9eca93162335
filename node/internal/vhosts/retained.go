package vhosts

import (
	"slices"

	"github.com/ferrymq/ferry/node/internal/errs"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/retained"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// Retained reads the vhost's retained keys from the store when they are first needed.
func (v *Vhost) Retained(tx *store.Tx) *retained.Store {
	if v.retainedStore == nil {
		v.retainedStore = retained.Open(tx, v.Name, v.set.site)
	}
	return v.retainedStore
}

// retainedSlot is what the vhost knows of the message's key, or nil.
func (r *Plan) retainedSlot(tx *store.Tx) *retained.Slot {
	return r.Host.Retained(tx).Find(r.Message.Exchange, r.Message.Key)
}

// planFor starts a plan for a retained value.
func (v *Vhost) planFor(tx *store.Tx, value retained.Value) *Plan {
	r := v.set.newPlan(tx, v, value.Message, value.Born)
	r.Revision = value.Revision
	return r
}

// planForSlot is planFor with the value of a slot. It returns nil if that cannot be read.
func (v *Vhost) planForSlot(tx *store.Tx, slot *retained.Slot) *Plan {
	if value, ok := v.Retained(tx).Value(tx, slot); ok {
		return v.planFor(tx, value)
	}
	return nil
}

// After gives a number above an earlier one, whatever the clock says. The clock
// only helps to order what two sites did without knowing of each other.
func (set *Set) After(earlier uint64) uint64 { return max(earlier+1, set.WallMillis()) }

// WallMillis reads the wall clock.
func (set *Set) WallMillis() uint64 { return uint64(max(set.store.WallClock().UnixMilli(), 0)) }

// Revise gives a client's retained message a revision later than any of its key that this site has seen.
func (r *Plan) Revise(tx *store.Tx) error {
	if r.Message.Exchange == "" {
		return errs.Newf(errs.PreconditionFailed, "the default exchange retains no values; publish to another")
	}
	_, earlier := r.Host.Retained(tx).Latest(tx, r.Message.Exchange, r.Message.Key)
	// One number is left free, for a will that comes between the two.
	r.Revision = retained.Revision{Number: r.Host.set.After(earlier + 1), Site: r.Host.set.site}
	return nil
}

// retain keeps a placed message as its key's value, unless a later one is there. It comes before the message is stored.
func (r *Plan) retain(tx *store.Tx) {
	set, exchange := r.Host.set, r.Host.Table.Exchanges[r.Message.Exchange]
	if exchange == nil || !slices.Contains(r.Exchanges, r.Message.Exchange) {
		return
	}
	s, transient := r.Host.Retained(tx), !exchange.Spec.Durable
	set.Retention.refreshes.cancel(r.retainedKey())
	switch old, _ := s.Latest(tx, r.Message.Exchange, r.Message.Key); {
	case old != nil && old.Revision.Compare(r.Revision) > 0:
		r.Message.Retain = false // it is still delivered, but nobody may take it for the value
		set.Retention.refreshes.add(r.retainedKey())
	case old != nil && old.Has(r.Revision):
	case r.Source == FromSite && !s.Fits(&r.Message):
		s.PutPlaceholder(tx, retained.Value{Message: r.Message, Revision: r.Revision, Born: r.Born}, transient)
		set.observer.QueueChanged(tx) // the forwarder then starts to watch for room
	default:
		s.Put(tx, &retained.Value{Message: r.Message, Revision: r.Revision, Born: r.Born}, r.Stored(tx), transient)
	}
	r.Lasting = r.Lasting || !transient
	r.MustSync = r.MustSync || !transient && r.Message.Persistent && r.asksForSync()
}

// MarkRetained is the edit that keeps the values which pass a binding's selector, and gives them HeaderRetained.
func MarkRetained(binding routing.BindingSpec) func(*message.Message) bool {
	mark := props.AppendFields(nil, props.Table{{Name: message.HeaderRetained, Value: true}})
	return func(msg *message.Message) bool {
		if binding.Where != nil && !binding.Where.Matches(&message.Parsed{Message: *msg}) {
			return false
		}
		msg.Properties = props.AppendWithHeaders(nil, msg.Properties, mark)
		return true
	}
}
