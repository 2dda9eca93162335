package broker

import (
	"strconv"
	"testing"
	"time"

	"github.com/ferrymq/ferry/node/internal/dedupe"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/node/internal/replyto"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/store"
)

func numbered(body string, sequence int, pairs ...any) Publication {
	return letter(body, append(pairs, message.HeaderProducer, "till", message.HeaderSequence, sequence)...)
}

func (s *site) fanOut(exchange routing.ExchangeSpec, queues ...string) {
	exchange.Type, exchange.Durable = routing.Fanout, true
	s.ok(s.client.DeclareExchange(exchange, false))
	for _, queue := range queues {
		s.ok(s.client.Bind(routing.BindingSpec{Source: exchange.Name, Target: queue}))
	}
}

func (s *site) highestIs(want string) {
	s.t.Helper()
	must(s.Get(dedupe.SequenceQueuePrefix+"till", true))
	s.hears(want)
}

func TestIDsAreRememberedForADayAcrossRestarts(t *testing.T) {
	for name, identity := range map[string][]any{
		"header": {message.HeaderDedupeID, "1", "key", "plain"}, "queue": {"id", "1"}, "exchange": {"id", "1", "exchange", "x"},
	} {
		t.Run(name, func(t *testing.T) {
			withSite(t, func(s *site) {
				s.declare(routing.QueueSpec{Dedupe: new(true)})
				s.declare(routing.QueueSpec{Name: "plain"})
				s.fanOut(routing.ExchangeSpec{Name: "x", Dedupe: true}, "plain")
				p := s.confirming()
				p.post(letter("a", identity...), letter("again", identity...))
				p.hears("ack:2")
				s.crash()
				sleep(dedupe.IDWindow - time.Second)
				s.send("again", identity...)
				s.restart()
				sleep(2 * time.Second)
				s.sendEach("b again", identity...)
				queue := "plain"
				if name == "queue" {
					queue = "q"
				}
				equal(s.t, "header", header(s.holds(queue, "a b")[0], message.HeaderDedupeID), nil)
			})
		})
	}
}

func TestResendIsConfirmedOnlyOnceTheFirstCopyIsOnDisk(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{Dedupe: new(true)})
		s.disk.hold()
		both := []Publication{letter("a", "id", "1"), numbered("b", 1)}
		s.post(both...)
		for _, each := range both {
			p := s.confirming()
			p.post(each)
			p.hears("")
		}
		s.crash()
		s.post(both...)
		s.holds("q", "a b")
	})
}

func TestResendOfATransientMessageThatWasLostIsTaken(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{Dedupe: new(true)})
		all := []Publication{
			numbered("a", 1), numbered("b", 2, "persistent", false),
			letter("c", message.HeaderDedupeID, "1", message.HeaderDurability, "transient"), letter("d", "id", "1", "persistent", false),
		}
		s.post(all...)
		s.post(all...)
		equal(s.t, "ready", s.status("q").Ready, 4)
		s.highestIs("2")
		s.restart()
		s.highestIs("1")
		s.post(all...)
		s.holds("q", "a b c d")
	})
}

func TestOneQueuesDedupeLeavesTheOthersAlone(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{Dedupe: new(true)})
		s.declare(routing.QueueSpec{Name: "plain"})
		s.declare(routing.QueueSpec{Name: "late", Dedupe: new(true)})
		s.fanOut(routing.ExchangeSpec{Name: "x"}, "q", "plain")
		s.send("a", "exchange", "x", "id", "1")
		s.fanOut(routing.ExchangeSpec{Name: "x"}, "late")
		s.sendEach("b c", "exchange", "x", "id", "1")
		s.holds("q", "a")
		s.holds("plain", "a b c")
		s.holds("late", "b")
	})
}

func TestResendIsNotReturnedAndAReturnedMessageMayBeResent(t *testing.T) {
	withSite(t, func(s *site) {
		both := []Publication{letter("a", "id", "1"), numbered("b", 1)}
		both[0].Mandatory, both[1].Mandatory = true, true
		s.post(both...)
		s.hears("returned:a returned:b")
		s.declare(routing.QueueSpec{Dedupe: new(true)})
		s.post(both...)
		s.post(both...)
		s.hears("")
		s.holds("q", "a b")
	})
}

func TestNoSequenceOvertakesARefusedOne(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{MaxLength: new(int64(2)), Overflow: new(routing.RejectNew)})
		p := s.confirming()
		p.post(numbered("a", 10), numbered("b", 20), numbered("c", 30), numbered("d", 40))
		p.hears("nack:3 nack:4 ack:2")
		s.holds("q", "a b")
		// The producer has seen only the first nack so far.
		p.post(numbered("c", 30), numbered("e", 50))
		p.hears("nack:6 ack:5")
		s.holds("q", "c")
		p.post(numbered("d", 40), numbered("e", 50), numbered("a", 10))
		p.hears("ack:9")
		s.holds("q", "d e")
		s.highestIs("50")
	})
}

