package amqp10

import (
	"bytes"
	"strings"
	"testing"
	"time"

	amqp "github.com/Azure/go-amqp"

	"github.com/ferrymq/ferry/node/internal/frontend/amqp10/wire"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/routing"
)

var accepted = wire.State{Outcome: wire.Accepted}

func TestMessagesAreAcceptedTogetherAndOnlyAfterTheSync(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		p := s.peer(512, 1)
		p.attachSender(0, target("q"))
		open := s.disk.shut()
		var frames []byte
		for id := range uint32(3) {
			frames = append(frames, transfer(wire.Transfer{First: true, ID: id}, data("not even durable"))...)
		}
		p.write(frames)
		p.quiet()
		open()
		equal(t, p.disposition(), wire.Disposition{Receiver: true, Last: 2, Settled: true, State: accepted})
		s.stop()
		s.start()
		s.holds("q 3+0")
	})
}

func TestEachMessageGetsItsOwnOutcome(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		s.declare(routing.QueueSpec{Name: "small", MaxLength: new(int64(2)), Overflow: new(routing.RejectNew)})
		u := s.connect()
		relay := u.sender("")
		var receipts []amqp.SendReceipt
		open := s.disk.shut()
		for _, to := range []string{"/queues/small", "/exchanges/amq.direct/nobody", "/exchanges/missing", "/queues/small", "/queues/small", "/queues/gone", "/queues/", ""} {
			receipts = append(receipts, must(relay.SendWithReceipt(t.Context(), &amqp.Message{Value: to, Properties: &amqp.MessageProperties{To: &to}}, nil)))
		}
		open()
		var got []string
		for _, receipt := range receipts {
			switch state := must(receipt.Wait(t.Context())).(type) {
			case *amqp.StateAccepted:
				got = append(got, "accepted")
			case *amqp.StateReleased:
				got = append(got, "released")
			case *amqp.StateRejected:
				got = append(got, strings.TrimPrefix(string(state.Error.Condition), "amqp:"))
			}
		}
		equal(t, strings.Join(got, " "), "accepted released not-found accepted resource-limit-exceeded released invalid-field precondition-failed")
		equal(t, u.outcome(u.sender("nobody.listens", "topic"), &amqp.Message{Value: 1}), &amqp.StateAccepted{})
		s.holds("small 2+0")
	})
}

func TestAddressesLeadWhereRabbitMQsDo(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		u := s.connect()
		for _, missing := range []string{"/queues/a%2Fb", "/amq/queue/a%2Fb", "/exchanges/x/k"} {
			refusedWith(t, second(u.NewSender(t.Context(), missing, nil)), wire.NotFound)
			refusedWith(t, second(u.NewReceiver(t.Context(), missing, nil)), wire.NotFound)
		}
		s.holds()
		for _, address := range []string{"a/b", "/queue/a%2Fb", "queue://a/b", "/queues/a%2Fb", "/amq/queue/a%2Fb"} {
			u.send(address, "x")
		}
		u.post("/queue", &amqp.Message{Value: "x", Properties: &amqp.MessageProperties{Subject: new("a/b")}})
		s.holds("a/b 6+0")

		topic := u.receiver("/topic/k.*", amqp.ReceiverOptions{})
		for _, address := range []string{"/exchanges/amq.topic/k.1", "/exchange/amq.topic/k.2", "/topic/k.3", "topic://k.4"} {
			u.send(address, address[len(address)-1:])
		}
		u.post("/exchange/amq.topic", &amqp.Message{Data: [][]byte{[]byte("5")}, Properties: &amqp.MessageProperties{Subject: new("k.5")}})
		u.post("", &amqp.Message{Data: [][]byte{[]byte("6")}, Properties: &amqp.MessageProperties{To: new("k.6")}, Annotations: amqp.Annotations{"x-opt-jms-dest": int8(1)}})
		u.hears(topic, "1", "2", "3", "4", "5", "6")
		equal(t, topic.Close(t.Context()), nil)
		s.holds("a/b 6+0")
	})
}

func TestASettledMessageThatIsRefusedEndsItsLink(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		p := s.peer(512, 1)
		p.attachSender(0, target("q"))
		must(s.oldClient().QueueDelete("q", false, false, false))
		p.transfer(wire.Transfer{Settled: true}, data("x"))
		equal(t, p.detached().Error.Condition, wire.NotFound)
		p.transfer(wire.Transfer{}, data("on its way already"))
		p.send(&wire.Detach{Closed: true})
		p.quiet()
		p.attachSender(0, target("q"))
	})
}

