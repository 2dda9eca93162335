package broker

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// limit sets the node's limits and the default vhost's, and returns a client of a second vhost, which has the queue "q".
func (s *site) limit(node, own quota.Limits) (neighbour *peer) {
	s.broker.Vhosts.AddVhost("other")
	s.store.Update(func(tx *store.Tx) {
		s.broker.SetLimits(tx, node, func(name string) quota.Limits { return map[string]quota.Limits{DefaultVhost: own}[name] })
	})
	neighbour = &peer{must(s.broker.Connect("other")).NewChannel(1), s.t}
	neighbour.declare(routing.QueueSpec{})
	return neighbour
}

func (s *site) usage(vhost string, r quota.Resource) (found quota.Usage) {
	synctest.Wait()
	s.store.Update(func(tx *store.Tx) {
		for _, each := range s.broker.Vhosts.Usages(tx) {
			if each.Vhost == vhost && each.Resource == r {
				found = each
			}
		}
	})
	return found
}

// flood publishes in the background until it has sent so many, or the broker stops.
func (p *peer) flood(count int, message Publication) {
	go func() { _ = p.publish(context.Background(), slices.Repeat([]Publication{message}, count)) }()
	synctest.Wait()
}

func TestAVhostThatTakesAllItCanLeavesSomeOfEverything(t *testing.T) {
	for r, take := range map[quota.Resource]func(p *peer, name string) error{
		quota.Connections: func(p *peer, _ string) error { return second(p.client.broker.Admit(p.client.vhost.Name)) },
		quota.Channels:    func(p *peer, _ string) error { return second(p.client.OpenChannel(1)) },
		quota.Consumers:   func(p *peer, name string) error { return p.Consume(ConsumerSpec{Queue: "q", Tag: name}) },
		quota.Queues: func(p *peer, name string) error {
			return second(p.client.DeclareQueue(routing.QueueSpec{Name: name, Exclusive: true}, false))
		},
		quota.Exchanges: func(p *peer, name string) error {
			return p.client.DeclareExchange(routing.ExchangeSpec{Name: name, Type: routing.Topic}, false)
		},
		quota.Bindings: func(p *peer, name string) error {
			return p.client.Bind(routing.BindingSpec{Source: "amq.topic", Target: "q", Key: name})
		},
	} {
		withSite(t, func(s *site) {
			var node quota.Limits
			node[r] = 40
			s.declare(routing.QueueSpec{})
			neighbour, greedy := s.limit(node, quota.Limits{}), s.connect()
			var err error
			for i := 0; err == nil && i < 50; i++ {
				err = take(greedy, fmt.Sprint("n", i))
			}
			s.refused(err, "vhost '/' has reached its limit of 30 "+r.String())
			equal(t, "usage", s.usage("/", r), quota.Usage{Vhost: "/", Resource: r, Used: 30, Limit: 30, Reached: true, Hits: 1})
			s.ok(take(neighbour, "n"))

			greedy.client.Close()
			must(s.client.DeleteQueue("q", false, false))
			if r != quota.Connections && r != quota.Exchanges {
				equal(t, r.String()+" left over", s.usage("/", r).Used, 0)
			}
		})
	}
}

func second[T any](_ T, err error) error { return err }

func TestALongPatternCountsAsSeveralBindings(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{})
		s.limit(quota.Limits{}, quota.Limits{quota.Bindings: 8})
		long := routing.BindingSpec{Source: "amq.topic", Target: "q", Key: strings.Repeat("#.", 127)}
		s.ok(s.client.Bind(long))
		s.ok(s.client.Bind(long))
		s.refused(s.client.Bind(routing.BindingSpec{Source: "amq.topic", Target: "q"}), "limit of 8 bindings")
	})
}

func TestAFloodOfPublishesIsSlowedAndDelaysNoOtherVhost(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{})
		neighbour := s.limit(quota.Limits{quota.PublishRate: 400}, quota.Limits{})
		for range 20 {
			s.connect().flood(10_000, letter("x"))
		}
		sleep(10 * time.Second)
		if ready := s.status("q"); s.usage("/", quota.PublishRate).Used > 315 || !s.usage("/", quota.PublishRate).Reached {
			t.Errorf("%+v, %+v", ready, s.usage("/", quota.PublishRate))
		}
		equal(t, "a second's worth at once, and then 300 a second", must(s.client.DeclareQueue(routing.QueueSpec{Name: "q"}, true)).Ready/100, 33)
		before := time.Now()
		neighbour.sendEach("a b c d e")
		equal(t, "the neighbour's wait", time.Since(before), 0)

		s.limit(quota.Limits{}, quota.Limits{})
		synctest.Wait()
		equal(t, "once the limit is lifted", must(s.client.DeclareQueue(routing.QueueSpec{Name: "q"}, true)).Ready, 200_000)
	})
}

