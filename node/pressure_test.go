package node_test

import (
	"strings"
	"testing"

	rabbit "github.com/rabbitmq/amqp091-go"
)

func limitedTo(overflow string) string {
	return sites("a", "b") + inboxEverywhere +
		`federation = [{ exchange = "x", from = "a", to = "b", backlog = { max_bytes = "2500B", overflow = "` + overflow + `" } }]`
}

var kilobyte = strings.Repeat("k", 1000)

func TestAFullBacklogBlocksItsPublisher(t *testing.T) {
	t.Parallel()
	n, s := start(t, limitedTo("block"))
	a := s[0].connect()
	notices := a.connection.NotifyBlocked(make(chan rabbit.Blocking, 2))
	n.cut(s[0], s[1])
	a.publish("x", "k", kilobyte, kilobyte)
	third := a.offer("x", "k", rabbit.Publishing{Body: []byte(kilobyte)})
	equal(t, "blocked", next(t, notices).Active, true)
	equal(t, "reported", s[0].hasProblem("backlog-full"), true)
	s[0].connect().publish("", "q", "others go on")
	n.heal(s[0], s[1])
	equal(t, "blocked", next(t, notices).Active, false)
	equal(t, "confirmed", a.accepted(third), true)
	s[1].connect().expect("q", kilobyte, kilobyte, kilobyte)
}

func TestUnbindingFreesABlockedPublisher(t *testing.T) {
	t.Parallel()
	_, s := start(t, limitedTo("block"))
	s[1].stop()
	a := s[0].connect()
	notices := a.connection.NotifyBlocked(make(chan rabbit.Blocking, 2))
	s[0].awaitRoute("b", "")
	check(t, a.ExchangeBind("x", "", "amq.fanout", false, nil))
	a.publish("amq.fanout", "", kilobyte, kilobyte)
	third := a.offer("amq.fanout", "", rabbit.Publishing{Body: []byte(kilobyte)})
	next(t, notices)
	check(t, s[0].connect().ExchangeUnbind("x", "", "amq.fanout", false, nil))
	equal(t, "confirmed", a.accepted(third), true)
}

func TestAFullBacklogRejectsEverywhere(t *testing.T) {
	t.Parallel()
	n, s := start(t, limitedTo("reject"))
	a := s[0].connect()
	n.cut(s[0], s[1])
	a.publish("x", "k", kilobyte, kilobyte)
	equal(t, "refused", a.refused("x", "k", kilobyte), true)
	equal(t, "counted", s[0].sent("b").Rejected, 1)
	n.heal(s[0], s[1])
	n.settle()
	for _, each := range s {
		each.connect().expect("q", kilobyte, kilobyte)
	}
}

const tightAndRoomy = `
queue = [{ name = "tight", at = "b", max_length = 2 }, { name = "roomy", at = "b", bind = [{ exchange = "amq.topic", key = "small" }] }]
federation = [{ exchange = "amq.topic", from = "a", to = "b" }]`

func TestAFullQueueHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	_, s := start(t, sites("a", "b")+tightAndRoomy)
	b := s[1].connect()
	b.bind("tight", "amq.topic", "#")
	s[0].connect().publish("amq.topic", "small", numbered(10)...)
	b.expect("roomy", numbered(10)...)
	tight := s[1].queue("tight")
	equal(t, "ready, waiting, reported", []any{tight.Ready, tight.Waiting, s[1].hasProblem("queue-full")}, "[2 8 true]")
	equal(t, "a local publish is refused", b.refused("", "tight", "local"), true)
	b.expect("tight", numbered(10)...)
}

func TestAQueuePastItsQuotaPushesBackUntilItIsUnbound(t *testing.T) {
	if testing.Short() {
		t.Skip("it moves 65 MiB")
	}
	t.Parallel()
	n, s := start(t, sites("a", "b")+strings.Replace(tightAndRoomy, "max_length = 2", `max_bytes = "1B"`, 1))
	a, b := s[0].connect(), s[1].connect()
	b.bind("tight", "amq.topic", "#")
	a.publish("amq.topic", "large", strings.Repeat("x", 65<<20))
	a.publish("amq.topic", "small", "behind")
	n.until("the origin is pushed back", func() bool { return s[0].hasProblem("destination-full") })
	check(t, b.QueueUnbind("tight", "#", "amq.topic", nil))
	b.expect("roomy", "behind")
}

func TestByteLimitsCountBodiesAlone(t *testing.T) {
	t.Parallel()
	s := standalone(t)
	c := s.connect()
	c.declare("reject", rabbit.Table{"x-max-length-bytes": 10, "x-overflow": "reject-publish"})
	c.declare("drop", rabbit.Table{"x-max-length-bytes": 10})
	c.publishWith("", "reject", rabbit.Table{"padding": kilobyte}, "12345", "678")
	c.publish("", "drop", "aaaaa", "bbbbb", "ccccc")
	s.restart()
	c = s.connect()
	equal(t, "three bytes more are refused", c.refused("", "reject", "abc"), true)
	c.publish("", "reject", "90")
	held, _, err := c.Get("reject", false)
	check(t, err)
	c.publish("", "reject", "abc")
	check(t, held.Nack(false, true))
	c.expect("reject", "12345", "678", "90", "abc")
	c.publish("", "reject", "0123456789")
	c.expect("drop", "bbbbb", "ccccc")
}

func TestExpiryResumesAfterARestart(t *testing.T) {
	t.Parallel()
	s := standalone(t)
	c := s.connect()
	c.declare("dead", nil)
	c.declare("brief", rabbit.Table{"x-message-ttl": 200, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"})
	c.publish("", "brief", "1")
	s.restart()
	s.connect().expect("dead", "1")
}

func TestAMassRejectionIsDeadLetteredInOrder(t *testing.T) {
	t.Parallel()
	c := standalone(t).connect()
	c.declare("dead", nil)
	c.declare("q", rabbit.Table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"})
	bodies := numbered(12)
	for i := range bodies {
		bodies[i] += strings.Repeat("x", 1<<20)
	}
	c.publish("", "q", bodies...)
	deliveries := c.consume("q", 0)
	for range bodies {
		next(t, deliveries)
	}
	check(t, c.Nack(0, true, false))
	c.expect("dead", bodies...)
	q := c.site.queue("q")
	equal(t, "ready, unacked, discarded", []any{q.Ready, q.Unacked, q.Discarded}, "[0 0 12]")
}

func TestAMessageWhoseCopiesWouldNotFitOneRecordIsRefused(t *testing.T) {
	t.Parallel()
	source := sites("a") + "queue = [{ name = 'q' }]\n"
	for _, name := range numbered(300) {
		source += "[[shovel]]\nname = '" + name + "'\nfrom = { site = 'a', exchange = 'amq.fanout' }\nto = { site = 'a', queue = 'q' }\n"
	}
	_, s := start(t, source)
	a := s[0].connect()
	equal(t, "refused", a.refused("amq.fanout", "", strings.Repeat("x", 4<<20)), true)
	a.publish("amq.fanout", "", "small")
	s[0].awaitReady("q", 300)
}