func TestLargeMessagesCrossInManyFramesAndWithinTheLimit(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		conn := must(s.tryConnect(&amqp.ConnOptions{MaxFrameSize: 4096}))
		u := user{must(conn.NewSession(t.Context(), nil)), t, conn}
		large := strings.Repeat("0123456789", 100_000)
		sender := u.sender("q")
		u.send("q", large, "small")
		u.hears(u.receiver("q", amqp.ReceiverOptions{}), large, "small")

		s.limit(quota.Limits{quota.MessageSize: 1000})
		for _, size := range []int{1001, 1 << 20} {
			refusedWith(t, sender.Send(t.Context(), amqp.NewMessage(make([]byte, size)), nil), wire.MessageSizeExceeded)
		}
		equal(t, sender.Send(t.Context(), amqp.NewMessage(make([]byte, 1000)), nil), nil)
	})
}

func TestLinksMayInterleaveAndAbortDeliveries(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		p := s.peer(512, 1)
		p.attachSender(0, target("q"))
		p.attachSender(1, target("q"))
		whole := data("whole")
		p.transfer(wire.Transfer{More: true}, whole[:4])
		p.transfer(wire.Transfer{Handle: 1, More: true}, data("aborted"))
		p.write(transfer(wire.Transfer{Handle: 1, Aborted: true}, nil))
		p.write(transfer(wire.Transfer{}, whole[4:]))
		equal(t, p.disposition(), wire.Disposition{Receiver: true, Settled: true, State: accepted})
		u := s.connect()
		u.hears(u.receiver("q", amqp.ReceiverOptions{}), "whole")
	})
}

func TestCreditIsRenewed(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		sender := s.connect().sender("q")
		for range 2*linkCredit + 1 {
			equal(t, sender.Send(t.Context(), amqp.NewMessage(nil), &amqp.SendOptions{Settled: true}), nil)
		}
		time.Sleep(time.Second)
		s.holds("q 4097+0")
	})
}

// worker holds all of queue "in", which has filled its vhost's part of the disk.
func worker(s *site) (p *peer, ids []uint32) {
	body := strings.Repeat("x", 10_000)
	s.connect().send("in", body, body)
	p = s.peer(maxFrameBytes, window)
	p.attachSender(0, target("out"))
	p.attachReceiver(1, "in")
	p.grant(1, 0, 1)
	id, _ := p.gets(body)
	s.limit(quota.Limits{quota.Disk: 5000})
	return p, append(ids, id)
}

func TestABlockedSenderCanStillDrainTheDisk(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		p, ids := worker(s)
		p.transfer(wire.Transfer{}, data("1"))
		p.settle(ids[0], accepted)
		p.transfer(wire.Transfer{}, data("2"))
		s.holds("in 1+0", "out 0+0")
		p.grant(1, 1, 1)
		id, _ := p.gets(strings.Repeat("x", 10_000))
		p.settle(id, accepted)
		for p.disposition().Last != 1 {
		}
		u := s.connect()
		u.hears(u.receiver("out", amqp.ReceiverOptions{}), "1", "2")
	})
}

func TestAnAckWaitsBehindABlockedMessageThatIsSettled(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		p, ids := worker(s)
		ack := wire.Disposition{Receiver: true, First: ids[0], Last: ids[0], Settled: true, State: accepted}
		p.write(ack.Append(transfer(wire.Transfer{First: true, Settled: true}, data("result")), 0))
		s.holds("in 1+1", "out 0+0")
		s.limit(quota.Limits{})
		s.holds("in 1+0", "out 1+0")
	})
}

func TestABlockedSessionCanEnd(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		p, _ := worker(s)
		p.transfer(wire.Transfer{}, data(string(bytes.Repeat([]byte("y"), 100))))
		p.write(wire.AppendEnding(nil, 0, wire.EndType, nil))
		p.expect(wire.EndType)
		s.holds("in 2+0", "out 0+0")
	})
}

func TestScheduledMessagesWait(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site) {
		u := s.connect()
		scheduled := func(body, name string, value any) *amqp.Message {
			return &amqp.Message{Data: [][]byte{[]byte(body)}, Annotations: amqp.Annotations{name: value}}
		}
		u.post("q", scheduled("last", "x-opt-delivery-time", time.Now().Add(30*time.Second)), scheduled("later", "x-opt-delivery-time", time.Now().UnixMilli()+20_000),
			scheduled("soon", "x-opt-delivery-delay", 10_000), scheduled("overdue", "x-opt-delivery-time", int64(1)))
		r := u.receiver("q", amqp.ReceiverOptions{})
		time.Sleep(time.Second)
		for _, body := range []string{"overdue", "soon", "later", "last"} {
			equal(t, u.hears(r, body)[0].Annotations["x-ferry-delay"], nil)
			time.Sleep(10 * time.Second)
		}
	})
}
