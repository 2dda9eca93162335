package broker

import (
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/parking"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// placeDeadLetter publishes a dead letter to its queue's dead-letter exchange, and parks it if that takes it nowhere.
// It does nothing, and reports false, if the disk has no room for all its copies.
func (b *Broker) placeDeadLetter(tx *store.Tx, dead deadLetter) (done bool) {
	r, obstacle := b.routeDeadLetter(tx, dead)
	if r == nil {
		return true
	}
	if obstacle == "" {
		cyclic := r.leaveOutCycles()
		switch outcome := b.Commit(tx, r); {
		case outcome == Placed || outcome == MustWait:
			return outcome == Placed
		case outcome == Rejected:
			obstacle = "is too large for the number of rules that lead on from its exchange"
		case cyclic:
			obstacle = obstacleCycle
		default:
			if obstacle = r.unroutedDeadLetter(); obstacle == "" {
				b.parking.CountUnrouted()
				return true
			}
		}
	}
	forgiveDeaths(&r.Message)
	queue := dead.from.spec.Name
	reason := fmt.Sprintf("it died in queue %q (%s), and %s", queue, dead.reason, obstacle)
	r.Park(tx, parking.Label{Reason: reason, Origin: b.site, Local: true, DiedIn: queue, OwnKey: dead.message.Key})
	return true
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
// The routing is nil if its queue has no dead-letter exchange any more.
func (b *Broker) routeDeadLetter(tx *store.Tx, dead deadLetter) (r *Plan, obstacle string) {
	queue, msg := dead.from, dead.message
	properties, err := props.Decode(msg.Properties)
	if err != nil || queue.spec.DeadLetter == nil {
		return nil, ""
	}
	record := readDeathRecord(properties.Headers)
	switch {
	case dead.reason == reasonRejected: // a consumer has a say in each round, so this is no endless cycle
		record.unattended = nil
	case record.diedIn(queue) || len(record.unattended) == maxUnattendedDeaths:
		// It came back by way of another site or a shovel, where leaveOutCycles does not look.
		obstacle = obstacleCycle
	default:
		record.unattended = append(record.unattended, queue.deathID())
	}
	record.site, record.queue, record.seal = b.site, queue.spec.Name, ""
	if b.site != "" {
		record.seal = b.seal(tx, queue.vhost.name, deathAddress(record.queue, ""))
	}
	record.writeTo(&properties)
	recordDeath(&properties, dead)
	// It has waited once already, and a new key replaces all the old ones.
	properties.Headers = slices.DeleteFunc(properties.Headers, func(f props.Field) bool {
		return f.Name == message.HeaderDelay || f.Name == message.HeaderExchangeDelay || queue.spec.DeadLetterKey != nil && (f.Name == message.HeaderCC || f.Name == message.HeaderBCC)
	})
	msg.Properties, msg.Journey, msg.Seen = properties.Append(nil), nil, false
	addressDeadLetter(&msg, &queue.spec)
	r = b.newPlan(tx, queue.vhost, msg, tx.Now())
	r.Source = FromDeadLetter
	_ = r.Parse() // they were checked when it was first routed
	if obstacle == "" && !r.Enter(msg.Exchange) {
		obstacle = fmt.Sprintf("there is no exchange %q", msg.Exchange)
	}
	return r, obstacle
}

func addressDeadLetter(message *message.Message, spec *routing.QueueSpec) {
	message.Exchange = *spec.DeadLetter
	if spec.DeadLetterKey != nil {
		message.Key = *spec.DeadLetterKey
	}
}

// leaveOutCycles keeps a dead letter out of the queues where it has died with no consumer rejecting it since, and reports whether there were any.
func (r *Plan) leaveOutCycles() bool {
	record, before := readDeathRecord(r.Properties().Headers), len(r.Queues)
	r.Queues = slices.DeleteFunc(r.Queues, record.diedIn)
	return len(r.Queues) < before
}

// recordDeath updates the x-death header, whose entries are newest first.
func recordDeath(properties *props.Properties, dead deadLetter) {
	queue, exchange := dead.from.spec.Name, dead.message.Exchange
	copies, _ := properties.Headers.Get(message.HeaderCC)
	keys, _ := copies.([]any)
	death := props.Table{
		{Name: "count", Value: int64(1)},
		{Name: "reason", Value: dead.reason},
		{Name: "queue", Value: queue},
		{Name: "time", Value: dead.from.vhost.broker.store.WallClock().Truncate(time.Second)},
		{Name: "exchange", Value: exchange},
		{Name: "routing-keys", Value: append([]any{dead.message.Key}, keys...)},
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
		if table, _ := each.(props.Table); table.Text("queue") == queue && table.Text("reason") == dead.reason {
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
		headers = headers.Set(prefix+"queue", queue).Set(prefix+"reason", dead.reason).Set(prefix+"exchange", exchange)
	}
	properties.Headers = headers.Set("x-death", deaths)
}
