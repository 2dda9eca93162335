package amqp091

import (
	"strings"
	"testing"
	"time"

	rabbit "github.com/rabbitmq/amqp091-go"
)

// post publishes a persistent message.
func (u user) post(exchange, key, body string, message rabbit.Publishing) {
	u.t.Helper()
	message.DeliveryMode, message.Body = rabbit.Persistent, []byte(body)
	check(u.t, u.Publish(exchange, key, false, false, message))
}

func (u user) consumeWith(queue string, prefetch int, arguments rabbit.Table) <-chan rabbit.Delivery {
	check(u.t, u.Qos(prefetch, 0, false))
	return must(u.Consume(queue, "", false, false, false, false, arguments))
}

// expectBodies waits for deliveries, and returns the last.
func expectBodies(t testing.TB, from <-chan rabbit.Delivery, bodies string) (last rabbit.Delivery) {
	t.Helper()
	for want := range strings.FieldsSeq(bodies) {
		last = receive(t, from)
		equal(t, "body", string(last.Body), want)
	}
	return last
}

func TestPriorityQueueOutlastsARestart(t *testing.T) {
	s := startSite(t)
	u, arguments := s.connect(), rabbit.Table{"x-max-priority": 255}
	u.declare("q", arguments)
	for body, priority := range map[string]uint8{"a": 255, "b": 128, "c": 1, "d": 0} {
		u.post("", "q", body, rabbit.Publishing{Priority: priority})
	}
	must(u.inspect("q"))
	s.restart()
	u = s.connect()
	u.declare("q", arguments)
	u.holds("q", "a", "b", "c", "d")
}

func TestDelaysByExchangeAndByHeader(t *testing.T) {
	u := startSite(t).connect()
	u.declare("q", nil)
	check(t, u.ExchangeDeclare("later", "x-delayed-message", true, false, false, false, rabbit.Table{"x-delayed-type": "direct"}))
	check(t, u.QueueBind("q", "k", "later", false, nil))
	u.post("later", "k", "far", rabbit.Publishing{Headers: rabbit.Table{"x-delay": time.Hour.Milliseconds()}})
	u.post("", "q", "far", rabbit.Publishing{Headers: rabbit.Table{"x-ferry-delay": "3600000"}})
	u.post("later", "k", "soon", rabbit.Publishing{Headers: rabbit.Table{"x-delay": int16(5)}})
	expectBodies(t, u.consume("q"), "soon")
	equal(t, "purged", must(u.QueuePurge("q", false)), 2)
	closed := u.NotifyClose(make(chan *rabbit.Error, 1))
	u.post("", "q", "bad", rabbit.Publishing{Headers: rabbit.Table{"x-ferry-delay": -1}})
	wantRefusal(t, receive(t, closed), 406, "PRECONDITION_FAILED - invalid message: header 'x-ferry-delay'")
}

func TestPoisonAndRefusedMessagesAreDeadLettered(t *testing.T) {
	u := startSite(t).connect()
	u.declare("dead", nil)
	u.declare("q", rabbit.Table{
		"x-queue-type": "quorum", "x-delivery-limit": 1, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead",
	})
	u.declare("full", rabbit.Table{
		"x-max-length": 0, "x-overflow": "reject-publish-dlx", "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead",
	})
	u.send("", "q", "a")
	deliveries, dead := u.consume("q"), u.consume("dead")
	check(t, receive(t, deliveries).Reject(true))
	again := receive(t, deliveries)
	equal(t, "count", again.Headers["x-delivery-count"], any(int64(1)))
	check(t, again.Reject(true))
	equal(t, "reason", expectBodies(t, dead, "a").Headers["x-first-death-reason"], "delivery_limit")
	check(t, u.Confirm(false))
	equal(t, "acked", must(u.PublishWithDeferredConfirm("", "full", false, false, rabbit.Publishing{Body: []byte("b")})).Wait(), false)
	equal(t, "reason", expectBodies(t, dead, "b").Headers["x-first-death-reason"], "maxlen")
}

func TestConsumersAreChosenByTheirArguments(t *testing.T) {
	u := startSite(t).connect()
	u.declare("q", rabbit.Table{"x-dispatch": "first-come"})
	plain := u.consumeWith("q", 0, nil)
	picky := u.consumeWith("q", 1, rabbit.Table{"x-priority": 5, "x-selector": "size > 2 AND type = 'box'"})
	for i, body := range []string{"a", "b", "c"} {
		u.post("", "q", body, rabbit.Publishing{Type: "box", Headers: rabbit.Table{"size": 2 + i}})
	}
	expectBodies(t, picky, "b")
	expectBodies(t, plain, "a c")

	u.declare("single", rabbit.Table{"x-single-active-consumer": true})
	first := u.another()
	active, standby := first.consume("single"), u.consumeWith("single", 0, nil)
	u.send("", "single", "a", "b")
	expectBodies(t, active, "a b")
	check(t, first.Close())
	equal(t, "redelivered", expectBodies(t, standby, "a b").Redelivered, true)

	u.declare("grouped", rabbit.Table{"x-group-by": "correlation_id"})
	owner := u.consumeWith("grouped", 0, nil)
	u.post("", "grouped", "a", rabbit.Publishing{CorrelationId: "g"})
	expectBodies(t, owner, "a")
	newcomer := u.consumeWith("grouped", 0, rabbit.Table{"x-priority": 1})
	u.post("", "grouped", "b", rabbit.Publishing{CorrelationId: "g"})
	u.post("", "grouped", "c", rabbit.Publishing{CorrelationId: "h"})
	expectBodies(t, owner, "b")
	expectBodies(t, newcomer, "c")
	wantRefusal(t, second(u.Consume("grouped", "", false, false, false, false, rabbit.Table{"x-selector": "a = 1"})), 406, "PRECONDITION_FAILED - invalid arg 'x-selector'")
}

