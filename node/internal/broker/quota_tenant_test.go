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
	"github.com/ferrymq/ferry/node/internal/session"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
)

func (s *site) tenant(vhost string) *peer {
	return &peer{must(s.broker.Connect(vhost)).NewChannel(1), s.t}
}

func TestNoFloodIsBookedAheadOfAQuietVhostOnTheNodesRate(t *testing.T) {
	for name, flood := range map[string]func(*site){
		"one large transaction": func(s *site) {
			p := s.connect()
			go func() {
				_, _ = p.transact(context.Background(), slices.Repeat([]Publication{letter("x")}, 2000), Atomic{})
			}()
		},
		"two vhosts with many connections": func(s *site) {
			for range 100 {
				s.connect().flood(1000, letter("x"))
				s.tenant("third").flood(1000, letter("x"))
			}
		},
	} {
		withSite(t, func(s *site) {
			s.broker.Vhosts.AddVhost("third")
			quiet := s.limit(quota.Limits{quota.PublishRate: 100}, quota.Limits{})
			flood(s)
			var longest time.Duration
			for range 40 {
				sleep(time.Second)
				before := time.Now()
				quiet.send("a")
				longest = max(longest, time.Since(before))
			}
			if longest > 200*time.Millisecond {
				t.Errorf("%s: a quiet vhost waited %v", name, longest)
			}
		})
	}
}

func TestAMessageLargerThanItsVhostsMemoryStopsNoOtherVhost(t *testing.T) {
	for _, own := range []quota.Limits{{}, {quota.Memory: 1 << 20}} {
		withSite(t, func(s *site) {
			neighbour := s.limit(quota.Limits{quota.Memory: 64 << 20}, own)
			s.ok(s.client.Reserve(t.Context(), message.MaxBodyBytes)) // and it is sent slowly
			neighbour.ok(neighbour.Consume(ConsumerSpec{Queue: "q", Tag: "c"}))
			neighbour.sendEach("a b c")
			neighbour.hears("a b c")
			neighbour.ok(neighbour.client.Reserve(t.Context(), 1<<20))
			s.refused(neighbour.client.Reserve(t.Context(), 64<<20), "bytes of memory")
		})
	}
}

func TestRetainedValuesAreNoWayRoundTheLimitOnTheDisk(t *testing.T) {
	large := strings.Repeat("x", 10_000)
	retaining := func(key, body string, more ...any) Publication {
		return letter(body, append(more, "exchange", "amq.topic", "key", key, "x-ferry-retain", true)...)
	}
	for name, flood := range map[string]func(*peer){
		"copies": func(p *peer) {
			go func() {
				for range 50 {
					_ = p.client.QueueRetained(context.Background(), "amq.topic", "#", "q", nil)
					time.Sleep(time.Second) // the store counts what it has written
				}
			}()
			sleep(time.Minute)
		},
		"clearings": func(p *peer) { p.flood(50, retaining("none", "", "padding", large)) },
	} {
		withSite(t, func(s *site) {
			s.listening()
			s.limit(quota.Limits{}, quota.Limits{quota.Disk: 100_000})
			s.post(retaining("k", large))
			flood(s.connect())
			if used := s.usage("/", quota.Disk).Used; used > 120_000 {
				t.Errorf("%s: the vhost holds %v bytes", name, used)
			}
			s.post(retaining("k", "")) // that frees room, so it does not wait
			s.limit(quota.Limits{}, quota.Limits{})
			sleep(time.Minute)
			if ready := must(s.client.DeclareQueue(routing.QueueSpec{Name: "q"}, true)).Ready; ready < 10 || name == "clearings" && ready != 52 {
				t.Errorf("%s: %d messages once the limit is lifted", name, ready)
			}
		})
	}
}

// turnCounter notes the most messages that were routed under one hold of the lock.
type turnCounter struct {
	vhosts.Forwarder
	routed, most int
}

func (c *turnCounter) Plan(*store.Tx, *vhosts.Plan) Outcome {
	c.routed++
	return Unrouted
}

func TestAWideFanOutGivesUpTheLockBetweenMessages(t *testing.T) {
	withSite(t, func(s *site) {
		const bindings, count = 1000, 200
		s.declare(routing.QueueSpec{Name: "q", Exclusive: true})
		for i := range bindings {
			s.ok(s.client.Bind(routing.BindingSpec{Source: "amq.fanout", Target: "q", Key: fmt.Sprint(i)}))
		}
		visit := must(must(s.broker.OpenSessions(session.Forever, nil)).Connect(t.Context(), s.client, ConnectSpec{Name: "amq.box"}))
		counter, message := &turnCounter{}, letter("x", "exchange", "amq.fanout")
		s.store.Update(func(tx *store.Tx) {
			s.broker.Vhosts.SetForwarder(tx, counter)
			tx.OnEnd(func(*store.Tx) { counter.routed, counter.most = 0, max(counter.most, counter.routed) })
		})

		s.post(slices.Repeat([]Publication{message}, count)...)
		equal(t, "offered", must(s.Publish(t.Context(), slices.Repeat([]Publication{message}, count), PublishOptions{StopAtRefusal: true})), count)
		equal(t, "sent", must(visit.Channel.Publish(t.Context(), slices.Repeat([]Publication{{Message: message.Message}}, count), PublishOptions{})), count)
		synctest.Wait()
		equal(t, "queued", s.status("q").Ready, 3*count)
		if counter.most > 20 {
			t.Errorf("%d messages met %d bindings each in one turn", counter.most, bindings)
		}
	})
}

func TestVhostsTakeTurnsAtTheNodesRateOfDeliveries(t *testing.T) {
	withSite(t, func(s *site) {
		floods := []string{DefaultVhost, "third", "fourth"}
		for _, vhost := range floods {
			s.broker.Vhosts.AddVhost(vhost)
		}
		quiet := s.limit(quota.Limits{quota.DeliverRate: 100}, quota.Limits{})
		for _, vhost := range floods {
			p := s.tenant(vhost)
			p.declare(routing.QueueSpec{})
			p.post(slices.Repeat([]Publication{letter("x")}, 1000)...)
			p.ok(p.Consume(ConsumerSpec{Queue: "q", Tag: "c"}))
		}
		quiet.ok(quiet.Consume(ConsumerSpec{Queue: "q", Tag: "c"}))
		for range 10 {
			sleep(503 * time.Millisecond)
			quiet.send("a")
			sleep(100 * time.Millisecond)
			quiet.hears("a")
		}
		if used := s.usage("", quota.DeliverRate).Used; used < 95 || used > 105 {
			t.Errorf("%v deliveries in a second", used)
		}
	})
}
