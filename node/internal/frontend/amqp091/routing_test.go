package amqp091

import (
	"bytes"
	"math/rand/v2"
	"reflect"
	"strconv"
	"testing"
	"time"

	rabbit "github.com/rabbitmq/amqp091-go"
)

func TestExchangesRouteByKey(t *testing.T) {
	u := startSite(t).connect()
	keys := []string{"a", "a.b", "a.b.c", "b"}
	for kind, bound := range map[string]map[string][]string{
		"direct": {"a": {"a"}, "a.*": nil},
		"fanout": {"a": keys, "": keys},
		"topic":  {"a.*": {"a.b"}, "a.#": keys[:3], "#.b": {"a.b", "b"}},
	} {
		check(t, u.ExchangeDeclare(kind, kind, false, false, false, false, nil))
		for pattern := range bound {
			u.declare(kind+pattern, nil)
			check(t, u.QueueBind(kind+pattern, pattern, kind, false, nil))
		}
		for _, key := range keys {
			u.send(kind, key, key)
		}
		for pattern, want := range bound {
			u.holds(kind+pattern, want...)
			check(t, u.QueueUnbind(kind+pattern, pattern, kind, nil))
		}
		u.send(kind, "a", "after unbinding")
		for pattern := range bound {
			u.holds(kind + pattern)
		}
	}
}

func TestHeadersExchange(t *testing.T) {
	u := startSite(t).connect()
	for _, mode := range []string{"all", "any"} {
		u.declare(mode, nil)
		check(t, u.QueueBind(mode, "", "amq.headers", false, rabbit.Table{"x-match": mode, "a": int32(1), "b": "two"}))
	}
	for i, headers := range []rabbit.Table{nil, {"a": int64(1)}, {"a": int8(1), "b": "two"}, {"a": "1"}} {
		check(t, u.Publish("amq.headers", "", false, false, rabbit.Publishing{Headers: headers, Body: []byte(strconv.Itoa(i))}))
	}
	u.holds("all", "2")
	u.holds("any", "1", "2")
}

func TestExchangesBoundInACycleDeliverOnce(t *testing.T) {
	u := startSite(t).connect()
	u.declare("q", nil)
	check(t, u.QueueBind("q", "", "amq.fanout", false, nil))
	check(t, u.ExchangeBind("amq.fanout", "#", "amq.topic", false, nil))
	check(t, u.ExchangeBind("amq.topic", "", "amq.fanout", false, nil))
	u.send("amq.topic", "k", "bound")
	check(t, u.ExchangeUnbind("amq.fanout", "#", "amq.topic", false, nil))
	u.send("amq.topic", "k", "unbound")
	u.holds("q", "bound")
}

func TestPropertiesAndBodiesComeBackUnchanged(t *testing.T) {
	s := startSite(t)
	small := must(rabbit.DialConfig("amqp://"+s.address(), rabbit.Config{FrameSize: 4096}))
	users := []user{s.connect(), {must(small.Channel()), t, small}}
	users[0].declare("q", nil)
	sent := rabbit.Publishing{
		Headers:     rabbit.Table{"n": int16(-3), "list": []any{"a", nil, 1.5}, "table": rabbit.Table{"b": []byte{0}}},
		ContentType: "a/b", ContentEncoding: "e", DeliveryMode: 2, Priority: 3, CorrelationId: "c", ReplyTo: "r",
		Expiration: "600000", MessageId: "m", Timestamp: time.Unix(1700000000, 0), Type: "t", UserId: "guest", AppId: "a",
	}
	random := rand.NewChaCha8([32]byte{})
	for _, size := range []int{0, 1, 4088, 4089, maxFrameBytes - 8, maxFrameBytes - 7, 5 << 20} {
		for i, from := range users {
			sent.Body = make([]byte, size)
			must(random.Read(sent.Body))
			check(t, from.Publish("", "q", false, false, sent))
			must(from.inspect("q"))
			d := users[1-i].get("q")
			got := rabbit.Publishing{
				Headers: d.Headers, ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, DeliveryMode: d.DeliveryMode,
				Priority: d.Priority, CorrelationId: d.CorrelationId, ReplyTo: d.ReplyTo, Expiration: d.Expiration, MessageId: d.MessageId,
				Timestamp: d.Timestamp, Type: d.Type, UserId: d.UserId, AppId: d.AppId, Body: sent.Body,
			}
			if !bytes.Equal(d.Body, sent.Body) || !reflect.DeepEqual(got, sent) {
				t.Fatalf("a message of %d bytes was changed", size)
			}
		}
	}
}

func TestConfirmsAndReturns(t *testing.T) {
	u := startSite(t).connect()
	u.declare("roomy", nil)
	u.declare("full", rabbit.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
	check(t, u.Confirm(false))
	const total = 900
	confirms, returns := u.NotifyPublish(make(chan rabbit.Confirmation, total)), u.NotifyReturn(make(chan rabbit.Return, total))
	keys := []string{"roomy", "full", "nowhere"}
	for i := range total {
		check(t, u.Publish("", keys[i%3], true, false, rabbit.Publishing{DeliveryMode: 2, Body: []byte(strconv.Itoa(i))}))
	}
	for i := range total {
		equal(t, "confirmation", receive(t, confirms), rabbit.Confirmation{DeliveryTag: uint64(i + 1), Ack: keys[i%3] != "full"})
		if keys[i%3] == "nowhere" {
			equal(t, "returned before its confirm", len(returns) > 0, true)
			returned := <-returns
			equal(t, "return", strconv.Itoa(int(returned.ReplyCode))+returned.ReplyText+string(returned.Body), "312NO_ROUTE"+strconv.Itoa(i))
		}
	}
	equal(t, "stored", must(u.inspect("roomy")).Messages, total/3)
}

func TestReturnIsNotLostToAClose(t *testing.T) {
	conn := startSite(t).connect()
	for range 50 {
		u := conn.another()
		returns := u.NotifyReturn(make(chan rabbit.Return, 1))
		check(t, u.Publish("", "nowhere", true, false, rabbit.Publishing{}))
		check(t, u.Close())
		receive(t, returns)
	}
}
