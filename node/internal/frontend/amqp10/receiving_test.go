package amqp10

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/Azure/go-amqp"

	"github.com/ferrymq/ferry/node/internal/frontend/amqp10/wire"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/vhosts"
)

func TestCreditCountsDeliveriesOnTheirWay(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.connect().send("q", "1", "2", "3", "4")
		p := s.peer(512, window)
		p.attachReceiver(0, "q")
		p.quiet()
		p.grant(0, 0, 2)
		id, _ := p.gets("1")
		p.gets("2")
		p.settle(id, accepted)
		p.grant(0, 0, 1) // as if it had seen neither
		p.quiet()
		p.grant(0, 1, 2)
		p.gets("3")
		p.send(&wire.Flow{IncomingWindow: window, OnLink: true, DeliveryCount: 3, Echo: true})
		state := p.flow()
		equal(t, []uint32{state.DeliveryCount, state.Credit, state.Available, state.NextOutgoingID}, []uint32{3, 0, 1, 3})
		p.grant(0, 3, 1<<32-1)
		p.gets("4")
	})
}

func TestADrainEndsOnlyWhenNoMessageIsLeftForIt(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		const count = 3000 // more than an outbox holds, or a selector looks through at once
		old := s.oldClient()
		must(old.QueueDeclare("q", true, false, false, false, nil))
		sender := s.connect().sender("q")
		for i := range count {
			equal(t, sender.Send(t.Context(), tagged("x", "i", i), &amqp.SendOptions{Settled: true}), nil)
		}
		time.Sleep(time.Second)

		u := s.connect()
		for _, mode := range []string{"copy", "move"} {
			picky := u.receiver("q", amqp.ReceiverOptions{Credit: -1, Filters: []amqp.LinkFilter{amqp.NewSelectorFilter("i = 2999")}, SourceDistributionMode: amqp.SourceDistributionMode(mode)})
			equal(t, picky.IssueCredit(5), nil)
			synctest.Wait()
			equal(t, picky.DrainCredit(t.Context(), nil), nil)
			u.hears(picky, "x")
			equal(t, picky.Close(t.Context()), nil)
		}

		open := s.disk.shut() // a queue's first consumer waits for a sync
		p := s.peer(512, window)
		p.attachReceiver(0, "q")
		p.send(&wire.Flow{IncomingWindow: window, OnLink: true, Credit: count + 10, Drain: true})
		p.quiet()
		open()
		for range count {
			p.gets("x")
		}
		state := p.flow()
		equal(t, []any{state.DeliveryCount, state.Credit, state.Drain}, []any{uint32(count + 10), uint32(0), true})
		u.send("q", "too late")
		p.quiet()
	})
}

func TestASessionsWindowHoldsBackFramesAndThenDeliveries(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		u := s.connect()
		u.send("q", strings.Repeat("x", 1000))
		p := s.peer(512, 2)
		p.attachReceiver(0, "q")
		p.send(&wire.Flow{IncomingWindow: 2, OnLink: true, Credit: 10})
		p.expect(wire.TransferType)
		p.expect(wire.TransferType)
		p.quiet()
		u.send("q", "second", "third")
		s.holds("q 2+1")
		p.send(&wire.Flow{NextIncomingID: 2, IncomingWindow: 2})
		p.expect(wire.TransferType)
		p.gets("second")
		p.quiet()
		p.send(&wire.Detach{Closed: true})
		p.detached()
		s.holds("q 3+0")
		var counts []uint32
		for _, m := range u.hears(u.receiver("q", amqp.ReceiverOptions{}), strings.Repeat("x", 1000), "second", "third") {
			counts = append(counts, m.Header.DeliveryCount)
		}
		equal(t, counts, []uint32{1, 1, 0})
	})
}

func TestTheFourOutcomes(t *testing.T) {
	for _, kind := range []*string{nil, new(routing.Quorum)} {
		inBubble(t, func(t *testing.T, s *site) {
			s.declare(routing.QueueSpec{Name: "dead"})
			s.declare(routing.QueueSpec{Name: "q", Type: kind, DeadLetter: new(""), DeadLetterKey: new("dead")})
			u, p := s.connect(), s.peer(512, window)
			u.send("q", "1", "2", "3")
			p.attachReceiver(0, "q")
			var count uint32
			round := func(body string, first bool, failures uint32, state wire.State) {
				t.Helper()
				p.grant(0, count, 1)
				count++
				id, header := p.gets(body)
				equal(t, []any{header.FirstAcquirer, header.DeliveryCount}, []any{first, failures})
				p.settle(id, state)
			}
			round("1", true, 0, wire.State{Outcome: wire.Released})
			round("1", false, 0, wire.State{Outcome: wire.Modified})
			round("1", false, 0, wire.State{Outcome: wire.Modified, Failed: true})
			round("1", false, 1, wire.State{})
			round("1", false, 2, accepted)
			round("2", true, 0, wire.State{Outcome: wire.Rejected})
			round("3", true, 0, wire.State{Outcome: wire.Modified, Undeliverable: true})
			s.holds("dead 2+0", "q 0+0")
			equal(t, u.hears(u.receiver("dead", amqp.ReceiverOptions{}), "2", "3")[0].Annotations["x-first-death-queue"], "q")
		})
	}
}

