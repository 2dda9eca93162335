package broker

import (
	"cmp"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"

	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
)

// many is several steps' worth of messages.
const many = 3*quota.StepCost + 7

// largestStep runs some work, and gives the most by which any one transaction has changed a count.
func (s *site) largestStep(count func() int, work func()) (most int) {
	watching := true
	s.store.Update(func(tx *store.Tx) {
		before := count()
		tx.OnEnd(func(*store.Tx) {
			if watching {
				now := count()
				before, most = now, max(most, now-before, before-now)
			}
		})
	})
	work()
	synctest.Wait()
	s.store.Update(func(*store.Tx) { watching = false })
	return most
}

func (s *site) atMost(what string, got, limit int) {
	s.t.Helper()
	if got == 0 || got > limit {
		s.t.Fatalf("%s: one transaction took %d, want 1 to %d", what, got, limit)
	}
}

func (s *site) queue(name string) *vhosts.Queue { return s.client.vhost.Queues[name] }

// hoarder fills the queue "q", and gives a consumer that holds all of it.
func (s *site) hoarder(count int) *peer {
	s.post(slices.Repeat([]Publication{letter("m")}, count)...)
	p := s.consumer(0, ConsumerSpec{})
	equal(s.t, "deliveries", len(p.events()), count)
	p.Cancel("c")
	return p
}

func TestManyDeliveriesAreSettledInSteps(t *testing.T) {
	for name, c := range map[string]struct {
		settle func(*peer)
		ready  int
	}{
		"ack":           {func(p *peer) { p.ok(p.Settle(Settlement{Tag: many, Multiple: true})) }, 0},
		"nack":          {func(p *peer) { p.answer(0, queue.Requeue) }, many},
		"recover":       {(*peer).Recover, many},
		"close channel": {(*peer).Close, many},
		"close client":  {func(p *peer) { p.client.Close() }, many},
	} {
		t.Run(name, func(t *testing.T) {
			withSite(t, func(s *site) {
				s.declare(routing.QueueSpec{})
				p := s.hoarder(many)
				s.atMost("deliveries", s.largestStep(func() int { return s.queue("q").Status().Unacked }, func() { c.settle(p) }), quota.StepCost)
				equal(t, "unacked", s.status("q").Unacked, 0)
				equal(t, "ready", s.status("q").Ready, c.ready)
			})
		})
	}
}

func TestAPurgeOfManyRequeuedMessagesTakesStepsAndSparesWhatIsHeld(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{})
		s.send("held")
		holder := s.consumer(1, ConsumerSpec{})
		s.hoarder(many).Close()
		s.sendEach("x y")
		s.store.Update(func(tx *store.Tx) {
			var purge queue.Purge
			equal(t, "done in one step", purge.Step(tx, s.queue("q").Queue), false)
			equal(t, "purged by it", purge.Count, quota.StepScans)
		})
		equal(t, "the rest", must(s.client.PurgeQueue("q")), many+2-quota.StepScans)
		holder.Close()
		s.restart()
		s.holds("q", "held*")
	})
}

func TestManyBindingsAreRemovedInSteps(t *testing.T) {
	for name, remove := range map[string]func(s *site){
		"queue":    func(s *site) { must(s.client.DeleteQueue("q", false, false)) },
		"exchange": func(s *site) { s.ok(s.client.DeleteExchange("x", false)) },
		"client":   func(s *site) { s.client.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			withSite(t, func(s *site) {
				s.declare(routing.QueueSpec{Exclusive: true})
				s.ok(s.client.DeclareExchange(routing.ExchangeSpec{Name: "x", Type: routing.Fanout}, false))
				for i := range 3 * stepDefinitions {
					s.ok(s.client.Bind(routing.BindingSpec{Source: "x", Target: "q", Key: strconv.Itoa(i)}))
				}
				bound := s.client.vhost.Table.Exchanges["x"].Outgoing
				s.atMost("bindings", s.largestStep(func() int { return len(bound) }, func() { remove(s) }), stepDefinitions)
				equal(t, "bindings left", len(bound), 0)
			})
		})
	}
}

