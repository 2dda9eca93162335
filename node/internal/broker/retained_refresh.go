package broker

import (
	"context"

	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// Follow queues the retained values that a binding matches, as Queue does, and keeps the binding's queue up to date from then on.
func (f *RetainedFeed) Follow(ctx context.Context, c *Client, spec routing.BindingSpec) error {
	c.broker.store.Update(func(tx *store.Tx) {
		if source := c.vhost.table.Exchanges[spec.Source]; source != nil {
			if found := source.Outgoing[spec.Identity()]; found != nil && !found.WantsRetained {
				found.WantsRetained = true
				found.Save(tx)
			}
		}
	})
	return f.Queue(ctx, c, spec.Source, spec.Key, spec.Target, MarkRetained(spec))
}

// refreshes lists the keys whose subscribers did not get the retained value last: it came without
// its message, or a message that lost to it came later. Those that asked for retained values get
// a copy of it when the transaction ends, so a backlog of old messages costs one copy for each batch.
type refreshes struct {
	keys []retainedKey // in the order in which they first fell due
	due  map[retainedKey]bool
}

type retainedKey struct {
	vhost         *vhost
	exchange, key string
}

func (r *Plan) retainedKey() retainedKey {
	return retainedKey{r.vhost, r.Message.Exchange, r.Message.Key}
}

func (all *refreshes) add(key retainedKey) {
	if !all.due[key] {
		put(&all.due, key, true)
		all.keys = append(all.keys, key)
	}
}

func (all *refreshes) cancel(key retainedKey) { delete(all.due, key) }

// flush stops at a copy that the disk has no room for. The broker calls it again when there is.
func (all *refreshes) flush(tx *store.Tx) {
	for ; len(all.keys) > 0; all.keys = all.keys[1:] {
		if key := all.keys[0]; all.due[key] {
			if !key.refresh(tx) {
				return
			}
			all.cancel(key)
		}
	}
	all.keys, all.due = nil, nil
}

func (k retainedKey) refresh(tx *store.Tx) (done bool) {
	source, s := k.vhost.table.Exchanges[k.exchange], k.vhost.retained(tx)
	current := s.Find(k.exchange, k.key)
	if source == nil || current == nil || len(source.Outgoing) == 0 {
		return true
	}
	if !k.vhost.broker.MayMove(tx, current.Bytes) {
		return false
	}
	value, ok := s.Value(tx, current)
	if !ok {
		return true
	}
	if !current.Live(tx.Now()) { // the copy says that there is no value, as a clear does
		value.Message.Body, value.Born = nil, tx.Now()
	}
	value.Message.DropInstructions()
	value.Message.RoutingHeader, value.Message.Retain = nil, true
	MarkRetained(routing.BindingSpec{})(&value.Message)
	r := k.vhost.broker.newPlan(tx, k.vhost, value.Message, value.Born)
	r.Source = FromSite
	_ = r.Parse()    // they were checked when it was routed
	r.MoreKeys = nil // a retained value has one key
	r.EnterBindings(k.exchange, func(each *binding) bool { return each.WantsRetained || each.Queue.session != nil })
	for _, queue := range r.Queues {
		queue.enqueue(tx, r)
	}
	if len(r.Queues) > 0 {
		k.vhost.spendDisk(r)
	}
	return true
}