func TestOnlyFailuresCountTowardsADeliveryLimit(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.declare(routing.QueueSpec{Name: "q", DeliveryLimit: new(int64(1))})
		u := s.connect()
		u.send("q", "x")
		r := u.receiver("q", amqp.ReceiverOptions{})
		for range 5 {
			equal(t, r.ReleaseMessage(t.Context(), u.hears(r, "x")[0]), nil)
		}
		for range 2 {
			equal(t, r.ModifyMessage(t.Context(), u.hears(r, "x")[0], &amqp.ModifyMessageOptions{DeliveryFailed: true}), nil)
		}
		s.holds("q 0+0")
	})
}

func TestARangeSettlesAcrossLinksAndTheServerSettlesFirstAfterTheSync(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		u, p := s.connect(), s.peer(512, window)
		for handle, name := range []string{"a", "b"} {
			u.send(name, name)
			p.attachReceiver(uint32(handle), name)
			p.grant(uint32(handle), 0, 1)
			p.gets(name)
		}
		open := s.disk.shut()
		p.send(&wire.Disposition{Receiver: true, Last: 1 << 30, State: accepted})
		p.quiet()
		open()
		equal(t, p.disposition().Settled, true)
		s.holds("a 0+0", "b 0+0")
	})
}

func TestWhatALinkCannotTakeStaysInItsQueue(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		u := s.connect()
		u.send("q", "fits", strings.Repeat("x", 1000), "behind")
		r := u.receiver("q", amqp.ReceiverOptions{MaxMessageSize: 500, RequestedSenderSettleMode: amqp.SenderSettleModeSettled.Ptr()})
		u.hears(r, "fits")
		refusedWith(t, second(r.Receive(t.Context(), nil)), wire.MessageSizeExceeded)
		s.holds("q 2+0")
	})
}

func TestDeletingAQueueEndsItsConsumersAndBrowsers(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		u := s.connect()
		links := []*amqp.Receiver{u.receiver("q", amqp.ReceiverOptions{}), u.receiver("q", amqp.ReceiverOptions{SourceDistributionMode: amqp.SourceDistributionModeCopy})}
		must(s.oldClient().QueueDelete("q", false, false, false))
		for _, r := range links {
			refusedWith(t, second(r.Receive(t.Context(), nil)), wire.ResourceDeleted)
		}
		u.send("q", "the session lives")
	})
}

func TestABrowserTakesNothingAndIsNoConsumer(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.declare(routing.QueueSpec{Name: "q", AutoDelete: true, SingleActive: new(true)})
		u := s.connect()
		u.post("q", tagged("1", "n", 1), tagged("2", "n", 2), tagged("3", "n", 3))
		browse := func(selector string, want ...string) {
			t.Helper()
			r := u.receiver("q", amqp.ReceiverOptions{Credit: 1, SourceDistributionMode: amqp.SourceDistributionModeCopy, Filters: []amqp.LinkFilter{amqp.NewSelectorFilter(selector)}})
			for _, body := range want {
				equal(t, r.AcceptMessage(t.Context(), u.hears(r, body)[0]), nil)
			}
			u.hears(r)
			equal(t, s.core.Inventory.Queues(vhosts.Scope{})[0].Consumers < 2, true)
			equal(t, r.Close(t.Context()), nil)
		}
		browse("", "1", "2", "3")
		browse("n <> 2", "1", "3")
		s.holds("q 3+0")
		equal(t, u.hears(u.receiver("q", amqp.ReceiverOptions{Credit: 1}), "1")[0].Header.FirstAcquirer, true)
		browse("", "2", "3")
	})
}

