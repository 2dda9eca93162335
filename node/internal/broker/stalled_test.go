package broker

import (
	"slices"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/node/internal/routing"
)

func TestQueuesTakeTurnsAtALimitThatTheirConsumersShare(t *testing.T) {
	for name, c := range map[string]struct{ sharedPrefetch, each int }{"outbox": {0, 3 * outboxEvents}, "prefetch": {2, 6}} {
		t.Run(name, func(t *testing.T) {
			withSite(t, func(s *site) {
				reader := s.connect()
				reader.SetPrefetch(c.sharedPrefetch, true)
				queues := []string{"a", "b", "c", "cancelled"}
				for _, queue := range queues {
					s.declare(routing.QueueSpec{Name: queue})
					s.post(slices.Repeat([]Publication{letter("x", "key", queue)}, c.each)...)
					s.ok(reader.Consume(ConsumerSpec{Queue: queue, Tag: queue}))
					sleep(0)
				}
				reader.Cancel("cancelled")
				var turns []string
				for events := reader.client.Take(nil); len(events) > 0; events = reader.client.Take(nil) {
					turns = append(turns, events[0].ConsumerTag)
					s.ok(reader.Settle(Settlement{Tag: events[len(events)-1].Tag, Multiple: true}))
				}
				for _, queue := range queues[:3] {
					equal(t, "left in "+queue, s.status(queue).Ready, 0)
				}
				equal(t, "turns", strings.Join(turns, ""), "aabcabcbc")
			})
		})
	}
}
