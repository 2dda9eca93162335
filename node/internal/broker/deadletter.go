package broker

import (
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/node/internal/deadletter"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/parking"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/replyto"
	"github.com/ferrymq/ferry/store"
)

// publishDeadLetter publishes a dead letter to its queue's dead-letter exchange, and parks it if that takes it nowhere.
// It does nothing, and reports false, if the disk has no room for all its copies.
func (b *Broker) publishDeadLetter(tx *store.Tx, dead queue.DeadLetter) (copies int, done bool) {
	r, obstacle := b.routeDeadLetter(tx, dead)
	if r == nil {
		return b.plan.Copies, true
	}
	if obstacle == "" {
		cyclic := r.leaveOutCycles()
		switch outcome := b.Commit(tx, r); {
		case outcome == Placed || outcome == MustWait:
			return b.plan.Copies, outcome == Placed
		case outcome == Rejected:
			obstacle = "is too large for the number of rules that lead on from its exchange"
		case cyclic:
			obstacle = obstacleCycle
		default:
			if obstacle = r.unroutedDeadLetter(); obstacle == "" {
				b.parking.CountUnrouted()
				return b.plan.Copies, true
			}
		}
	}
	deadletter.Forgive(&r.Message)
	reason := fmt.Sprintf("it died in queue %q (%s), and %s", dead.From.Queue, dead.Reason, obstacle)
	r.Park(tx, parking.Label{Reason: reason, Origin: b.site, Local: true, DiedIn: dead.From.Queue, OwnKey: dead.Message.Key})
	return b.plan.Copies, true
}

const obstacleCycle = "would go round a cycle of queues for ever"

// unroutedDeadLetter says why a dead letter has reached no queue and no site, or "" if that is intended.
func (r *Plan) unroutedDeadLetter() (obstacle string) {
	switch rule := r.unroutedRule(); {
	case rule == DropUnrouted || rule == NoDemand:
		return ""
	case r.Message.Exchange == "":
		return fmt.Sprintf("there is no queue %q", r.Message.Key)
	}
	return NoRoute(r.Message.Exchange)
}

// routeDeadLetter readdresses a dead letter and finds its queues. An obstacle is a reason to park it.
// The plan is nil if the message cannot be read.
func (b *Broker) routeDeadLetter(tx *store.Tx, dead queue.DeadLetter) (r *Plan, obstacle string) {
	var seal string
	if b.site != "" {
		seal = replyto.Seal(tx, dead.From.Vhost, deadletter.Address(dead.From.Queue, ""))
	}
	m, cyclic, err := deadletter.Prepare(dead, b.site, seal, b.store.WallClock())
	if err != nil {
		return nil, ""
	}
	r = b.newPlan(tx, b.vhosts[dead.From.Vhost], m, tx.Now())
	r.Source = FromDeadLetter
	_ = r.Parse() // it was checked when it was first routed
	switch {
	case cyclic:
		return r, obstacleCycle
	case !r.Enter(m.Exchange):
		return r, fmt.Sprintf("there is no exchange %q", m.Exchange)
	}
	return r, ""
}

// leaveOutCycles keeps a dead letter out of the queues where it has died with no consumer rejecting it since, and reports whether there were any.
func (r *Plan) leaveOutCycles() bool {
	record, before := deadletter.ReadRecord(r.Properties().Headers), len(r.Queues)
	r.Queues = slices.DeleteFunc(r.Queues, func(q *Queue) bool {
		return record.DiedIn(deadletter.IDOf(r.vhost.broker.site, r.vhost.name, q.Spec.Name))
	})
	return len(r.Queues) < before
}

// DiedHere reports whether a message from another site is a dead letter of this site's queue, on its way back.
func (b *Broker) DiedHere(tx *store.Tx, vhostName, queue string, message *message.Message) bool {
	host := b.vhosts[vhostName]
	if host == nil || !message.Instructed {
		return false
	}
	properties, err := props.Decode(message.Properties)
	return err == nil && replyto.Sealed(tx, vhostName, deadletter.Address(queue, deadletter.ReadRecord(properties.Headers).Seal))
}