func TestSelectorsSeeJMSsFields(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		u := s.connect()
		wanted := tagged("wanted", "size", uint16(7), "CC", "ann@example.com")
		wanted.Header, wanted.Properties = &amqp.MessageHeader{Durable: true, Priority: 4}, &amqp.MessageProperties{CorrelationID: "c", Subject: new("order"), GroupID: new("g")}
		u.post("q", tagged("other", "size", 7), wanted)
		selector := "size > 6 AND JMSCorrelationID = 'c' AND JMSType = 'order' AND JMSPriority = 4 AND JMSXGroupID = 'g' AND JMSDeliveryMode = 'PERSISTENT'"
		u.hears(u.receiver("q", amqp.ReceiverOptions{Filters: []amqp.LinkFilter{amqp.NewSelectorFilter(selector)}}), "wanted")
		refusedWith(t, second(u.NewReceiver(t.Context(), "q", &amqp.ReceiverOptions{Filters: []amqp.LinkFilter{amqp.NewSelectorFilter("size >")}})), wire.InvalidField)
		unknown := u.receiver("q", amqp.ReceiverOptions{Filters: []amqp.LinkFilter{amqp.NewLinkFilter("other", 99, "x")}})
		equal(t, unknown.LinkSourceFilterValue("other"), nil)
	})
}

func TestAGroupStaysWithOneConsumerInAnyQueue(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		u := s.connect()
		never := u.receiver("q", amqp.ReceiverOptions{Filters: []amqp.LinkFilter{amqp.NewSelectorFilter("missing = 1")}})
		members := []*amqp.Receiver{u.receiver("q", amqp.ReceiverOptions{}), u.receiver("q", amqp.ReceiverOptions{})}
		owners, used := map[string]int{}, map[int]bool{}
		for i := range 3 * 41 {
			group := strconv.Itoa(i % 41)
			u.post("q", &amqp.Message{Value: i, Properties: &amqp.MessageProperties{GroupID: &group}})
			synctest.Wait()
			at, m := 0, members[0].Prefetched()
			if m == nil {
				at, m = 1, members[1].Prefetched()
			}
			if owner, known := owners[group]; known && owner != at {
				t.Fatalf("group %s moved", group)
			}
			owners[group], used[at] = at, true
			equal(t, members[at].AcceptMessage(t.Context(), m), nil)
		}
		equal(t, len(used), 2)
		u.hears(never)
	})
}

func TestAStreamIsReadFromAnOffset(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.declare(routing.QueueSpec{Name: "log", Type: new(routing.Stream)})
		u := s.connect()
		u.send("log", "0", "1", "2")
		from := func(start any) *amqp.Receiver {
			return u.receiver("log", amqp.ReceiverOptions{Filters: []amqp.LinkFilter{amqp.NewLinkFilter("rabbitmq:stream-offset-spec", 0, start)}})
		}
		u.hears(from("first"), "0", "1", "2")
		equal(t, u.hears(from(uint64(2)), "2")[0].Annotations["x-stream-offset"], int64(2))
	})
}

func TestDynamicNodesTakeRepliesAndGoWithTheirLinks(t *testing.T) {
	for _, kind := range []string{"temporary-queue", "temporary-topic"} {
		inBubble(t, func(t *testing.T, s *site) {
			asker, service := s.connect(), s.connect()
			node := must(asker.NewSender(t.Context(), "", &amqp.SenderOptions{DynamicAddress: true, TargetCapabilities: []string{kind}}))
			replies := []*amqp.Receiver{
				asker.receiver(node.Address(), amqp.ReceiverOptions{SourceCapabilities: []string{kind}}),
				asker.receiver("", amqp.ReceiverOptions{DynamicAddress: true, SourceCapabilities: []string{kind}}),
			}
			for i, r := range replies {
				service.send(r.Address(), fmt.Sprint(i))
				asker.hears(r, fmt.Sprint(i))
			}
			if kind == "temporary-queue" {
				refusedWith(t, second(service.NewReceiver(t.Context(), node.Address(), nil)), wire.ResourceLocked)
			}
			equal(t, replies[1].Close(t.Context()), nil)
			s.holds("temporary 0+1")
			equal(t, asker.Close(t.Context()), nil)
			s.holds()
		})
	}
}

func TestWhatAJMSClientOnlyPrefetchedHasNotFailed(t *testing.T) {
	for product, want := range map[string]string{"QpidJMS": "q 1+0", "other": "q 0+0"} {
		inBubble(t, func(t *testing.T, s *site) {
			s.declare(routing.QueueSpec{Name: "q", DeliveryLimit: new(int64(0))})
			conn := must(s.tryConnect(&amqp.ConnOptions{Properties: map[string]any{"product": product}}))
			u := user{must(conn.NewSession(t.Context(), nil)), t, conn}
			u.send("q", "x")
			r := u.receiver("q", amqp.ReceiverOptions{})
			u.hears(r, "x")
			equal(t, r.Close(t.Context()), nil)
			s.holds(want)
		})
	}
}
