package amqp091

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/frontend"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp091/wire"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/store"
)

// worker holds three messages of queue "q" on channel 1, where it is then blocked in publishing "0".
func worker(s *site, r *raw, confirms bool) *raw {
	r.open(wire.Limits{HeartbeatSeconds: 1})
	r.send(on(1, &wire.QueueDeclare{Queue: "q", NoWait: true}))
	for range 3 {
		r.send(rawMessage(1, toQueue, "work"), on(1, &wire.BasicGet{Queue: "q"}))
		next[*wire.BasicGetOk](r)
	}
	if confirms {
		r.send(on(1, &wire.ConfirmSelect{NoWait: true}))
	}
	s.setBacklog(true)
	r.send(rawMessage(1, toQueue, "0"), on(1, &wire.BasicAck{Tag: 1}))
	next[*wire.ConnectionBlocked](r)
	return r
}

func (s *site) unacked() int {
	synctest.Wait()
	return s.core.Inventory.QueueStatuses()[0].Unacked
}

func (s *site) bodies() (all string) {
	synctest.Wait()
	client := must(s.core.Connect(broker.DefaultVhost))
	defer client.Close()
	for session := client.NewChannel(0); must(session.Get("q", true)); {
		all += string(client.Take(nil)[0].Message.Body) + " "
	}
	return all
}

func TestAcksOvertakeBlockedPublishesThatWillBeConfirmed(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site, dial func() *raw) {
		r := worker(s, dial(), true)
		equal(t, "unacknowledged", s.unacked(), 2)
		r.send(rawMessage(1, toQueue, "1"), on(1, &wire.BasicAck{Tag: 2}), rawMessage(1, toQueue, "2"))
		for range 20 { // far longer than its heartbeat
			equal(t, "frame", must(r.frame()).Type, wire.FrameHeartbeat)
		}
		r.send(on(1, &wire.BasicReject{Tag: 3}))
		equal(t, "unacknowledged", s.unacked(), 0)

		s.setBacklog(false)
		for confirmed := uint64(0); confirmed < 3; {
			if ack, ok := r.method().(*wire.BasicAck); ok {
				confirmed = ack.Tag
			}
		}
		equal(t, "published", s.bodies(), "0 1 2 ")
	})
}

func TestAcksWaitBehindAPublishThatNothingWillConfirm(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site, dial func() *raw) {
		r := worker(s, dial(), false)
		equal(t, "unacknowledged", s.unacked(), 3)
		s.setBacklog(false)
		next[*wire.ConnectionUnblocked](r)
		equal(t, "unacknowledged", s.unacked(), 2)
	})
}

func TestLittleIsReadBehindABlockedPublishAndAllOfItOutlastsTheClient(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site, dial func() *raw) {
		r, body := worker(s, dial(), true), strings.Repeat("x", 1000)
		sent := r.sendUntilStalled(rawMessage(1, toQueue, body), 150)
		check(t, r.conn.Close())
		time.Sleep(5 * time.Second) // a heartbeat fails meanwhile
		s.setBacklog(false)
		equal(t, "published", strings.Count(s.bodies(), body), sent)
	})
}

func TestABlockedPublisherThatHangsUpLetsGoOfItsDeliveries(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site, dial func() *raw) {
		check(t, worker(s, dial(), true).conn.Close())
		time.Sleep(2 * frontend.DrainTimeout)
		equal(t, "unacknowledged", s.unacked(), 0)
	})
}

func TestAFaultBehindABlockedPublishEndsOnlyItsChannel(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site, dial func() *raw) {
		r := worker(s, dial(), true)
		s.setBacklog(false)
		for range 2 { // its confirm, and that it is unblocked
			r.method()
		}
		r.send(on(2, &wire.ConfirmSelect{NoWait: true}))
		s.setBacklog(true)
		r.send(
			rawMessage(2, toQueue, "1"), rawMessage(1, toQueue, "2"), rawMessage(2, wire.BasicPublish{Exchange: "missing"}, "x"),
			rawMessage(1, toQueue, "3"), rawMessage(2, toQueue, "too late"),
		)
		time.Sleep(time.Millisecond)
		s.setBacklog(false)
		for closed := false; !closed; {
			var refusal *wire.ChannelClose
			if refusal, closed = r.method().(*wire.ChannelClose); closed {
				equal(t, "code", refusal.Code, wire.NotFound)
			}
		}
		equal(t, "published", s.bodies(), "0 1 2 3 ")
	})
}

func TestABindingDoesNotWaitForRoomForItsRetainedValues(t *testing.T) {
	inBubble(t, func(t *testing.T, s *site, dial func() *raw) {
		limitDisk := func(bytes float64) {
			s.store.Update(func(tx *store.Tx) {
				s.core.SetLimits(tx, quota.Limits{}, func(string) quota.Limits { return quota.Limits{quota.Disk: bytes} })
			})
		}
		value := message.Message{Exchange: "amq.topic", Key: "k", Retain: true, Persistent: true, Properties: new(props.Properties).Append(nil), Body: []byte("value")}
		must(must(s.core.Connect(broker.DefaultVhost)).NewChannel(0).Publish(t.Context(), []broker.Publication{{Message: value}}, broker.PublishOptions{Atomic: &broker.Atomic{}}))
		limitDisk(1)
		r := dial().open(wire.Limits{})
		r.send(on(1, &wire.QueueDeclare{Queue: "q", NoWait: true}), on(1, &wire.QueueBind{Binding: wire.Binding{
			Source: "amq.topic", Target: "q", Key: "#", Arguments: props.Table{{Name: message.HeaderRetained, Value: true}},
		}}))
		next[*wire.QueueBindOk](r)
		equal(t, "copies without room", s.bodies(), "")
		limitDisk(0)
		equal(t, "copies", s.bodies(), "value ")
	})
}
