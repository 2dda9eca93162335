package broker

import (
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// Bindings lists the bindings from an exchange that only clients have made.
func (b *Broker) Bindings(_ *store.Tx, vhostName, name string) (bindings []routing.BindingSpec) {
	host := b.vhosts[vhostName]
	if host == nil || host.exchanges[name] == nil {
		return nil
	}
	for _, each := range host.exchanges[name].outgoing {
		if each.byClient && !each.declared {
			bindings = append(bindings, each.spec)
		}
	}
	return bindings
}

// EnterAlone routes the message through an exchange to its queues, and not on to other exchanges.
func (r *Plan) EnterAlone(name string) {
	through := r.vhost.exchanges[name]
	if through == nil {
		return
	}
	through.routingPass = r.vhost.broker.routingPass
	r.AnyKey(func(key string) bool {
		through.index.Find(key, r, func(found *binding) bool {
			if found.queue != nil && found.spec.Accepts(through.spec.Type, r) {
				r.reach(found.queue)
			}
			return false
		})
		return false
	})
}

// ExchangeType gives the type of an exchange in the message's vhost, or "".
func (r *Plan) ExchangeType(name string) string {
	if found := r.vhost.exchanges[name]; found != nil {
		return found.spec.Type
	}
	return ""
}
