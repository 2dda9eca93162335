package broker

import (
	"strconv"
	"testing"

	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

func TestClientWithManyQueuesClosesInBoundedSteps(t *testing.T) {
	for name, spec := range map[string]routing.QueueSpec{"exclusive": {Exclusive: true}, "auto-delete": {AutoDelete: true}} {
		t.Run(name, func(t *testing.T) {
			withSite(t, func(s *site) {
				s.declare(routing.QueueSpec{})
				s.send("a")
				client := must(s.broker.Connect(DefaultVhost))
				channel := client.NewChannel(1)
				s.ok(channel.Consume(ConsumerSpec{Queue: "q", Tag: "q"}))
				for i := range 3 * stepDefinitions {
					spec.Name = strconv.Itoa(i)
					must(client.DeclareQueue(spec, false))
					s.ok(channel.Consume(ConsumerSpec{Queue: spec.Name, Tag: spec.Name}))
				}
				equal(t, "held", s.status("q").Unacked, 1)
				queues := client.vhost.Queues
				before, most, heldAgain := len(queues), 0, 0
				s.store.Update(func(tx *store.Tx) {
					tx.OnEnd(func(*store.Tx) {
						before, most = len(queues), max(most, before-len(queues))
						if client.closed {
							heldAgain += queues["q"].Status().Unacked
						}
					})
				})
				client.Close()
				s.store.Update(func(*store.Tx) {
					equal(t, "queues left", len(queues), 1)
					equal(t, "the most that one transaction deleted", most, stepDefinitions)
					equal(t, "deliveries to the closing client", heldAgain, 0)
				})
				equal(t, "requeued", s.status("q").Ready, 1)
			})
		})
	}
}
