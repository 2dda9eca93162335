package broker

import (
	"testing"

	"github.com/ferrymq/ferry/node/internal/acl"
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

func TestANameMayHaveSeveralFilters(t *testing.T) {
	withSite(t, func(s *site) {
		stock, elsewhere := audit, audit
		stock.Topic, elsewhere.Exchange = "stock", "amq.direct"
		equal(t, "the first", must(s.client.Subscribe(audit)).Name, "$share/audit")
		equal(t, "the second", must(s.client.Subscribe(stock)).Name, "$share/audit/stock")
		must(s.client.Subscribe(elsewhere))
		s.restart()
		s.send("order", "exchange", "amq.topic", "key", "orders.new")
		s.send("count", "exchange", "amq.topic", "key", "stock")
		s.ok(s.client.Unsubscribe(elsewhere.ID()))

		const listed = "has 2 filters; name one of '$share/audit/orders.#', '$share/audit/stock'"
		s.refused(s.client.Unsubscribe("audit"), listed)
		s.refused(s.client.NewChannel(9).Consume(ConsumerSpec{Queue: "$share/audit", Tag: "t"}), listed)
		for _, passive := range []bool{false, true} {
			_, err := s.client.DeclareQueue(routing.QueueSpec{Name: "$share/audit", Durable: true}, passive)
			s.refused(err, listed)
		}
		_, err := s.client.Subscribe(routing.SubscriptionSpec{Name: "audit/stock", Exchange: "amq.topic", Topic: "#"})
		s.refused(err, "could be mistaken")

		member := s.connect()
		member.client.Authorize(func() acl.Permit {
			return acl.Permit{User: "ann", Allows: func(_ acl.Access, name string) bool { return name == "$share/audit" || name == "amq.topic" }}
		})
		must(member.client.DeclareQueue(routing.QueueSpec{Name: "$share/audit", Durable: true, SubscriptionTopic: &stock.Topic}, false))
		for _, name := range []string{"$share/audit", stock.Queue()} {
			bindings, _, err := member.client.BindingsOf(name)
			s.ok(err)
			equal(t, name+" for one who declared it", bindings[0].Key, "stock")
		}
		first := s.consumer(1, ConsumerSpec{Queue: audit.Queue()})
		first.hears("order")
		s.ok(first.client.Unsubscribe(audit.ID()))
		s.send("replayed", "key", "$share/audit")
		must(s.client.DeclareQueue(routing.QueueSpec{Name: "full", MaxLength: new(int64(0)), DeadLetter: new(""), DeadLetterKey: new("$share/audit")}, false))
		s.send("dead", "key", "full")
		s.consumer(3, ConsumerSpec{Queue: "$share/audit"}).hears("count replayed dead")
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
