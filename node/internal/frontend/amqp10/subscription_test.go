package amqp10

import (
	"testing"

	amqp "github.com/Azure/go-amqp"

	"github.com/ferrymq/ferry/node/internal/frontend/amqp10/wire"
)

func subscription(name, selector string, capabilities ...string) amqp.ReceiverOptions {
	return amqp.ReceiverOptions{
		Name: name, SourceDurability: amqp.DurabilityUnsettledState, SourceExpiryPolicy: amqp.ExpiryPolicyNever, SourceDistributionMode: amqp.SourceDistributionModeCopy,
		SourceCapabilities: append(capabilities, "topic"), Filters: []amqp.LinkFilter{amqp.NewSelectorFilter(selector)},
	}
}

// unsubscribe does what a JMS client does, and returns the error with which the link ends.
func (p *peer) unsubscribe(name string) *wire.Error {
	p.t.Helper()
	p.send(&wire.Attach{Name: name, Receiver: true, Target: target("")})
	p.send(&wire.Detach{Closed: true})
	p.expect(wire.AttachType)
	return p.detached().Error
}

func TestADurableSubscriptionOutlastsItsClientUntilItIsClosed(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		const queue = "amqp-subscription-peer|news"
		u, options := s.connectAs("peer"), subscription("news", "n > 1")
		u.receiver("a.*", options)
		refusedWith(t, second(s.connectAs("peer").NewReceiver(t.Context(), "b", &options)), wire.ResourceLocked)
		equal(t, s.peer(512, 1).unsubscribe("news").Condition, wire.ResourceLocked)
		equal(t, u.conn.Close(), nil)
		s.connect().post("topic://a.1", tagged("1", "n", 1), tagged("2", "n", 2))
		s.stop()
		s.start()
		s.holds(queue + " 1+0")

		u = s.connectAs("peer")
		u.hears(u.receiver("a.*", options), "2")
		equal(t, u.Close(t.Context()), nil)
		s.holds(queue + " 1+0")
		u = s.connectAs("peer")
		replaced := u.receiver("a.*", subscription("news", "n = 1"))
		u.post("topic://a.1", tagged("1", "n", 1), tagged("2", "n", 2))
		u.hears(replaced, "1")
		equal(t, replaced.Close(t.Context()), nil)
		s.holds()

		u.receiver("a.*", options)
		equal(t, u.conn.Close(), nil)
		p := s.peer(512, 1)
		equal(t, p.unsubscribe("news"), (*wire.Error)(nil))
		equal(t, p.unsubscribe("news").Condition, wire.NotFound)
		s.holds()
	})
}

func TestASharedSubscriptionIsFerrysOwn(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		first, other := s.connect(), s.connect()
		members := []*amqp.Receiver{
			first.receiver("jobs", subscription("work|global", "n > 0", "shared", "global")),
			other.receiver("jobs", subscription("work|global2", "n > 0", "shared", "global")),
		}
		first.post("topic://jobs", tagged("0", "n", 0), tagged("1", "n", 1), tagged("2", "n", 2))
		first.hears(members[0], "1")
		other.hears(members[1], "2")
		changed := subscription("work|global3", "", "shared", "global")
		refusedWith(t, second(other.NewReceiver(t.Context(), "jobs", &changed)), wire.ResourceLocked)
		p := s.peer(512, 1)
		equal(t, p.unsubscribe("work|global").Condition, wire.PreconditionFailed)
		for _, member := range members {
			equal(t, member.Close(t.Context()), nil)
		}
		s.stop()
		s.start()
		s.connect().post("topic://jobs", tagged("0", "n", 0), tagged("3", "n", 3))
		equal(t, must(s.oldClient().QueueDeclare("$share/work", true, false, false, false, nil)).Messages, 3)
		equal(t, s.peer(512, 1).unsubscribe("work|global"), (*wire.Error)(nil))
		s.holds()

		u := s.connectAs("app")
		u.receiver("jobs", subscription("work", "", "shared"))
		u.receiver("jobs", amqp.ReceiverOptions{Name: "work|global-volatile1", SourceCapabilities: []string{"topic", "shared", "global"}})
		s.holds("$share/work|client=app 0+0", "$share/work|volatile 0+0")
		equal(t, u.conn.Close(), nil)
		s.holds("$share/work|client=app 0+0")
	})
}

func TestNoLocalLeavesOutAClientsOwnMessages(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		u := s.connect()
		filter := amqp.NewLinkFilter("no-local", uint64(wire.NoLocalFilter), "NoLocalFilter{}")
		r := u.receiver("topic://chat", amqp.ReceiverOptions{Filters: []amqp.LinkFilter{filter, amqp.NewSelectorFilter("JMSPriority = 4")}})
		u.send("topic://chat", "mine")
		s.connect().send("topic://chat", "theirs")
		u.hears(r, "theirs")
	})
}
