package node_test

import (
	"maps"
	"testing"

	rabbit "github.com/rabbitmq/amqp091-go"
)

func TestDeliveryCountsTravelWithWork(t *testing.T) {
	t.Parallel()
	limit := rabbit.Table{"x-delivery-limit": 3, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
	for _, queue := range []string{"jobs", "$share/jobs"} {
		t.Run(queue, func(t *testing.T) {
			t.Parallel()
			n, s := start(t, sites("a", "b")+`
				queue = [{ name = "dead" }, { name = "jobs", max_priority = 5, delivery_limit = 3, dead_letter = "", dead_letter_key = "dead" }]
				federation = [{ queue = "jobs", across = "*" }, { exchange = "amq.topic", across = "*" }]`)
			if queue != "jobs" {
				arguments := maps.Clone(limit)
				arguments["x-subscription-topic"] = "#"
				s[0].connect().declare(queue, arguments)
				n.lists("# 0/0", s...)
			}
			s[0].connect().publish("", queue, "poison")
			// A worker at each site in turn dies on it.
			for delivery := range 4 {
				at := s[delivery%2]
				worker := at.connect()
				count, _ := next(t, worker.consume(queue, 1)).Headers["x-delivery-count"].(int64)
				equal(t, "x-delivery-count", count, delivery)
				check(t, worker.Close())
				n.until("it is given back", func() bool { return at.queue(queue).Unacked == 0 })
				at.restart()
			}
			s[1].connect().expect("dead", "poison")
		})
	}
}
