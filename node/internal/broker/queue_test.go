package broker

import (
	"slices"
	"testing"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

func TestPrioritiesOutlastARestart(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{MaxPriority: new(int64(200))})
		s.post(letter("e"), letter("c", "priority", 47), letter("a", "priority", 200), letter("b", "priority", 255), letter("f"))
		s.restart()
		s.send("d", "priority", 47)
		s.crash()
		s.holds("q", "a b c d e f")
		s.send("gone", "priority", 9)
		must(s.client.DeleteQueue("q", false, false))
		s.declare(routing.QueueSpec{})
		s.restart()
		s.holds("q", "")
	})
}

func TestGetWaitsForAnUrgentMessageThatWasJustPublished(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{MaxPriority: new(int64(5))})
		s.holds("q", "")
		s.send("low")
		s.disk.hold()
		s.send("high", "priority", 5)
		time.AfterFunc(time.Second, s.disk.release)
		s.holds("q", "high low")
	})
}

func TestBothKindsOfDelay(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{})
		s.fanOut(routing.ExchangeSpec{Name: "later", Delayed: true}, "q")
		s.send("d", message.HeaderDelay, 3000, "expiration", "500")
		s.sendEach("b c", "exchange", "later", message.HeaderExchangeDelay, 2000)
		s.send("a", message.HeaderExchangeDelay, 2000)
		s.send("lost", message.HeaderDelay, 1000, "persistent", false)
		equal(s.t, "delayed", s.status("q").Delayed, 4)
		s.crash()
		c := s.consumer(0, ConsumerSpec{})
		sleep(1990 * time.Millisecond)
		c.hears("a")
		sleep(20 * time.Millisecond)
		c.hears("b c")
		sleep(time.Second)
		equal(s.t, "header", header(c.hears("d")[0], message.HeaderDelay), nil)
		c.answer(0, queue.Ack)
		s.send("purged", message.HeaderDelay, 1000)
		equal(s.t, "purged", must(s.client.PurgeQueue("q")), 1)
		s.restart()
		sleep(time.Hour)
		s.holds("q", "")
	})
}

func TestOverdueArrivalStaysBehindEarlierDelayedMessages(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{})
		s.arrive(letter("a", message.HeaderDelay, 1000), 0)
		sleep(time.Second)
		s.arrive(letter("b", message.HeaderDelay, 1000), time.Second)
		sleep(time.Second)
		s.holds("q", "a b")
	})
}

func TestManyDelayedMessagesAreReleasedInSteps(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{})
		s.post(slices.Repeat([]Publication{letter("a", message.HeaderDelay, 1000)}, 5*quota.StepMessages)...)
		queue := s.client.vhost.Queues["q"]
		s.store.Update(queue.Stop) // its timer, so that all are overdue
		sleep(time.Hour)
		var released int
		s.store.Update(func(tx *store.Tx) {
			queue.Touch()
			s.broker.Vhosts.Flush(tx)
			released = queue.Ready()
		})
		equal(s.t, "released at once", released, quota.StepMessages)
		sleep(time.Millisecond)
		equal(s.t, "ready", s.status("q").Ready, 5*quota.StepMessages)
	})
}

func TestMassExpiryWritesDeadLettersNoFasterThanTheDisk(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{MessageTTL: new(time.Second), DeadLetter: new(""), DeadLetterKey: new("dead")})
		s.declare(routing.QueueSpec{Name: "dead"})
		s.post(slices.Repeat([]Publication{letter(string(make([]byte, 1<<20)))}, 16)...)
		s.disk.hold()
		sleep(time.Minute)
		equal(s.t, "dead with the disk held", s.status("dead").Ready, quota.StepBytes>>20)
		s.disk.release()
		equal(s.t, "dead", s.status("dead").Ready, 16)
	})
}

func TestQueueExpiresOnlyWhenUnused(t *testing.T) {
	withSite(t, func(s *site) {
		existsAfter := func(wait time.Duration, want bool) {
			s.t.Helper()
			sleep(wait)
			equal(s.t, "exists", s.status("q").Name != "", want)
		}
		spec := routing.QueueSpec{Expires: new(time.Minute)}
		s.declare(spec)
		existsAfter(59*time.Second, true)
		s.declare(spec)
		existsAfter(59*time.Second, true)
		s.holds("q", "")
		existsAfter(59*time.Second, true)
		c := s.consumer(0, ConsumerSpec{})
		existsAfter(time.Hour, true)
		c.Close()
		existsAfter(59*time.Second, true)
		s.restart()
		s.send("held")
		must(s.Get("q", false))
		existsAfter(59*time.Second, true)
		s.send("publishing is no use", message.HeaderDelay, 5000)
		existsAfter(2*time.Second, false)
		s.answer(1, queue.Discard)
		s.restart()
		existsAfter(0, false)
	})
}

func TestDeliveryLimitDeadLetters(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{DeliveryLimit: new(int64(2)), DeadLetter: new(""), DeadLetterKey: new("dead")})
		s.declare(routing.QueueSpec{Name: "dead"})
		s.sendEach("a b")
		c := s.consumer(1, ConsumerSpec{})
		equal(s.t, "count", header(c.hears("a")[0], "x-delivery-count"), nil)
		c.Close()
		c = s.consumer(1, ConsumerSpec{})
		for count := range int64(2) {
			equal(s.t, "count", header(c.hears("a*")[0], "x-delivery-count"), any(count+1))
			c.answer(0, queue.Requeue)
		}
		c.hears("b")
		equal(s.t, "reason", header(s.holds("dead", "a")[0], "x-first-death-reason"), "delivery_limit")
		equal(s.t, "discarded", s.status("q").Discarded, 1)
	})
}

