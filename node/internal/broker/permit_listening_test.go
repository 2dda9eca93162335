package broker

import (
	"fmt"
	"testing"
)

func TestAClientThatLosesAnExchangeStopsHearingIt(t *testing.T) {
	bound := func(spec QueueSpec) func(*peer) string {
		return func(p *peer) string {
			p.declare(spec)
			p.ok(p.client.Bind(BindingSpec{Source: "amq.topic", Target: spec.Name, Key: "k"}))
			return spec.Name
		}
	}
	for name, c := range map[string]struct {
		listen func(*peer) (queue string)
		after  string // what a new consumer of the queue gets
	}{
		"its own queue": {bound(QueueSpec{Name: "q", Exclusive: true}), ""},
		"a named queue": {bound(QueueSpec{Name: "q"}), "2"},
		"a shared subscription": {func(p *peer) string {
			return must(p.client.Subscribe(SubscriptionSpec{Name: "s", Exchange: "amq.topic", Topic: "k", Durable: true})).Name
		}, "2"},
	} {
		t.Run(name, func(t *testing.T) {
			withSite(t, func(s *site) {
				p := s.connect()
				consumer := ConsumerSpec{Queue: c.listen(p), Tag: "c", AutoAck: true}
				p.ok(p.Consume(consumer))
				p.client.Authorize(granting("read "+consumer.Queue, "read amq.topic", "read amq.topic k"))
				s.send("1", "exchange", "amq.topic", "key", "k")
				p.hears("1")
				p.client.Authorize(granting("read "+consumer.Queue, "read amq.topic", "read amq.topic other"))
				s.send("2", "exchange", "amq.topic", "key", "k")
				p.hears("cancelled")
				p.ok(p.Consume(consumer))
				p.hears(c.after)
			})
		})
	}
}

func TestAConsumerNeedsNothingOfBindingsThatAreAnothersOrGone(t *testing.T) {
	withSite(t, func(s *site) {
		s.listening()
		p := s.consumer(0, ConsumerSpec{})
		for i := range 100 {
			brief := BindingSpec{Source: "amq.direct", Target: "q", Key: fmt.Sprint(i)}
			p.ok(p.client.Bind(brief))
			s.ok(s.client.Unbind(brief))
		}
		p.client.Authorize(granting("read q"))
		s.send("1", "exchange", "amq.topic")
		p.hears("1")
	})
}
