package workload

import (
	"context"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/simulations/internal/oracle"
)

// join makes a durable subscription, unless the site has it.
func (c *client) join(s *oracle.Subscription) error {
	_, err := c.channel.QueueDeclare(s.Queue("").Name, true, false, false, false, amqp.Table{"x-subscription-exchange": s.Exchange, "x-subscription-topic": s.Topic})
	return err
}

// isCovered reports whether the subscriptions must get what the publisher sends now.
func (p *publisher) isCovered(c *client) bool {
	var established bool
	p.journal.Write(func(time.Duration) { established = p.journal.Established })
	return established || c.finds(p.Awaits)
}

// AwaitSubscription returns true once a site has heard of a subscription, or false if ctx ends first.
func AwaitSubscription(ctx context.Context, queue oracle.Place, dial Dial) (found bool) {
	asking, stop := context.WithCancel(ctx)
	defer stop()
	reconnect(asking, 0, dial, queue.Vhost, func(c *client) {
		if found = c.finds([]string{queue.Name}); found {
			stop()
		}
	})
	return found
}

// finds reports whether the site has heard of the subscriptions. If not, the channel is closed.
func (c *client) finds(queues []string) bool {
	for _, queue := range queues {
		if _, err := c.channel.QueueDeclarePassive(queue, true, false, false, false, nil); err != nil {
			return false
		}
	}
	return true
}
