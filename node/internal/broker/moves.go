package broker

import (
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// Watch finds a queue, or returns nil. Until the next Adopt, the outlet hears of every change to it.
func (b *Broker) Watch(_ *store.Tx, vhostName, name string) *Queue {
	host := b.vhosts[vhostName]
	if host == nil || host.queues[name] == nil || host.queues[name].spec.Is(routing.Stream) {
		return nil
	}
	queue := host.queues[name]
	queue.watched = true
	return queue
}

// Name is the queue's name within its vhost.
func (q *Queue) Name() string { return q.spec.Name }

// Move offers the next ready message to take, and removes it if take accepts.
// Whatever take writes is in the same record, so the message is never in both places or in neither.
func (q *Queue) Move(tx *store.Tx, take func(message message.Message, born time.Duration) bool) bool {
	head, ok := q.liveHead(tx, tx.Now())
	if !ok {
		return false
	}
	message, ok := q.read(tx, head.Entry)
	if !ok {
		q.dropIfDamaged(tx, head) // the outlet hears of that change, and asks again
		return false
	}
	message.Seen, message.Returns = message.Seen || q.seen(head), q.returns[head.Key]
	if !take(message, head.Born) {
		return false
	}
	q.pass(head)
	q.remove(tx, head.band, head.Key)
	q.touch()
	return true
}

// Credit reports how much work the queue has, and how much its consumers could take.
func (q *Queue) Credit(*store.Tx) queue.Credit {
	appetite := queue.Credit{Consumers: len(q.consumers), Ready: q.ready()}
	for _, each := range q.candidates() {
		if each.spec.Selector == nil { // it might want none of what another site would send
			appetite.FreeSlots = min(appetite.FreeSlots+each.freeSlots(), maxUnacked)
		}
	}
	return appetite
}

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
