package node_test

import (
	"testing"
	"time"

	rabbit "github.com/rabbitmq/amqp091-go"
)

func TestDeadLettersGoToAFederatedExchange(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b")+`
exchange = [{ name = "dead", type = "topic" }]
federation = [{ exchange = "dead", from = "a", to = "b" }]
queue = [
  { name = "morgue", at = "b", bind = [{ exchange = "dead", key = "from.a" }] },
  { name = "rejected", at = "a", dead_letter = "dead", dead_letter_key = "from.{site}" },
  { name = "expired", at = "a", dead_letter = "dead", dead_letter_key = "from.{site}", ttl = "1ms" },
  { name = "maxlen", at = "a", dead_letter = "dead", dead_letter_key = "from.{site}", max_length = 1, overflow = "drop-oldest" },
  { name = "delivery_limit", at = "a", dead_letter = "dead", dead_letter_key = "from.{site}", delivery_limit = 1 },
]`)
	near, far := s[0].connect(), s[1].connect()
	turnDown := func(queue string, requeue bool) {
		message, _, err := near.Get(queue, false)
		check(t, err)
		check(t, message.Reject(requeue))
	}
	for reason, kill := range map[string]func(){
		"rejected":       func() { turnDown("rejected", false) },
		"expired":        func() {},
		"maxlen":         func() { near.publish("", "maxlen", "newer") },
		"delivery_limit": func() { turnDown("delivery_limit", true); turnDown("delivery_limit", true) },
	} {
		near.publish("", reason, reason)
		kill()
		dead := far.take("morgue")
		death := dead.Headers["x-death"].([]any)[0].(rabbit.Table)
		equal(t, "dead letter", []any{string(dead.Body), death["reason"], death["queue"], death["count"], dead.Headers["x-ferry-origin"]}, []any{reason, reason, reason, 1, "a"})
	}
	n.settle()
	far.expect("morgue")
}

// replay reads messages of a stream, and checks that their offsets count up.
func (c *client) replay(stream string, from int64, count int) (bodies []string) {
	c.t.Helper()
	check(c.t, c.Qos(count, 0, false))
	deliveries, err := c.Consume(stream, "", false, false, false, false, rabbit.Table{"x-stream-offset": from})
	check(c.t, err)
	for i := range int64(count) {
		each := next(c.t, deliveries)
		equal(c.t, "offset", each.Headers["x-stream-offset"], from+i)
		bodies = append(bodies, string(each.Body))
	}
	return bodies
}

func TestAStreamIsTheTargetOfAFederation(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b", "c")+`
exchange = [{ name = "events", type = "fanout" }]
federation = [{ exchange = "events", from = ["a", "c"], to = "b" }]
queue = [{ name = "log", at = "b", type = "stream", bind = [{ exchange = "events" }] }]`)
	sent := map[byte][]string{}
	for _, number := range numbered(20) {
		if number == "0010" {
			s[1].restart()
		}
		for _, each := range s {
			each.connect().publish("events", "", each.name+number)
			sent[each.name[0]] = append(sent[each.name[0]], each.name+number)
		}
	}
	n.settle()
	all, read := s[1].connect().replay("log", 0, 60), map[byte][]string{}
	for _, body := range all {
		read[body[0]] = append(read[body[0]], body)
	}
	equal(t, "each origin's messages", read, sent)
	s[1].restart()
	equal(t, "a later reader's messages", s[1].connect().replay("log", 25, 35), all[25:])
	equal(t, "kept", s[1].queue("log").Ready, 60)
}

func TestAnAlternateExchangeTakesWhatNoFederationDoes(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b")+`
exchange = [{ name = "x", type = "topic", alternate = "rest" }, { name = "rest", type = "fanout" }]
federation = [{ exchange = "x", from = "a", to = "b", keys = ["far.*"] }]
queue = [
  { name = "wanted", bind = [{ exchange = "x", key = "near" }] },
  { name = "far", at = "b", bind = [{ exchange = "x", key = "far.bound" }] },
  { name = "leftovers", bind = [{ exchange = "rest" }] },
]`)
	near, far := s[0].connect(), s[1].connect()
	for _, key := range []string{"near", "far.bound", "far.unbound", "stray"} {
		near.publish("x", key, key)
	}
	n.settle()
	near.expect("wanted", "near")
	near.expect("leftovers", "stray")
	far.expect("far", "far.bound")
	far.expect("leftovers", "far.unbound")
}

func TestAnAlternateExchangeMayBeFederated(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b")+`
exchange = [{ name = "x", type = "direct", at = "a", alternate = "rest" }, { name = "rest", type = "fanout" }]
federation = [{ exchange = "rest", from = "a", to = "b" }]
queue = [{ name = "wanted", at = "a", bind = [{ exchange = "x", key = "near" }] }, { name = "leftovers", at = "b", bind = [{ exchange = "rest" }] }]`)
	s[0].connect().publish("x", "near", "near")
	s[0].connect().publish("x", "stray", "stray")
	n.settle()
	s[1].connect().expect("leftovers", "stray")
}

const keyedAtB = `
exchange = [{ name = "x", type = "direct", delayed = true }]
federation = [{ exchange = "x", from = "a", to = "b" }]
queue = [
  { name = "one", at = "b", max_priority = 5, bind = [{ exchange = "x", key = "one" }] },
  { name = "two", at = "b", bind = [{ exchange = "x", key = "two" }, { exchange = "x", key = "deux" }] },
  { name = "three", at = "b", bind = [{ exchange = "x", key = "three" }] },
]`

func TestPriorityCountsAtTheDestination(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b")+keyedAtB)
	near := s[0].connect()
	for i, priority := range []uint8{0, 5, 3, 9, 3} {
		near.send("x", "one", rabbit.Publishing{Priority: priority, Body: []byte{'a' + byte(i)}})
	}
	n.settle()
	s[1].connect().expect("one", "b", "d", "c", "e", "a")
}

func TestADelayedMessageCrossesAtOnceAndWaitsAtItsQueue(t *testing.T) {
	t.Parallel()
	const short, long = 200 * time.Millisecond, time.Hour
	n, s := start(t, sites("a", "b")+keyedAtB)
	near, far := s[0].connect(), s[1].connect()
	for _, header := range []string{"x-delay", "x-ferry-delay"} {
		near.publishWith("x", "one", rabbit.Table{header: long.Milliseconds()}, "much later")
		began := time.Now()
		near.publishWith("x", "one", rabbit.Table{header: short.Milliseconds()}, "soon")
		far.expect("one", "soon")
		if waited := time.Since(began); waited < short-5*time.Millisecond { // ages are whole milliseconds
			t.Errorf("with %s it came after %v", header, waited)
		}
	}
	n.settle()
	s[1].restart()
	equal(t, "ready and delayed", []int{s[1].queue("one").Ready, s[1].queue("one").Delayed}, "[0 2]")
}

func TestCCAndBCCRouteAtTheDestination(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b")+keyedAtB)
	s[0].connect().publishWith("x", "one", rabbit.Table{"CC": []any{"two", "deux"}, "BCC": []any{"three"}}, "memo")
	n.settle()
	far := s[1].connect()
	for _, queue := range []string{"one", "two", "three"} {
		got := far.take(queue)
		equal(t, "key, CC and BCC in "+queue, []any{got.RoutingKey, got.Headers["CC"], got.Headers["BCC"]}, "[one [two deux] <nil>]")
		far.expect(queue)
	}
	equal(t, "copies sent", s[0].sent("b").Accepted, 1)
}

func TestCCKeysCountForDemandShovelsAndSharedQueues(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b", "c")+`
exchange = [{ name = "x", type = "direct" }, { name = "y", type = "direct" }]
federation = [{ exchange = "x", from = "a", to = "b", demand = true }, { exchange = "y", from = "a", to = ["b", "c"] }, { queue = "shared", across = ["b", "c"] }]
shovel = [{ from = { site = "a", exchange = "x", key = "copy" }, to = { site = "b", queue = "shovelled" } }]
queue = [
  { name = "demanded", at = "b", bind = [{ exchange = "x", key = "copy" }] },
  { name = "shovelled", at = "b" },
  { name = "shared", at = ["b", "c"], bind = [{ exchange = "y", key = "copy" }] },
]`)
	for _, exchange := range []string{"x", "y"} {
		s[0].connect().publishWith(exchange, "other", rabbit.Table{"CC": []any{"copy"}}, "memo")
	}
	n.settle()
	got := []int{s[1].queue("demanded").Ready, s[1].queue("shovelled").Ready, s[2].queue("shared").Ready + s[1].queue("shared").Ready}
	equal(t, "copies demanded, shovelled and shared", got, "[1 1 1]")
}
