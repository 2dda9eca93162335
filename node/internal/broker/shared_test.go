package broker

import (
	"testing"

	"github.com/ferrymq/ferry/node/internal/routing"
)

var audit = routing.SubscriptionSpec{Name: "audit", Exchange: "amq.topic", Topic: "orders.#", Durable: true}

func TestADurableSubscriptionOutlastsItsMembers(t *testing.T) {
	withSite(t, func(s *site) {
		queue := must(s.client.Subscribe(audit)).Name
		s.restart()
		s.sendEach("1 2", "exchange", "amq.topic", "key", "orders.new")
		s.send("other", "exchange", "amq.topic", "key", "stock")
		first, second := s.consumer(1, ConsumerSpec{Queue: queue}), s.consumer(1, ConsumerSpec{Queue: queue})
		first.hears("1")
		second.hears("2")

		other := audit
		other.Topic = "stock"
		_, err := s.client.Subscribe(other)
		s.refused(err, "is to topic 'orders.#'")
		s.refused(s.client.Bind(routing.BindingSpec{Source: "amq.topic", Target: queue, Key: "stock"}), "is a subscription")
		s.refused(first.client.Unsubscribe("audit"), "another member is active")
		second.client.Close()
		s.refused(s.client.Unsubscribe("audit"), "another member is active")
		s.ok(first.client.Unsubscribe("audit"))
		s.restart()
		s.refused(s.client.Unsubscribe("audit"), "no subscription")
		equal(t, "messages under another topic", must(s.client.Subscribe(other)).Ready, 0)
	})
}

func TestAFleetingSubscriptionEndsWithItsLastMember(t *testing.T) {
	withSite(t, func(s *site) {
		fleeting := audit
		fleeting.Durable = false
		join := func() *peer {
			p := s.connect()
			must(p.client.Subscribe(fleeting))
			return p
		}
		exists := func(when string, want int) { t.Helper(); equal(t, when, len(s.client.Subscriptions()), want) }
		first, second := join(), join()
		first.ok(first.Consume(ConsumerSpec{Queue: routing.SubscriptionQueue("audit"), Tag: "c"}))
		first.Cancel("c")
		exists("while a client is about to consume", 1)
		second.client.Close()
		exists("after the last has left", 0)
		join()
		s.crash()
		exists("after a crash", 0)
		third := join()
		must(s.client.Subscribe(audit))
		third.client.Close()
		exists("once made durable", 1)
	})
}
