package broker

import "github.com/ferrymq/ferry/node/internal/routing"

type exchange struct {
	spec        routing.ExchangeSpec
	vhost       *vhost
	declared    bool // by the topology
	routingPass uint64

	outgoing map[string]*binding // by identity
	incoming map[*binding]struct{}
	index    *routing.Index[*binding]
}

type binding struct {
	spec     routing.BindingSpec
	identity string
	source   *exchange
	queue    *Queue    // the target, or
	exchange *exchange // the target
	byClient bool
	declared bool // by the topology

	wantsRetained bool // a client has asked for its retained values
}

// reindex builds the lookup that suits the exchange's type.
func (e *exchange) reindex() {
	e.index = routing.NewIndex[*binding](e.spec.Type)
	for _, each := range e.outgoing {
		e.index.Add(&each.spec, each)
	}
}
