package workload

import (
	"context"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/simulations/internal/bubble"
	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/scenario"
)

// nackTime is the least that failing at a message takes, so that time passes even if it comes back for ever.
const nackTime = 10 * time.Millisecond

// refuses reports whether the consumer is to reject or requeue the delivery.
func (c *Consumer) refuses(delivery *amqp.Delivery) bool {
	return hasHeaders(delivery, c.Reject) || hasHeaders(delivery, c.Requeue)
}

func hasHeaders(delivery *amqp.Delivery, wanted []scenario.Header) bool {
	return len(wanted) > 0 && !slices.ContainsFunc(wanted, func(h scenario.Header) bool { return !slices.Contains(h.Values, delivery.Headers[h.Name]) })
}

func (c *Consumer) nack(ctx context.Context, delivery amqp.Delivery, arrival journal.Arrival) error {
	requeue := !hasHeaders(&delivery, c.Reject)
	c.record(delivery, arrival, func(a journal.Arrival) {
		c.Journal.Nacks = append(c.Journal.Nacks, journal.Nack{Arrival: a, Requeued: requeue})
	})
	bubble.Sleep(ctx, max(c.Interval, nackTime))
	return delivery.Reject(requeue)
}
