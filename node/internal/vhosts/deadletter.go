package vhosts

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
func (set *Set) publishDeadLetter(tx *store.Tx, dead queue.DeadLetter) (copies int, done bool) {
	r, obstacle := set.routeDeadLetter(tx, dead)
	if r == nil {
		return set.plan.Copies, true
	}
	if obstacle == "" {
		cyclic := r.leaveOutCycles()
		switch outcome := set.Commit(tx, r); {
		case outcome == Placed || outcome == MustWait:
			return set.plan.Copies, outcome == Placed
		case outcome == Rejected:
			obstacle = "is too large for the number of rules that lead on from its exchange"
		case cyclic:
			obstacle = obstacleCycle
		default:
			if obstacle = r.unroutedDeadLetter(); obstacle == "" {
				set.parking.CountUnrouted()
				return set.plan.Copies, true
			}
		}
	}
	deadletter.Forgive(&r.Message)
	reason := fmt.Sprintf("it died in queue %q (%s), and %s", dead.From.Queue, dead.Reason, obstacle)
	r.Park(tx, parking.Label{Reason: reason, Origin: set.site, Local: true, DiedIn: dead.From.Queue, OwnKey: dead.Message.Key})
	return set.plan.Copies, true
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
func (set *Set) routeDeadLetter(tx *store.Tx, dead queue.DeadLetter) (r *Plan, obstacle string) {
	var seal string
	if set.site != "" {
		seal = replyto.Seal(tx, dead.From.Vhost, deadletter.Address(dead.From.Queue, ""))
	}
	m, cyclic, err := deadletter.Prepare(dead, set.site, seal, set.store.WallClock())
	if err != nil {
		return nil, ""
	}
	r, _ = set.vhosts[dead.From.Vhost].Route(tx, m, tx.Now(), FromDeadLetter) // it was checked when it was first routed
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
		return record.DiedIn(deadletter.IDOf(r.Host.set.site, r.Host.Name, q.Spec.Name))
	})
	return len(r.Queues) < before
}

// DiedHere reports whether a message from another site is a dead letter of this site's queue, on its way back.
func (set *Set) DiedHere(tx *store.Tx, vhostName, queue string, message *message.Message) bool {
	host := set.vhosts[vhostName]
	if host == nil || !message.Instructed {
		return false
	}
	properties, err := props.Decode(message.Properties)
	return err == nil && replyto.Sealed(tx, vhostName, deadletter.Address(queue, deadletter.ReadRecord(properties.Headers).Seal))
}
