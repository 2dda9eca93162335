package vhosts

import (
	"iter"
	"maps"

	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/store"
)

// A queue or an exchange with very many bindings is deleted in steps. Half of one would go on confirming messages
// that it no longer routes, so the first step marks its definition, and the next start finishes what a crash has cut short.

// DeleteQueueStep reports whether the queue is gone. Once it has been called, it must be repeated until then.
func (v *Vhost) DeleteQueueStep(tx *store.Tx, q *Queue, budget *quota.Step) (done bool) {
	if q.Deleted() || v.strip(tx, q, budget) {
		v.DeleteQueue(tx, q)
		return true
	}
	if !q.deleting {
		q.deleting = true
		q.Save(tx)
	}
	return false
}

// DeleteExchangeStep is DeleteQueueStep for an exchange.
func (v *Vhost) DeleteExchangeStep(tx *store.Tx, e *Exchange, budget *quota.Step) (done bool) {
	if len(e.Outgoing) <= quota.StepCost/quota.OneDefinition {
		v.DeleteExchange(tx, e)
		return true
	}
	if !e.Deleting {
		e.Deleting = true
		e.Save(tx)
	}
	v.unbindSome(tx, maps.Values(e.Outgoing), budget)
	return false
}

func (v *Vhost) finishDeletions(tx *store.Tx) {
	for _, q := range v.Queues {
		if q.deleting {
			v.DeleteQueue(tx, q)
		}
	}
	for _, e := range v.Table.Exchanges {
		if e.Deleting {
			v.DeleteExchange(tx, e)
		}
	}
}

// unbindSome removes as many of some bindings as a budget allows, and reports whether that was all.
func (v *Vhost) unbindSome(tx *store.Tx, bindings iter.Seq[*Binding], budget *quota.Step) (done bool) {
	for each := range bindings {
		if !budget.Take(quota.OneDefinition) {
			return false
		}
		v.Unbind(tx, each)
	}
	return true
}

// strip takes from a queue that is about to be deleted all that would make that one long transaction. It reports whether it is done.
func (v *Vhost) strip(tx *store.Tx, q *Queue, budget *quota.Step) (done bool) {
	// A few bindings go together with their queue, so that a crash leaves both or neither.
	const few = 64
	if len(q.Bindings) > few && !v.unbindSome(tx, maps.Keys(q.Bindings), budget) {
		return false
	}
	return q.ForgetReturns(tx, budget) && budget.Take(quota.OneDefinition*max(len(q.Bindings), 1))
}