func TestRefusedMessagesAreDeadLettered(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{MaxLength: new(int64(1)), Overflow: new(routing.RejectAndDeadLetter), DeadLetter: new(""), DeadLetterKey: new("dead")})
		s.declare(routing.QueueSpec{Name: "dead"})
		p := s.confirming()
		p.post(letter("a"), letter("b"))
		p.hears("nack:2 ack:1")
		s.arrive(letter("c"), 0)
		s.holds("q", "a")
		equal(s.t, "reason", header(s.holds("dead", "b c")[0], "x-first-death-reason"), "maxlen")
	})
}

func TestArrivalWaitsBehindAFullQueueWithNoDeadLetterExchange(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{MaxLength: new(int64(1)), Overflow: new(routing.RejectAndDeadLetter)})
		s.arrive(letter("a"), 0)
		s.arrive(letter("b"), 0)
		equal(s.t, "waiting", s.status("q").Waiting, 1)
		s.holds("q", "a b")
	})
}

func TestWhoChoosesDurability(t *testing.T) {
	for _, each := range []struct{ node, queue, message, want message.Durability }{
		{message.Sync, "", "", message.Sync}, {message.Relaxed, "", "", message.Relaxed}, {message.Transient, "", "", message.Transient},
		{message.Sync, message.Relaxed, "", message.Relaxed}, {message.Relaxed, message.Sync, "", message.Sync}, {message.Sync, message.Transient, "", message.Transient},
		{message.Sync, message.Sync, message.Relaxed, message.Relaxed}, {message.Relaxed, message.Transient, message.Sync, message.Sync}, {message.Sync, message.Sync, message.Transient, message.Transient},
	} {
		withSite(t, func(s *site) {
			s.t.Logf("%+v", each)
			s.broker.Vhosts.SetDurability(each.node)
			var spec routing.QueueSpec
			var headers []any
			if each.queue != "" {
				spec.Durability = &each.queue
			}
			if each.message != "" {
				headers = []any{message.HeaderDurability, string(each.message)}
			}
			s.declare(spec)
			p, c := s.confirming(), s.consumer(0, ConsumerSpec{})
			s.disk.hold()
			p.send("a", headers...)
			if each.want == message.Sync {
				p.hears("")
				c.hears("")
				s.disk.release()
			}
			p.hears("ack:1")
			c.hears("a")
			s.restart()
			equal(s.t, "kept", s.status("q").Ready == 1, each.want != message.Transient)
		})
	}
}

func TestRelaxedMessagesAreSyncedAfterATimeOrAnAmount(t *testing.T) {
	withSite(t, func(s *site) {
		s.options = store.Options{SyncDelay: 700 * time.Millisecond, SyncBytes: 10_000}
		s.restart()
		s.declare(routing.QueueSpec{Durability: new(message.Relaxed)})
		p, before := s.confirming(), s.disk.syncCount()
		p.send("a")
		p.hears("ack:1")
		sleep(699 * time.Millisecond)
		equal(s.t, "syncs before the delay", s.disk.syncCount(), before)
		sleep(2 * time.Millisecond)
		equal(s.t, "syncs after it", s.disk.syncCount(), before+1)
		p.send(string(make([]byte, 6000)))
		equal(s.t, "syncs below the amount", s.disk.syncCount(), before+1)
		p.send(string(make([]byte, 6000)))
		equal(s.t, "syncs above it", s.disk.syncCount(), before+2)
	})
}

func TestRelaxedMessageDoesNotOvertakeASyncedOne(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{})
		p, c := s.confirming(), s.consumer(0, ConsumerSpec{})
		s.disk.hold()
		p.send("a")
		p.send("b", message.HeaderDurability, "relaxed")
		p.hears("")
		c.hears("")
		s.disk.release()
		p.hears("ack:2")
		c.hears("a b")
	})
}

func TestPlainMessagesAllocateNothingEach(t *testing.T) {
	if testing.Short() {
		t.Skip("short runs use the race detector, under which sync.Pool drops items at random")
	}
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{})
		s.fanOut(routing.ExchangeSpec{Name: "x"}, "q")
		p, c := s.confirming(), s.consumer(0, ConsumerSpec{})
		message := message.Message{Exchange: "x", Key: "k", Persistent: true, Body: []byte("body")}
		message.Properties = (&props.Properties{MessageID: "1", Headers: props.Table{{Name: "h", Value: "v"}}}).Append(nil)
		batch := slices.Repeat([]Publication{{Message: message}}, 1000)
		var events []Event
		perBatch := testing.AllocsPerRun(20, func() {
			p.post(batch...)
			events = c.client.Take(events)
			equal(s.t, "deliveries", len(events), len(batch))
			c.answer(0, queue.Ack)
		})
		if perBatch > 100 {
			s.t.Fatalf("%v allocations for %d messages", perBatch, len(batch))
		}
	})
}

func TestAPurgeKeepsWhatIsHeldThroughARestart(t *testing.T) {
	for _, ready := range []int{1, 5000} {
		withSite(t, func(s *site) {
			s.declare(routing.QueueSpec{})
			s.send("a")
			s.post(slices.Repeat([]Publication{letter("x")}, ready)...)
			s.send("b", "kind", "picked")
			s.restart()
			s.consumer(1, ConsumerSpec{}).hears("a")
			s.consumer(1, selecting("kind = 'picked'"))
			sleep(time.Second)
			equal(t, "purged", must(s.client.PurgeQueue("q")), ready)
			equal(t, "unacked", s.status("q").Unacked, 2)
			s.send("c")
			s.crash()
			s.holds("q", "a* b* c*")
		})
	}
}
