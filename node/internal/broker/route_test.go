package broker

import (
	"sync"
	"testing"

	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
)

func TestAPlanIsMadeAgainIfTheTablesOrTheRightsHaveChanged(t *testing.T) {
	binding := routing.BindingSpec{Source: "amq.fanout", Target: "q"}
	for name, c := range map[string]struct {
		change func(s *site)
		want   Outcome
	}{
		"nothing":   {func(*site) {}, Placed},
		"unbound":   {func(s *site) { s.ok(s.client.Unbind(binding)) }, Unrouted},
		"deleted":   {func(s *site) { must(s.client.DeleteQueue("q", false, false)) }, Unrouted},
		"suspended": {func(s *site) { s.store.Update(s.client.Suspend) }, Rejected},
	} {
		withSite(t, func(s *site) {
			s.declare(routing.QueueSpec{})
			s.ok(s.client.Bind(binding))
			batch := []Publication{letter("x", "exchange", "amq.fanout")}
			var plans []*vhosts.Plan
			// The lock is held here only to show that routing does not take it.
			s.store.Update(func(*store.Tx) { plans = new(step).route(s.Channel, batch) })
			equal(t, "queues in the plan", len(plans[0].Queues), 1)
			c.change(s)
			s.store.Update(func(tx *store.Tx) { _, _, _ = s.commitStep(tx, batch, 0, plans, &PublishOptions{}) })
			equal(t, name, batch[0].Outcome, c.want)
		})
	}
}

func TestPublishersAndDeclarationsMayRunAtOnce(t *testing.T) {
	withSite(t, func(s *site) {
		const publishers, each = 3, 300
		s.declare(routing.QueueSpec{})
		s.ok(s.client.Bind(routing.BindingSpec{Source: "amq.topic", Target: "q", Key: "#"}))
		var running sync.WaitGroup
		for range publishers {
			p := s.connect()
			running.Go(func() {
				for range each {
					if err := p.publish(t.Context(), []Publication{letter("x", "exchange", "amq.topic", "key", "a.b")}); err != nil {
						t.Error(err)
					}
				}
			})
		}
		for range 50 {
			s.declare(routing.QueueSpec{Name: "other", Exclusive: true})
			s.ok(s.client.Bind(routing.BindingSpec{Source: "amq.topic", Target: "other", Key: "#"}))
			must(s.client.DeleteQueue("other", false, false))
		}
		running.Wait()
		equal(t, "queued", s.status("q").Ready, publishers*each)
	})
}

func TestARequestForADirectReplyIsRoutedWithNoLockWhileItsConsumerLasts(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{})
		asker, request := s.consumer(0, ConsumerSpec{Queue: directReplyTo, AutoAck: true}), letter("question")
		request.Properties = (&props.Properties{ReplyTo: directReplyTo}).Append(nil)
		var r vhosts.Plan
		asker.route(&r, &request)
		equal(t, "queues found with no lock", len(r.Queues), 1)
		equal(t, "reply address", must(props.Decode(r.Message.Properties)).ReplyTo, asker.replyQueue.Name())
		asker.Cancel("c")
		var err error
		s.store.Update(func(tx *store.Tx) { err = asker.routeLocked(tx, &r, &request) })
		s.refused(err, "fast reply consumer does not exist")
	})
}
