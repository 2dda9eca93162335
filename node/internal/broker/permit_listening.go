package broker

import (
	"maps"

	"github.com/ferrymq/ferry/store"
)

// listening is the bindings that a client has asked for, those of its subscriptions included.
type listening struct {
	bindings map[*binding]struct{}
	pruneAt  int // others may unbind them, so those that are gone are dropped at this count
}

func (l *listening) add(asked *binding) {
	if len(l.bindings) >= l.pruneAt {
		l.prune()
	}
	put(&l.bindings, asked, struct{}{})
}

func (l *listening) prune() {
	maps.DeleteFunc(l.bindings, func(each *binding, _ struct{}) bool { return each.source.outgoing[each.identity] != each })
	l.pruneAt = 2*len(l.bindings) + 16
}

// stopListening finds the queues that the client has bound to what it may no longer read.
// An exclusive one loses that binding. Any other keeps it, since other users may depend on it.
func (c *Client) stopListening(tx *store.Tx) (queues map[*Queue]bool) {
	c.listening.prune()
	for each := range c.listening.bindings {
		if each.queue == nil || c.mayListen(each.spec.Source, each.spec.Key) == nil {
			continue
		}
		put(&queues, each.queue, true)
		if delete(c.listening.bindings, each); each.queue.owner == c {
			c.vhost.unbind(tx, each)
		}
	}
	return queues
}