func TestProducerThatHearsNoNacksIsNotHeldUpByOne(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{MaxLength: new(int64(1)), Overflow: new(routing.RejectNew)})
		s.post(numbered("a", 1), numbered("refused", 2))
		s.holds("q", "a")
		s.post(numbered("b", 3))
		s.holds("q", "b")
	})
}

func TestOnlyACommitMakesAMessageKnown(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{Dedupe: new(true)})
		p, both := s.transactional(), []Publication{letter("a", "id", "1"), numbered("b", 1)}
		p.post(both...)
		p.ok(p.Rollback())
		s.highestIs("")
		for range 2 {
			p.post(both...)
			p.post(both...)
			p.ok(p.Commit(s.t.Context()))
		}
		s.holds("q", "a b")
	})
}

func TestDeadLettersAndTheirReplaysAreNotResends(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{Dedupe: new(true), DeadLetter: new(""), DeadLetterKey: new("dead")})
		s.declare(routing.QueueSpec{Name: "dead", Dedupe: new(true)})
		c := s.consumer(0, ConsumerSpec{})
		s.post(numbered("a", 1, "id", "1", message.HeaderDedupeID, "1"))
		for range 3 {
			c.hears("a")
			c.answer(0, queue.Discard)
			replay := Publication{Message: s.holds("dead", "a")[0].Message}
			replay.Key = "q"
			s.post(replay, replay)
		}
		c.hears("a")
	})
}

// homeOutlet treats every reply as one to this site, and sends nothing on.
type homeOutlet struct{ vhosts.Forwarder }

func (homeOutlet) Plan(_ *store.Tx, r *vhosts.Plan) Outcome {
	if r.ReplySite != "" {
		r.EnterQueue(r.Message.Key)
	}
	return Unrouted
}

func TestReplyToThisSiteMayEnterAQueueThatDropsResends(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{Dedupe: new(true)})
		address := message.SiteAddress{Site: "here", Queue: "q"}
		s.store.Update(func(tx *store.Tx) {
			s.broker.Vhosts.SetForwarder(tx, homeOutlet{})
			address.Seal = replyto.Seal(tx, DefaultVhost, address)
		})
		s.send("a", "key", address.String(), "id", "1")
		s.holds("q", "a")
	})
}

// arrive brings a message from another site.
func (s *site) arrive(publication Publication, age time.Duration) {
	s.broker.store.Update(func(tx *store.Tx) {
		r := must(s.broker.Vhosts.Route(tx, DefaultVhost, publication.Message, tx.Now()-age))
		r.Enter(publication.Exchange)
		equal(s.t, "outcome", s.broker.Vhosts.Commit(tx, r), Placed)
	})
}

func TestArrivalsAreNeverTakenForResends(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{Dedupe: new(true)})
		s.post(numbered("a", 1, "id", "1"))
		s.arrive(numbered("b", 1, "id", "1"), 0)
		s.post(numbered("c", 2))
		for _, event := range s.holds("q", "a b c") {
			equal(s.t, "headers", len(must(props.Decode(event.Message.Properties)).Headers), 0)
		}
	})
}

func TestOldestIDMakesWayForTheNewest(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{})
		s.post(letter("a", message.HeaderDedupeID, "a"), letter("b", message.HeaderDedupeID, "b"))
		s.store.Update(func(tx *store.Tx) {
			for i := range dedupe.MaxIDs - 1 {
				s.broker.Vhosts.Find(DefaultVhost).IDs.Add(tx, records.Digest{byte(i), byte(i >> 8), byte(i >> 16)}, true)
			}
		})
		s.post(letter("b", message.HeaderDedupeID, "b"), letter("a", message.HeaderDedupeID, "a"))
		s.holds("q", "a b a")
	})
}

func TestOnlyIdleProducersMakeWayForNewOnes(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{})
		s.post(numbered("a", 1))
		s.store.Update(func(tx *store.Tx) {
			for i := range dedupe.MaxProducers - 1 {
				s.broker.Vhosts.Find(DefaultVhost).Producers.Advance(tx, strconv.Itoa(i), 1, false)
			}
		})
		sleep(dedupe.ProducerWindow - time.Hour)
		newcomer := letter("c", message.HeaderProducer, "new", message.HeaderSequence, 1)
		s.refused(s.publish(s.t.Context(), []Publication{newcomer}), "reuse a producer id")
		s.post(numbered("b", 2))
		sleep(2 * time.Hour)
		s.post(newcomer, numbered("b", 2))
		s.holds("q", "a b c")
	})
}

func (homeOutlet) UnroutedRule(*vhosts.Plan) vhosts.UnroutedRule { return vhosts.Undeclared }
