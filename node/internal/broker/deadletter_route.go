package broker

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/store"
)

// placeDeadLetter publishes a dead letter to its queue's dead-letter exchange.
func (b *Broker) placeDeadLetter(tx *store.Tx, dead deadLetter) {
	if routing := b.routeDeadLetter(tx, dead); routing != nil && b.place(tx, routing) == Rejected {
		b.logger.Error("a dead letter is too large for the rules that lead on from its exchange, and is dropped", "queue", dead.from.spec.Name)
	}
}

// routeDeadLetter readdresses a dead letter and finds its queues. It gives nil for one that goes nowhere.
func (b *Broker) routeDeadLetter(tx *store.Tx, dead deadLetter) *Routing {
	spec, message := dead.from.spec, dead.message
	properties, err := props.Decode(message.Properties)
	if err != nil || spec.DeadLetter == nil {
		return nil
	}
	deaths := recordDeath(&properties, dead)
	// It has waited once already, and a new key replaces all the old ones.
	properties.Headers = slices.DeleteFunc(properties.Headers, func(f props.Field) bool {
		return f.Name == headerDelay || f.Name == headerExchangeDelay || spec.DeadLetterKey != nil && (f.Name == headerCC || f.Name == headerBCC)
	})
	message.Properties, message.Journey, message.Exchange = properties.Append(nil), nil, *spec.DeadLetter
	message.Seen = false
	if spec.DeadLetterKey != nil {
		message.Key = *spec.DeadLetterKey
	}
	routing := b.startRouting(tx, dead.from.vhost, message, tx.Now())
	routing.Source = FromDeadLetter
	_ = routing.readProperties() // they were checked when it was first routed
	routing.Enter(message.Exchange)
	routing.Queues = slices.DeleteFunc(routing.Queues, func(q *Queue) bool { return circles(deaths, q.spec.Name) })
	return routing
}

// recordDeath updates the x-death header, and returns its entries, newest first.
func recordDeath(properties *props.Properties, dead deadLetter) []any {
	queue, exchange := dead.from.spec.Name, dead.message.Exchange
	copies, _ := properties.Headers.Get(headerCC)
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
		if table, _ := each.(props.Table); text(table, "queue") == queue && text(table, "reason") == dead.reason {
			deaths[0] = table.Set("count", number(table, "count")+1)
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
	return deaths
}

// circles reports whether a message would return to a queue with no consumer
// having rejected it since, and so could go round for ever.
func circles(deaths []any, queue string) bool {
	for _, each := range deaths {
		table, _ := each.(props.Table)
		if text(table, "reason") == reasonRejected {
			return false
		}
		if text(table, "queue") == queue {
			return true
		}
	}
	return false
}
