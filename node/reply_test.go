package node_test

import (
	"regexp"
	"testing"

	rabbit "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/node"
)

const directReplyTo = "amq.rabbitmq.reply-to"

// serviceAtB takes requests from every other site. No rule leads back.
const serviceAtB = `
exchange = [{ name = "ask", type = "fanout" }]
queue = [{ name = "requests", at = "b", bind = [{ exchange = "ask" }] }]
federation = [{ exchange = "ask", from = "*", to = "b" }]
`

func (c *client) send(exchange, key string, message rabbit.Publishing) {
	c.t.Helper()
	equal(c.t, "confirmed", c.accepted(c.offer(exchange, key, message)), true)
}

// unsealed takes the seal, which is random, out of a reply address.
func unsealed(address string) string {
	return regexp.MustCompile(`/[0-9a-f]{20}/`).ReplaceAllString(address, "/")
}

func (c *client) ask(replyTo, body string) {
	c.t.Helper()
	c.send("ask", "", rabbit.Publishing{ReplyTo: replyTo, CorrelationId: body, Body: []byte(body)})
}

// answer replies as any RabbitMQ service does.
func (c *client) answer(request rabbit.Delivery) {
	c.t.Helper()
	c.send("", request.ReplyTo, rabbit.Publishing{CorrelationId: request.CorrelationId, Body: append([]byte("re: "), request.Body...)})
}

// listenForReplies consumes a named queue, direct replies, or with no name a server-named queue.
func (c *client) listenForReplies(name string) (replyTo string, replies <-chan rabbit.Delivery) {
	c.t.Helper()
	if name != directReplyTo {
		queue, err := c.QueueDeclare(name, name != "", false, name == "", false, nil)
		check(c.t, err)
		name = queue.Name
	}
	replies, err := c.Consume(name, "", true, false, false, false, nil)
	check(c.t, err)
	return name, replies
}

func TestRepliesFindTheAskerWithNoReturnRoute(t *testing.T) {
	t.Parallel()
	_, s := start(t, sites("a", "b", "c", "d")+serviceAtB+`link = [{ between = ["a", "b"] }, { between = ["c", "b"] }, { between = ["c", "d"] }]`)
	s[1].awaitRoute("d", "c")
	service := s[1].connect()
	for at, path := range map[*site]any{s[0]: "[b a]", s[1]: nil, s[3]: "[b c d]"} {
		for _, kind := range []string{"answers", "", directReplyTo} {
			asker := at.connect()
			replyTo, replies := asker.listenForReplies(kind)
			asker.ask(replyTo, at.name+kind)
			service.answer(service.take("requests"))
			reply := next(t, replies)
			equal(t, "reply", []any{string(reply.Body), reply.CorrelationId, reply.Headers["x-ferry-path"]}, []any{"re: " + at.name + kind, at.name + kind, path})
		}
	}
}

func TestSitesThatUseOneQueueNameGetTheirOwnReplies(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b", "c")+serviceAtB)
	for _, each := range s {
		asker := each.connect()
		asker.declare("answers", nil)
		asker.ask("answers", each.name)
	}
	service, addresses := s[1].connect(), map[string]string{}
	for range s {
		request := service.take("requests")
		addresses[string(request.Body)] = unsealed(request.ReplyTo)
		service.answer(request)
	}
	equal(t, "addresses", addresses, "map[a:amq.reply.a/answers b:answers c:amq.reply.c/answers]")
	n.settle()
	for _, each := range s {
		each.connect().expect("answers", "re: "+each.name)
	}
}

func TestAReplyOutlastsTheAbsenceOfItsSite(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b")+serviceAtB)
	asker, service := s[0].connect(), s[1].connect()
	asker.declare("answers", nil)
	asker.ask("answers", "question")
	request := service.take("requests")
	s[0].stop()
	service.answer(request)
	s[1].restart()
	equal(t, "held", s[1].sent("a").Messages, 1)
	s[0].start()
	n.settle()
	s[0].connect().expect("answers", "re: question")
}

func TestAReplyToAnAskerThatHasGone(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b")+serviceAtB)
	for _, kind := range []string{"answers", "", directReplyTo} {
		asker := s[0].connect()
		replyTo, _ := asker.listenForReplies(kind)
		asker.ask(replyTo, "question")
		check(t, asker.connection.Close())
	}
	asker, service := s[0].connect(), s[1].connect()
	asker.delete("answers")
	n.until("the askers' queues have gone", func() bool { return len(s[0].Status().Queues) == 0 })
	for range 3 {
		service.answer(service.take("requests"))
	}
	n.settle()
	// Only a name that a client chose can be declared again.
	status := s[0].Status()
	equal(t, "parked and unrouted", []int64{status.Parked, status.Unrouted}, "[1 2]")
	asker.declare("answers", nil)
	_, err := s[0].ReplayParked(t.Context(), node.ParkedFilter{})
	check(t, err)
	asker.expect("answers", "re: question")
}

func TestAReplyToAnUnknownSiteIsReturned(t *testing.T) {
	t.Parallel()
	_, s := start(t, sites("a", "b"))
	service := s[1].connect()
	returns := service.NotifyReturn(make(chan rabbit.Return, 1))
	check(t, service.Publish("", "amq.reply.nowhere/answers", true, false, rabbit.Publishing{}))
	equal(t, "code", next(t, returns).ReplyCode, rabbit.NoRoute)
}
