package amqp091

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	rabbit "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/node/internal/frontend"
	"github.com/ferrymq/ferry/node/internal/frontend/amqp091/wire"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/vhosts"
)

func TestTheSocketIsLeftForTheClientToClose(t *testing.T) {
	inBubble(t, func(t *testing.T, _ *site, dial func() *raw) {
		r, began := dial().open(wire.Limits{}), time.Now()
		r.send(on(0, &wire.ConnectionClose{}))
		next[*wire.ConnectionCloseOk](r)
		r.send(wire.AppendFrame(nil, wire.FrameHeartbeat, 0, nil)) // as amqplib does
		r.wantEnd()
		equal(t, "left open for", time.Since(began), frontend.CloseTimeout)
	})
}

func TestWhatOlderClientsSend(t *testing.T) {
	inBubble(t, func(t *testing.T, _ *site, dial func() *raw) {
		old := dial()
		old.send([]byte(header09))
		next[*wire.ConnectionStart](old)
		r := dial().open(wire.Limits{})
		r.send(on(1, &wire.AccessRequest{}), on(0, &wire.ConnectionUpdateSecret{Secret: "new"}))
		equal(t, "ticket", next[*wire.AccessRequestOk](r).Ticket, 1)
		next[*wire.ConnectionUpdateSecretOk](r)
	})
}

func TestDeleteOkComesBeforeTheCancel(t *testing.T) {
	inBubble(t, func(t *testing.T, _ *site, dial func() *raw) {
		r := dial()
		r.send([]byte(wire.ProtocolHeader))
		next[*wire.ConnectionStart](r)
		wants := props.Table{{Name: "capabilities", Value: props.Table{{Name: "consumer_cancel_notify", Value: true}}}}
		r.send(on(0, &wire.ConnectionStartOk{Properties: wants, Mechanism: "PLAIN", Response: "\x00guest\x00guest"}))
		next[*wire.ConnectionTune](r)
		r.send(on(0, &wire.ConnectionTuneOk{}), on(0, &wire.ConnectionOpen{Vhost: "/"}), on(1, &wire.ChannelOpen{}),
			on(1, &wire.QueueDeclare{Queue: "q", Durable: true, NoWait: true}), on(1, &wire.BasicConsume{Queue: "q", NoWait: true}), on(1, &wire.QueueDelete{Queue: "q"}))
		next[*wire.ConnectionOpenOk](r)
		next[*wire.ChannelOpenOk](r)
		next[*wire.QueueDeleteOk](r)
		next[*wire.BasicCancel](r)
	})
}

func TestAConsumerThatHoldsADeliveryTooLongLosesItsChannel(t *testing.T) {
	timeout := func(d time.Duration) props.Table {
		return props.Table{{Name: "x-consumer-timeout", Value: d.Milliseconds()}}
	}
	for _, c := range []struct{ queue, consumer props.Table }{{timeout(3 * time.Second), nil}, {timeout(time.Hour), timeout(3 * time.Second)}} {
		inBubble(t, func(t *testing.T, s *site, dial func() *raw) {
			r := dial().open(wire.Limits{})
			deliver := func() {
				r.send(rawMessage(2, wire.BasicPublish{Key: "q"}, "job"))
				next[*wire.BasicDeliver](r)
				must(r.frame())
				must(r.frame())
			}
			r.send(on(1, &wire.QueueDeclare{Queue: "q", NoWait: true, Arguments: c.queue}), on(1, &wire.BasicConsume{Queue: "q", NoWait: true, Arguments: c.consumer}))
			deliver()
			time.Sleep(2 * time.Second)
			r.send(on(1, &wire.BasicAck{Tag: 1}))
			deliver()
			began := time.Now()
			closed := next[*wire.ChannelClose](r)
			equal(t, "held for", time.Since(began).Round(time.Second), 3*time.Second)
			equal(t, closed.Text, closed.Code == wire.PreconditionFailed && strings.Contains(closed.Text, "acknowledgement on channel 1 timed out"), true)
			q := s.core.Inventory.Queues(vhosts.Scope{Name: "q"})[0]
			equal(t, "ready and consumers, before the client answers", [2]int{q.Ready, q.Consumers}, [2]int{1, 0})
			r.send(on(1, &wire.BasicAck{Tag: 2}), on(1, &wire.BasicQos{}), on(1, &wire.ChannelCloseOk{}), on(1, &wire.ChannelOpen{}), on(1, &wire.BasicGet{Queue: "q"}))
			next[*wire.ChannelOpenOk](r)
			equal(t, "redelivered", next[*wire.BasicGetOk](r).Redelivered, true)
		})
	}
}

