package broker

import (
	"testing"
	"time"

	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/vhosts"
)

func TestRatesCoverTheLastPeriod(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{})
		s.sendEach("from before")
		s.restart()
		stop := make(chan struct{})
		defer close(stop)
		go s.broker.Inventory.KeepRates(stop)
		ofQueue := func() queue.Rates { return s.broker.Inventory.Queues(vhosts.Scope{})[0].Rates }
		sleep(ratePeriod)
		equal(t, "of what was loaded", ofQueue(), queue.Rates{})

		s.sendEach("a b c d e")
		s.send("unrouted", "key", "nowhere")
		s.consumer(1, ConsumerSpec{}).answer(1, queue.Ack)
		sleep(ratePeriod)
		equal(t, "the queue's", ofQueue(), queue.Rates{Entered: 1, Delivered: 0.4, Acked: 0.2, Ready: 0.6, Unacked: 0.2})
		equal(t, "published", s.broker.Inventory.Rates().Entered, 1.2)
		equal(t, "acked", s.broker.Inventory.Rates().Acked, 0.2)

		sleep(ratePeriod)
		equal(t, "at rest", ofQueue(), queue.Rates{})
		must(s.client.DeleteQueue("q", false, false))
		s.declare(routing.QueueSpec{})
		sleep(ratePeriod)
		equal(t, "declared again", ofQueue(), queue.Rates{})
		equal(t, "the totals then", s.broker.Inventory.Rates(), queue.Rates{})
	})
}

const ratePeriod = 5 * time.Second
