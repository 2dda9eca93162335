package broker

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/node/internal/queue"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/session"
	"github.com/ferrymq/ferry/store"
)

var toDead = routing.QueueSpec{DeadLetter: new(""), DeadLetterKey: new("dead")}

// setFull gives the disk no free byte, or all of them back, and lets the store notice.
func (s *site) setFull(full bool) {
	s.disk.with(func() { s.disk.full = full })
	s.store.Update(func(tx *store.Tx) { tx.Put("nudge", nil) })
	sleep(3 * time.Second)
}

func TestDeadLettersThatWaitForRoomOutlastTheirQueueAndARestart(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(toDead)
		s.declare(routing.QueueSpec{Name: "dead"})
		s.sendEach("a b")
		c := s.consumer(0, ConsumerSpec{})
		c.hears("a b")
		s.setFull(true)
		c.answer(0, queue.Discard)
		must(s.client.DeleteQueue("q", false, false))
		s.holds("dead", "")
		s.store.Update(func(tx *store.Tx) { equal(s.t, "waiting", s.broker.Vhosts.StarvedDeadLetters(tx), 2) })
		s.restart()
		equal(s.t, "queue", header(s.holds("dead", "a b")[0], "x-first-death-queue"), "q")
	})
}

func TestExpiredMessagesThatWaitForRoomDoNotStopConsumers(t *testing.T) {
	withSite(t, func(s *site) {
		const expiring = 3 * quota.StepMessages
		s.declare(toDead)
		s.declare(routing.QueueSpec{Name: "dead"})
		s.post(slices.Repeat([]Publication{letter("old", "expiration", "10000")}, expiring)...)
		s.send("live")
		s.setFull(true)
		sleep(time.Minute)
		s.consumer(0, ConsumerSpec{}).hears("live")
		equal(s.t, "dead letters on a full disk", s.status("dead").Ready, 0)
		s.setFull(false)
		equal(s.t, "dead letters", s.status("dead").Ready, expiring)
	})
}

func TestOneMessageThatOverflowsManyQueuesIsDeadLetteredAtTheDisksPace(t *testing.T) {
	withSite(t, func(s *site) {
		const queues = 12
		s.declare(routing.QueueSpec{Name: "dead"})
		for i := range queues {
			spec := toDead
			spec.Name, spec.MaxLength, spec.Overflow = fmt.Sprint(i), new(int64(0)), new(routing.RejectAndDeadLetter)
			s.declare(spec)
			s.ok(s.client.Bind(routing.BindingSpec{Source: "amq.fanout", Target: spec.Name}))
		}
		s.disk.hold()
		s.send(strings.Repeat("x", quota.StepBytes/2), "exchange", "amq.fanout")
		equal(s.t, "copies in memory", s.status("dead").Ready, 2)
		s.disk.release()
		equal(s.t, "dead letters", s.status("dead").Ready, queues)
	})
}

func TestWillsWaitForRoom(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{})
		sessions := must(s.broker.OpenSessions(time.Hour, nil))
		s.setFull(true)
		for _, name := range []string{"a", "b"} {
			spec := ConnectSpec{Name: "amq.mqtt." + name, Will: &session.Will{Message: letter(name).Message}}
			must(sessions.Connect(s.t.Context(), s.connect().client, spec)).Disconnect(Disconnection{})
		}
		s.holds("q", "")
		s.setFull(false)
		s.holds("q", "a b")
	})
}

func TestDeliveryCountsOutlastRestartsAndCrashes(t *testing.T) {
	withSite(t, func(s *site) {
		spec := toDead
		spec.DeliveryLimit = new(int64(2))
		s.declare(spec)
		s.declare(routing.QueueSpec{Name: "dead"})
		s.sendEach("poison next")
		s.consumer(1, ConsumerSpec{}).Close()
		for _, round := range []struct {
			count int64
			end   func()
		}{{1, s.restart}, {1, s.crash}, {2, s.crash}} {
			events := s.consumer(1, ConsumerSpec{}).hears("poison*")
			equal(s.t, "count", header(events[0], "x-delivery-count"), any(round.count))
			round.end()
		}
		s.holds("dead", "poison")
		equal(s.t, "count of the next", header(s.holds("q", "next*")[0], "x-delivery-count"), nil)
		s.store.Update(func(tx *store.Tx) { equal(s.t, "counts left in the store", len(tx.Keys("broker/returns/")), 0) })
	})
}

func TestAFullPriorityQueueDropsTheLeastUrgent(t *testing.T) {
	withSite(t, func(s *site) {
		s.declare(routing.QueueSpec{MaxPriority: new(int64(9)), MaxLength: new(int64(3))})
		s.sendEach("low1 low2")
		s.send("middle", "priority", 5)
		s.send("urgent", "priority", 9)
		s.holds("q", "urgent middle low2")
	})
}
