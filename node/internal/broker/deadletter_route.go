package broker

import (
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/parking"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/queue"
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
	forgiveDeaths(&r.Message)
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
	from, msg := dead.From, dead.Message
	properties, err := props.Decode(msg.Properties)
	if err != nil {
		return nil, ""
	}
	record, id := readDeathRecord(properties.Headers), idOfQueue(b.site, from.Vhost, from.Queue)
	switch {
	case dead.Reason == queue.ReasonRejected: // a consumer has a say in each round, so this is no endless cycle
		record.unattended = nil
	case record.diedIn(id) || len(record.unattended) == maxUnattendedDeaths:
		// It came back by way of another site or a shovel, where leaveOutCycles does not look.
		obstacle = obstacleCycle
	default:
		record.unattended = append(record.unattended, id)
	}
	record.site, record.queue, record.seal = b.site, from.Queue, ""
	if b.site != "" {
		record.seal = b.seal(tx, from.Vhost, deathAddress(from.Queue, ""))
	}
	record.writeTo(&properties)
	recordDeath(&properties, dead, b.store.WallClock())
	// It has waited once already, and a new key replaces all the old ones.
	properties.Headers = slices.DeleteFunc(properties.Headers, func(f props.Field) bool {
		return f.Name == message.HeaderDelay || f.Name == message.HeaderExchangeDelay || from.NewKey && (f.Name == message.HeaderCC || f.Name == message.HeaderBCC)
	})
	msg.Properties, msg.Journey, msg.Seen = properties.Append(nil), nil, false
	from.Readdress(&msg)
	r = b.newPlan(tx, b.vhosts[from.Vhost], msg, tx.Now())
	r.Source = FromDeadLetter
	_ = r.Parse() // it was checked when it was first routed
	if obstacle == "" && !r.Enter(msg.Exchange) {
		obstacle = fmt.Sprintf("there is no exchange %q", msg.Exchange)
	}
	return r, obstacle
}

// leaveOutCycles keeps a dead letter out of the queues where it has died with no consumer rejecting it since, and reports whether there were any.
func (r *Plan) leaveOutCycles() bool {
	record, before := readDeathRecord(r.Properties().Headers), len(r.Queues)
	r.Queues = slices.DeleteFunc(r.Queues, func(q *Queue) bool { return record.diedIn(idOfQueue(r.vhost.broker.site, r.vhost.name, q.Spec.Name)) })
	return len(r.Queues) < before
}

// recordDeath updates the x-death header, whose entries are newest first.
func recordDeath(properties *props.Properties, dead queue.DeadLetter, now time.Time) {
	queue, exchange := dead.From.Queue, dead.Message.Exchange
	copies, _ := properties.Headers.Get(message.HeaderCC)
	keys, _ := copies.([]any)
	death := props.Table{
		{Name: "count", Value: int64(1)},
		{Name: "reason", Value: dead.Reason},
		{Name: "queue", Value: queue},
		{Name: "time", Value: now.Truncate(time.Second)},
		{Name: "exchange", Value: exchange},
		{Name: "routing-keys", Value: append([]any{dead.Message.Key}, keys...)},
	}
	if properties.Expiration != "" {
		death = death.Set("original-expiration", properties.Expiration)
		properties.Expiration = ""
	}
	headers := properties.Headers
	value, _ := headers.Get("x-death")
	earlier, _ := value.([]any)
	deaths := []any{death}
	for _, each := range earlier {
		if table, _ := each.(props.Table); table.Text("queue") == queue && table.Text("reason") == dead.Reason {
			deaths[0] = table.Set("count", table.Number("count")+1)
		} else {
			deaths = append(deaths, each)
		}
	}
	prefixes := []string{"x-last-death-"}
	if _, died := headers.Get("x-first-death-queue"); !died {
		prefixes = append(prefixes, "x-first-death-")
	}
	for _, prefix := range prefixes {
		headers = headers.Set(prefix+"queue", queue).Set(prefix+"reason", dead.Reason).Set(prefix+"exchange", exchange)
	}
	properties.Headers = headers.Set("x-death", deaths)
}