func TestStreamFilters(t *testing.T) {
	u := startSite(t).connect()
	u.declare("s", rabbit.Table{"x-queue-type": "stream", "x-owner": "billing"})
	for _, region := range []string{"us", "eu", "", "asia", "eu"} {
		message := rabbit.Publishing{Body: []byte(region)}
		if region != "" {
			message.Headers = rabbit.Table{"x-stream-filter-value": region}
		}
		check(t, u.Publish("", "s", false, false, message))
	}
	check(t, u.Qos(100, 0, false))
	for want, arguments := range map[string]rabbit.Table{
		"eu,eu":       {"x-stream-filter": "eu"},
		"us,asia":     {"x-stream-filter": []any{"us", "asia"}},
		"eu,,eu":      {"x-stream-filter": "eu", "x-stream-match-unfiltered": true},
		"us,eu,,asia": {"x-stream-match-unfiltered": false},
	} {
		arguments["x-stream-offset"] = "first"
		deliveries := must(u.Consume("s", "", false, false, false, false, arguments))
		for region := range strings.SplitSeq(want, ",") {
			equal(t, want, string(receive(t, deliveries).Body), region)
		}
	}
}

// spread publishes forty messages, and says which queue got each.
func (u user) spread(exchange string, queues ...string) map[string]string {
	for i := range 40 {
		check(u.t, u.Publish(exchange, "same", false, false, rabbit.Publishing{Headers: rabbit.Table{"user": i}, Body: fmt.Append(nil, i)}))
	}
	homes := map[string]string{}
	for _, queue := range queues {
		before := len(homes)
		for {
			delivery, ok, err := u.Get(queue, true)
			if check(u.t, err); !ok {
				break
			}
			equal(u.t, "an earlier copy's queue", homes[string(delivery.Body)], "")
			homes[string(delivery.Body)] = queue
		}
		equal(u.t, queue+" got some", len(homes) > before, true)
	}
	equal(u.t, "messages", len(homes), 40)
	return homes
}

func TestExchangesThatChooseOneQueue(t *testing.T) {
	s := startSite(t)
	u := s.connect()
	check(t, u.ExchangeDeclare("shards", "x-consistent-hash", true, false, false, false, rabbit.Table{"hash-header": "user"}))
	check(t, u.ExchangeDeclare("any", "x-local-random", true, false, false, false, nil))
	for _, queue := range []string{"a", "b", "c"} {
		u.declare(queue, nil)
		check(t, u.QueueBind(queue, "1", "shards", false, nil))
		if queue != "c" {
			check(t, u.QueueBind(queue, "", "any", false, nil))
		}
	}
	u.spread("any", "a", "b")
	before := u.spread("shards", "a", "b", "c")
	s.restart()
	u = s.connect()
	equal(t, "the same after a restart", maps.Equal(u.spread("shards", "a", "b", "c"), before), true)
	check(t, u.QueueUnbind("c", "1", "shards", nil))
	for body, queue := range u.spread("shards", "a", "b") {
		equal(t, "only the keys of c move", before[body] == queue || before[body] == "c", true)
	}
	for _, err := range []error{
		u.another().QueueBind("a", "0", "shards", false, nil), u.another().QueueBind("a", "key", "any", false, nil), u.another().ExchangeBind("shards", "", "any", false, nil),
	} {
		wantRefusal(t, err, 406, "PRECONDITION_FAILED - invalid binding")
	}
	both := rabbit.Table{"hash-header": "user", "hash-property": "message_id"}
	wantRefusal(t, u.ExchangeDeclare("x", "x-consistent-hash", false, false, false, false, both), 406, "PRECONDITION_FAILED - invalid args")
}
