package vhosts

import (
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// refreshes lists the keys whose subscribers did not get the retained value last: it came without
// its message, or a message that lost to it came later. Those that asked for retained values get
// a copy of it when the transaction ends, so a backlog of old messages costs one copy for each batch.
type refreshes struct {
	keys []retainedKey // in the order in which they first fell due
	due  map[retainedKey]bool
}

type retainedKey struct {
	vhost         *Vhost
	exchange, key string
}

func (r *Plan) retainedKey() retainedKey {
	return retainedKey{r.Host, r.Message.Exchange, r.Message.Key}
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
	source, s := k.vhost.Table.Exchanges[k.exchange], k.vhost.Retained(tx)
	current := s.Find(k.exchange, k.key)
	if source == nil || current == nil || len(source.Outgoing) == 0 {
		return true
	}
	if !k.vhost.set.MayMove(tx, current.Bytes) {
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
	r, _ := k.vhost.Route(tx, value.Message, value.Born, FromSite) // it was checked when it was published
	r.MoreKeys = nil                                               // a retained value has one key
	r.EnterBindings(k.exchange, func(each *Binding) bool { return each.WantsRetained || each.Queue.Session != nil })
	r.deposit(tx)
	return true
}
