package broker

import (
	"fmt"
	"testing"

	"github.com/ferrymq/ferry/node/internal/acl"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// ann connects a user who may do anything but read the exchange that is named.
func (s *site) ann(unreadable string) *peer {
	p := s.connect()
	p.client.Authorize(allBut(unreadable))
	return p
}

func allBut(unreadable string) func() acl.Permit {
	return func() acl.Permit {
		return acl.Permit{User: "ann", Allows: func(access acl.Access, name string) bool { return access != acl.Read || name != unreadable }}
	}
}

func TestAUserWhoLosesAnExchangeCannotReadThroughHerOldBinding(t *testing.T) {
	bind := func(p *peer, source, target string, toExchange bool) {
		p.ok(p.client.Bind(routing.BindingSpec{Source: source, Target: target, ToExchange: toExchange, Key: "k"}))
	}
	for name, listen := range map[string]func(*peer) (queue string){
		"a named queue": func(p *peer) string {
			p.declare(routing.QueueSpec{})
			bind(p, "amq.topic", "q", false)
			return "q"
		},
		"a shared subscription": func(p *peer) string {
			return must(p.client.Subscribe(routing.SubscriptionSpec{Name: "s", Exchange: "amq.topic", Topic: "k", Durable: true})).Name
		},
		"an exchange and its alternate": func(p *peer) string {
			p.declare(routing.QueueSpec{})
			p.ok(p.client.DeclareExchange(routing.ExchangeSpec{Name: "mine", Type: routing.Direct, Durable: true, Alternate: "amq.fanout"}, false))
			bind(p, "amq.topic", "mine", true)
			bind(p, "amq.fanout", "q", false)
			return "q"
		},
		"dead letters": func(p *peer) string {
			p.declare(routing.QueueSpec{})
			p.declare(routing.QueueSpec{Name: "first", MaxLength: new(int64(0)), DeadLetter: new(""), DeadLetterKey: new("q")})
			bind(p, "amq.topic", "first", false)
			return "q"
		},
	} {
		t.Run(name, func(t *testing.T) {
			withSite(t, func(s *site) {
				ann := s.ann("")
				consumer := ConsumerSpec{Queue: listen(ann), Tag: "c", AutoAck: true}
				ann.ok(ann.Consume(consumer))
				ann.client.Authorize(allBut("amq.direct"))
				s.send("1", "exchange", "amq.topic", "key", "k")
				ann.hears("1")
				ann.client.Authorize(allBut("amq.topic"))
				ann.hears("cancelled")
				for range 2 {
					const why = "to exchange 'amq.topic' with key 'k' and may no longer read that"
					s.send("2", "exchange", "amq.topic", "key", "k")
					ann.refused(ann.Consume(consumer), why)
					_, err := ann.Get(consumer.Queue, true)
					ann.refused(err, why)
					_, _, err = ann.client.Inspect(consumer.Queue).Browse("", 1)
					ann.refused(err, why)

					bob := s.as("bob", "read "+consumer.Queue)
					bob.ok(bob.Consume(consumer))
					bob.hears("2")
					s.restart()
					ann = s.ann("amq.topic")
				}
				ann.ok(s.ann("").Consume(consumer))
			})
		})
	}
}

func TestAnExchangeThatARevokedBindingFeedsIsClosedUntilThatIsRemoved(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{})
		old, next := routing.BindingSpec{Source: "amq.topic", Target: "amq.fanout", ToExchange: true}, routing.BindingSpec{Source: "amq.fanout", Target: "q"}
		s.ok(s.ann("").client.Bind(old))
		ann := s.ann("amq.topic")
		s.refused(ann.client.Bind(next), "another user must remove the binding")
		s.ok(s.client.Unbind(old))
		s.store.Update(func(tx *store.Tx) { equal(t, "records", len(tx.Keys("broker/binder/")), 0) })
		s.ok(s.client.Bind(old))
		s.ok(ann.client.Bind(next))
	})
}

func TestLosingAKeyUnbindsAnExclusiveQueueAndClosesAnother(t *testing.T) {
	for _, exclusive := range []bool{true, false} {
		withSite(t, func(s *site) {
			ann, consumer := s.ann(""), ConsumerSpec{Queue: "q", Tag: "c", AutoAck: true}
			ann.declare(routing.QueueSpec{Exclusive: exclusive})
			ann.ok(ann.client.Bind(routing.BindingSpec{Source: "amq.topic", Target: "q", Key: "k"}))
			ann.ok(ann.Consume(consumer))
			ann.client.Authorize(granting("read q", "read amq.topic", "read amq.topic k"))
			s.send("1", "exchange", "amq.topic", "key", "k")
			ann.hears("1")
			ann.client.Authorize(granting("read q", "read amq.topic", "read amq.topic other"))
			s.send("2", "exchange", "amq.topic", "key", "k")
			ann.hears("cancelled")
			equal(t, "she may consume again", ann.Consume(consumer) == nil, exclusive)
			ann.hears("")
		})
	}
}

func TestAConsumerNeedsNothingOfBindingsThatAreAnothersOrGone(t *testing.T) {
	withSite(t, func(s *site) {
		s.listening()
		p := s.consumer(0, ConsumerSpec{})
		for i := range 100 {
			brief := routing.BindingSpec{Source: "amq.direct", Target: "q", Key: fmt.Sprint(i)}
			p.ok(p.client.Bind(brief))
			s.ok(s.client.Unbind(brief))
		}
		p.client.Authorize(granting("read q"))
		s.send("1", "exchange", "amq.topic")
		p.hears("1")
	})
}