func TestStreamOffsetsInEverySpelling(t *testing.T) {
	s := startSite(t)
	u := s.connect()
	u.declare("q", rabbit.Table{"x-queue-type": "stream", "x-max-age": "7D", "x-max-length-bytes": 1 << 20})
	u.send("", "q", "a", "b", "c")
	readers := map[<-chan rabbit.Delivery]string{}
	for start, want := range map[any]string{
		"first": "a b c d", "last": "c d", "next": "d", int32(1): "b c d", "1h": "a b c d",
		time.Now().Add(-time.Hour): "a b c d", time.Now().Add(time.Hour): "d",
	} {
		readers[u.consumeWith("q", 10, rabbit.Table{"x-stream-offset": start})] = want
	}
	u.send("", "q", "d")
	for reader, want := range readers {
		equal(t, "offset", expectBodies(t, reader, want).Headers["x-stream-offset"], any(int64(3)))
	}
	wantRefusal(t, second(u.another().Consume("q", "", false, false, false, false, nil)), 406, "PRECONDITION_FAILED - consumer prefetch count is not set")
}

func TestTransactionIsUnseenUntilItCommits(t *testing.T) {
	s := startSite(t)
	u, worker := s.connect(), s.connect()
	u.declare("in", nil)
	u.declare("out", nil)
	u.send("", "in", "a", "b")
	deliveries := worker.consume("in")
	a, b := receive(t, deliveries), receive(t, deliveries)
	check(t, worker.Tx())
	check(t, a.Ack(false))
	worker.send("", "out", "rolled-back")
	check(t, worker.TxRollback())

	check(t, a.Ack(false))
	worker.send("", "out", "committed")
	must(worker.inspect("out"))
	u.holds("out")
	check(t, worker.TxCommit())
	u.holds("out", "committed")

	check(t, b.Ack(false))
	worker.send("", "out", "abandoned")
	check(t, worker.Close())
	u.holds("in", "b")
	u.holds("out")

	wantRefusal(t, u.another().TxCommit(), 406, "PRECONDITION_FAILED - channel is not transactional")
	wantRefusal(t, u.another().TxRollback(), 406, "PRECONDITION_FAILED - channel is not transactional")
	check(t, u.Confirm(false))
	wantRefusal(t, u.Tx(), 406, "PRECONDITION_FAILED - cannot switch from confirm to tx mode")
}

func TestResendsAreConfirmedAndNotStoredAfterARestart(t *testing.T) {
	s := startSite(t)
	for range 2 {
		u := s.connect()
		u.declare("q", rabbit.Table{"x-dedupe": true})
		check(t, u.Confirm(false))
		for _, message := range []rabbit.Publishing{
			{Body: []byte("a"), MessageId: "1"},
			{Body: []byte("b"), Headers: rabbit.Table{"x-ferry-dedupe-id": "1"}},
			{Body: []byte("c"), Headers: rabbit.Table{"x-ferry-producer": "till", "x-ferry-sequence": 0}},
			{Body: []byte("d"), Headers: rabbit.Table{"x-ferry-producer": "till", "x-ferry-sequence": "41"}},
		} {
			message.DeliveryMode = rabbit.Persistent
			equal(t, "acked", must(u.PublishWithDeferredConfirm("", "q", false, false, message)).Wait(), true)
		}
		s.restart()
	}
	u := s.connect()
	highest := u.get("amq.producer.till")
	equal(t, "highest sequence", string(highest.Body), "41")
	check(t, highest.Nack(false, true))
	u.holds("amq.producer.stranger")
	u.holds("q", "a", "b", "c", "d")
}

func TestDirectReplyReachesOnlyALivingAsker(t *testing.T) {
	const pseudoQueue = "amq.rabbitmq.reply-to"
	s := startSite(t)
	asker, service := s.connect(), s.connect()
	service.declare("q", nil)
	replies := must(asker.Consume(pseudoQueue, "", true, false, false, false, nil))
	asker.post("", "q", "question", rabbit.Publishing{ReplyTo: pseudoQueue, CorrelationId: "7"})
	request := expectBodies(t, service.consume("q"), "question")
	equal(t, "consumers", must(service.inspect(request.ReplyTo)).Consumers, 1)
	service.post("", request.ReplyTo, "answer", rabbit.Publishing{CorrelationId: request.CorrelationId})
	equal(t, "correlation", expectBodies(t, replies, "answer").CorrelationId, "7")

	check(t, asker.Close())
	service.send("", request.ReplyTo, "late")
	wantRefusal(t, second(service.inspect(request.ReplyTo)), 404, "NOT_FOUND")
	wantRefusal(t, second(asker.another().Consume(pseudoQueue, "", false, false, false, false, nil)), 406, "PRECONDITION_FAILED - reply consumer cannot acknowledge")
	deaf := asker.another()
	closed := deaf.NotifyClose(make(chan *rabbit.Error, 1))
	deaf.post("", "q", "question", rabbit.Publishing{ReplyTo: pseudoQueue})
	wantRefusal(t, receive(t, closed), 406, "PRECONDITION_FAILED - fast reply consumer does not exist")
}
