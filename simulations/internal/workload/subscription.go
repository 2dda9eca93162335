package workload

import (
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/simulations/internal/oracle"
)

// join makes a durable subscription, unless the site has it.
func (c *client) join(s *oracle.Subscription) error {
	_, err := c.channel.QueueDeclare(s.Queue("").Name, true, false, false, false, amqp.Table{"x-subscription-exchange": s.Exchange, "x-subscription-topic": s.Topic})
	return err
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