func TestARestartFinishesADeletionThatItCutShort(t *testing.T) {
	for _, kind := range []string{"queue", "exchange"} {
		t.Run(kind, func(t *testing.T) {
			withSite(t, func(s *site) {
				s.declare(routing.QueueSpec{Durable: true})
				s.ok(s.client.DeclareExchange(routing.ExchangeSpec{Name: "x", Type: routing.Fanout, Durable: true}, false))
				s.send("kept")
				host := s.client.vhost
				s.store.Update(func(tx *store.Tx) {
					for i := range 2 * stepDefinitions {
						bound := host.Bind(tx, routing.BindingSpec{Source: "x", Target: "q", Key: strconv.Itoa(i)})
						bound.ByClient = true
						bound.Save(tx)
					}
					if kind == "queue" {
						equal(t, "done in one step", host.DeleteQueueStep(tx, host.Queues["q"], new(quota.Step)), false)
					} else {
						equal(t, "done in one step", host.DeleteExchangeStep(tx, host.Table.Exchanges["x"], new(quota.Step)), false)
					}
				})
				for range 2 {
					s.restart()
					s.store.Update(func(tx *store.Tx) {
						equal(t, "the queue is gone", s.queue("q") == nil, kind == "queue")
						equal(t, "the exchange is gone", s.client.vhost.Table.Exchanges["x"] == nil, kind == "exchange")
						equal(t, "stored bindings", len(tx.Keys(routing.BindingPrefix)), 0)
					})
				}
				if kind == "exchange" {
					s.holds("q", "kept")
				}
			})
		})
	}
}

func TestNothingPassesMessagesThatAreRequeuedInSteps(t *testing.T) {
	for name, requeue := range map[string]func(*peer){"nack": func(p *peer) { p.answer(0, queue.Requeue) }, "recover": (*peer).Recover} {
		t.Run(name, func(t *testing.T) {
			withSite(t, func(s *site) {
				const held = quota.StepCost + 2
				s.declare(routing.QueueSpec{})
				s.post(slices.Repeat([]Publication{letter("m")}, held)...)
				p := s.consumer(0, ConsumerSpec{})
				oldest := p.events()[0]
				p.ok(p.Settle(Settlement{Tag: oldest.Tag, Verdict: queue.Requeue})) // so that it has the last tag
				equal(t, "redeliveries", len(p.events()), 1)
				requeue(p)
				again := p.events()
				equal(t, "redeliveries", len(again), held)
				equal(t, "in order", slices.IsSortedFunc(again, func(a, b Event) int { return cmp.Compare(a.Position, b.Position) }), true)
			})
		})
	}
}

func TestDeadLettersForManyQueuesAreWrittenInSteps(t *testing.T) {
	withSite(t, func(s *site) {
		const queues, dead, stepEntries = 200, 300, 16_384
		s.declare(routing.QueueSpec{DeadLetter: new("amq.fanout")})
		for i := range queues {
			must(s.client.DeclareQueue(routing.QueueSpec{Name: strconv.Itoa(i)}, false))
			s.ok(s.client.Bind(routing.BindingSpec{Source: "amq.fanout", Target: strconv.Itoa(i)}))
		}
		p := s.hoarder(dead)
		s.atMost("entries", s.largestStep(func() int { return queues * s.queue("0").Ready() }, func() { p.answer(0, queue.Discard) }), stepEntries+queues)
		equal(t, "dead letters", s.status("7").Ready, dead)
	})
}

// askedReceiver counts how often its queue asks it for room.
type askedReceiver struct {
	asked *int
	held  *[]queue.Held
}

func (r askedReceiver) FreeSlots() int                        { *r.asked++; return 1 }
func (r askedReceiver) Deliver(_ *store.Tx, d queue.Delivery) { *r.held = append(*r.held, d.Held) }

func TestBusyConsumersCostAMessageNothing(t *testing.T) {
	withSite(t, func(s *site) {
		const consumers = 500
		s.declare(routing.QueueSpec{})
		s.post(slices.Repeat([]Publication{letter("m")}, consumers+1)...)
		var asked int
		var held []queue.Held
		s.store.Update(func(tx *store.Tx) {
			for range consumers {
				s.queue("q").AddConsumer(tx, &queue.Consumer{Receiver: askedReceiver{&asked, &held}, Prefetch: 1}, queue.Start{})
			}
		})
		synctest.Wait()
		s.store.Update(func(tx *store.Tx) {
			asked = 0
			held[consumers/2].Settle(tx, queue.Ack)
		})
		equal(t, "deliveries", len(held), consumers+1)
		s.atMost("questions", asked, 3)
	})
}

func TestRoundRobinKeepsTheTurnOfAConsumerThatWasBusy(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{})
		x, y, z := s.consumer(1, ConsumerSpec{}), s.consumer(1, ConsumerSpec{}), s.consumer(1, ConsumerSpec{})
		s.sendEach("a b c")
		for _, p := range []*peer{z, x, y} {
			p.answer(1, queue.Ack)
		}
		s.sendEach("d e f")
		x.hears("a d")
		y.hears("b e")
		z.hears("c f")
	})
}

const stepDefinitions = quota.StepCost / quota.OneDefinition