func TestDeliveriesKeepToTheirRateAndQueuesTakeTurns(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{})
		s.declare(routing.QueueSpec{Name: "r"})
		s.sendEach("a b c d e")
		s.sendEach("1 2 3", "key", "r")
		s.limit(quota.Limits{}, quota.Limits{quota.DeliverRate: 1})
		first := s.consumer(0, ConsumerSpec{AutoAck: true})
		first.hears("a")
		other := s.consumer(0, ConsumerSpec{Queue: "r"})
		sleep(4500 * time.Millisecond)
		first.hears("b c")
		other.hears("1 2")
		s.limit(quota.Limits{}, quota.Limits{})
		first.hears("d e")
		other.hears("3")
	})
}

func TestAVhostThatFillsItsDiskBlocksAloneUntilItDrains(t *testing.T) {
	for name, limits := range map[string][2]quota.Limits{"its own limit": {{}, {quota.Disk: 75_000}}, "its share of the node's": {{quota.Disk: 100_000}, {}}} {
		withSite(t, func(s *site) {
			s.declare(routing.QueueSpec{})
			neighbour, greedy := s.limit(limits[0], limits[1]), s.connect()
			greedy.flood(120, letter(strings.Repeat("x", 1000)))
			equal(t, name, greedy.hears("blocked")[0].Reason, "vhost '/' has reached its limit on the disk")
			if used := s.usage("/", quota.Disk); used.Used < 70_000 || used.Used > 78_000 || !used.Reached {
				t.Errorf("%s: %+v", name, used)
			}
			neighbour.sendEach("a b c")
			neighbour.hears("")

			purged := must(s.client.PurgeQueue("q"))
			sleep(time.Second)
			greedy.hears("unblocked")
			equal(t, "messages", purged+must(s.client.PurgeQueue("q")), 120)
		})
	}
}

func TestClientsThatDoNotReadAreHeldToTheirVhostsMemory(t *testing.T) {
	withSite(t, func(s *site) {
		const size, limit = 100_000, 2_000_000
		s.declare(routing.QueueSpec{})
		neighbour := s.limit(quota.Limits{quota.Memory: limit}, quota.Limits{})
		s.post(slices.Repeat([]Publication{letter(strings.Repeat("x", size))}, 60)...)
		var deaf []*peer
		for range 30 {
			deaf = append(deaf, s.consumer(0, ConsumerSpec{}))
			deaf[len(deaf)-1].client.Take(nil)
		}
		if used := s.usage("/", quota.Memory); used.Used > limit*quota.FairShare+size || !used.Reached {
			t.Errorf("%+v", used)
		}
		neighbour.ok(neighbour.Consume(ConsumerSpec{Queue: "q", Tag: "c"}))
		neighbour.sendEach("a b c")
		neighbour.hears("a b c")
		neighbour.ok(neighbour.client.Reserve(s.t.Context(), size))
		neighbour.client.Close()

		sender := s.connect()
		go func() { _ = sender.client.Reserve(context.Background(), size) }()
		sender.hears("blocked")
		for _, each := range deaf {
			each.client.Close()
		}
		sleep(time.Second)
		sender.hears("unblocked")
		sender.client.Close()
		equal(t, "memory left over", s.usage("", quota.Memory).Used, 0)
	})
}

func TestOpenTransactionsCountAsMemory(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{})
		s.limit(quota.Limits{}, quota.Limits{quota.Memory: 2500})
		first, other, body := s.transactional(), s.transactional(), strings.Repeat("x", 1000)
		first.send(body)
		other.send(body)
		s.refused(other.publish(s.t.Context(), []Publication{letter(body)}), "limit of 2500 bytes of memory")
		s.ok(first.Commit(s.t.Context()))
		s.ok(other.Rollback())
		equal(t, "memory left over", s.usage("", quota.Memory).Used, 0)
	})
}

func TestAVhostCannotCrowdOutAnothersResendMarks(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{})
		neighbour := s.limit(quota.Limits{}, quota.Limits{})
		for _, p := range []*peer{s.peer, neighbour} {
			p.send("a", message.HeaderDedupeID, "same")
			p.send("b", message.HeaderProducer, "same", message.HeaderSequence, 1)
		}
		s.restart()
		neighbour = s.limit(quota.Limits{}, quota.Limits{})
		for _, p := range []*peer{s.peer, neighbour} {
			p.send("a", message.HeaderDedupeID, "same")
			p.send("b", message.HeaderProducer, "same", message.HeaderSequence, 1)
			equal(t, "messages", must(p.client.PurgeQueue("q")), 2)
			equal(t, "marks that count against its limits", p.client.vhost.IDs.Len()+p.client.vhost.Producers.Len(), 2)
		}
	})
}
