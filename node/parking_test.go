package node_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	rabbit "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/node"
)

// counts checks how many messages a site has parked, and how many it has only counted.
func (s *site) counts(parked, unrouted int64) {
	s.t.Helper()
	status := s.Status()
	equal(s.t, "parked and unrouted at "+s.name, [2]int64{status.Parked, status.Unrouted}, [2]int64{parked, unrouted})
}

// reject takes a queue's next message and turns it down.
func (c *client) reject(queue string) {
	c.t.Helper()
	c.site.network.until(queue+" has a message to reject", func() bool {
		delivery, found, err := c.Get(queue, false)
		if check(c.t, err); found {
			check(c.t, delivery.Reject(false))
		}
		return found
	})
}

// replayDeadLetter replays a queue's first message over HTTP, and returns the answer.
func (s *site) replayDeadLetter(queue string) string {
	s.t.Helper()
	var page struct{ Messages []struct{ ID string } }
	s.network.until("the dead letter is on disk, and so can be seen", func() bool {
		s.callAPI(http.MethodGet, "/queues/"+queue+"/messages", nil, &page)
		return len(page.Messages) > 0
	})
	return s.answerTo(http.MethodPost, "/queues/"+queue+"/messages/"+page.Messages[0].ID+"/replay", "")
}

func TestAMistypedFilterParksUntilItIsMended(t *testing.T) {
	t.Parallel()
	source := sites("a", "b") + `
		exchange = [{ name = "sales", type = "topic" }]
		queue = [{ name = "ledger", at = "b", bind = [{ exchange = "sales", key = "sale.#" }] }]
		federation = [{ exchange = "sales", from = "a", to = "b", keys = ["sale.{site}"] }]`
	_, s := start(t, source)
	a := s[0].connect()
	a.publish("sales", "sale.a.till1", numbered(20)...)
	for range 2 { // a resend of a parked message is known for one
		a.publishWith("sales", "sale.a.till1", rabbit.Table{"x-ferry-dedupe-id": "x"}, "once")
	}
	s[0].restart()
	s[0].awaitProblem("messages-parked", `21 messages could not be placed (the latest has key "sale.a.till1"`)
	s[0].awaitRoute("b", "b")
	s[1].awaitRoute("a", "a")
	s[1].network.until("b hears of the problem", func() bool {
		text := fmt.Sprint(s[1].Survey(t.Context(), "a").Problems)
		equal(t, "another site learns the key", strings.Contains(text, "till1"), false)
		return strings.Contains(text, "21 messages could not be placed")
	})
	equal(t, "audited", s[1].wholeAudit().Sites[0].Parked, int64(21))
	_, elsewhere := s[0].Parked(node.ParkedFilter{Exchange: "other"}, 1)
	some, total := s[0].Parked(node.ParkedFilter{Exchange: "sales"}, 1)
	equal(t, "listed", fmt.Sprint(elsewhere, total, " ", some[0].Origin, " ", some[0].Vhost, " ", some[0].Key), "0 21 a / sale.a.till1")
	s[0].replay(0, 21)

	s[0].apply(strings.Replace(source, "{site}", "{site}.#", 1), false)
	s[0].replay(21, 0)
	s[1].connect().expect("ledger", append(numbered(20), "once")...)
	equal(t, "a problem", s[0].hasProblem("messages-parked"), false)
}

func TestWhatIsMeantToGoNowhereIsNotParked(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b")+`
		exchange = [{ name = "x", type = "topic" }, { name = "chatter", type = "topic", unrouted = "drop" }, { name = "asked", type = "topic" }]
		federation = [{ exchange = "asked", from = "a", to = "b", demand = true, keys = ["good"] }, { exchange = "chatter", from = "a", to = "b", keys = ["far"] }]
		queue = [{ name = "out", at = "a" }]
		shovel = [{ from = { site = "a", queue = "out" }, to = { site = "b", exchange = "chatter" } }]`)
	a := s[0].connect()
	check(t, a.ExchangeDeclare("own", "topic", true, false, false, false, nil))
	for _, exchange := range []string{"", "amq.topic", "own", "asked"} {
		a.publish(exchange, "good", "m")
	}
	a.publishWith("x", "k", rabbit.Table{"x-ferry-retain": true}, "retained")
	returns := a.NotifyReturn(make(chan rabbit.Return, 1))
	check(t, a.Publish("x", "k", true, false, rabbit.Publishing{Body: []byte("mandatory")}))
	next(t, returns)
	s[0].counts(0, 0)

	a.publish("chatter", "near", "m")
	a.publish("chatter", "far", "m")
	a.publish("", "out", "m")
	n.until("b has counted both", func() bool { return s[1].Status().Unrouted == 2 })
	s[1].counts(0, 2)
	s[0].restart()
	s[0].counts(0, 1)

	s[0].connect().publish("asked", "mistyped", "m")
	s[0].counts(1, 1)
}

func TestEveryWayOfPublishingParks(t *testing.T) {
	t.Parallel()
	_, s := start(t, sites("a")+`exchange = [{ name = "x", type = "fanout" }]`)
	channel, err := s[0].connect().connection.Channel()
	check(t, err)
	check(t, channel.Tx())
	check(t, channel.Publish("x", "", false, false, rabbit.Publishing{Body: []byte("committed")}))
	s[0].counts(0, 0)
	check(t, channel.TxCommit())
	for range 2 {
		s[0].request("", "POST /api/v1/publish", `{"exchange": "x", "body": "posted"}`, "Idempotency-Key", "k")
	}
	s[0].stomp().send("SEND", map[string]string{"destination": "/exchange/x"}, "sent")
	s[0].awaitParked(3)
	c := s[0].connect()
	c.bind("q", "x", "")
	s[0].replay(3, 0)
	c.expect("q", "committed", "posted", "sent")
}

func TestADestinationParksOnlyIfNothingIsBoundOrLeadsOn(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b", "c", "d")+`
		exchange = [{ name = "x", type = "topic" }]
		queue = [{ name = "some", at = "d", bind = [{ exchange = "x", key = "on.d" }] }]
		federation = [{ exchange = "x", from = "a", to = "b" }, { exchange = "x", from = "b", to = ["c", "d"], keys = ["on.*"] }]`)
	a := s[0].connect()
	a.publish("x", "on.c", "1")
	n.settle()
	s[1].counts(0, 1) // a step on the way
	s[2].counts(1, 0)
	s[3].counts(0, 1) // it binds other keys
	a.publish("x", "stops", "2")
	s[1].awaitProblem("messages-parked", `"stops": nothing is bound to exchange "x" at b`)

	c := s[2].connect()
	c.bind("late", "x", "#")
	s[2].replay(1, 0)
	equal(t, "origin", c.take("late").Headers["x-ferry-origin"], "a")
}

func TestAReplayAtAHubGoesOnToTheSitesThatAMendedFilterAdds(t *testing.T) {
	t.Parallel()
	source := sites("a", "b", "c", "d") + `
		exchange = [{ name = "x", type = "topic" }]
		queue = [{ name = "q", at = ["a", "c", "d"], bind = [{ exchange = "x", key = "#" }] }]
		federation = [{ exchange = "x", from = "a", to = ["b", "d"] }, { exchange = "x", from = "b", to = ["a", "c", "d"], keys = ["typo"] }]`
	n, s := start(t, source)
	s[0].connect().publish("x", "sale", "1", "2")
	s[1].awaitParked(2)
	s[1].replay(0, 2)
	s[1].restart()
	s[1].apply(strings.Replace(source, "typo", "sale", 1), false)
	s[1].replay(2, 0)
	n.settle()
	for _, each := range []*site{s[0], s[2], s[3]} {
		each.connect().expect("q", "1", "2")
		each.counts(0, 0)
	}
}

func TestAReplayAtAHubKeepsToTheHopLimit(t *testing.T) {
	t.Parallel()
	_, s := start(t, sites("a", "b", "c")+`
		exchange = [{ name = "sales", type = "topic" }]
		queue = [{ name = "ledger", at = "c", bind = [{ exchange = "sales", key = "#" }] }]
		federation = [
			{ name = "up", exchange = "sales", from = "a", to = "b" },
			{ name = "on", exchange = "sales", from = "b", to = "c", max_hops = 1 },
		]`)
	s[0].connect().publish("sales", "k", "from a")
	s[1].network.until("b parks it", func() bool { return s[1].Status().Parked == 1 })
	_, err := s[1].ReplayParked(t.Context(), node.ParkedFilter{})
	check(t, err)
	s[1].connect().publish("sales", "k", "from b")
	s[2].connect().expect("ledger", "from b")
	equal(t, "still parked", s[1].Status().Parked, int64(1))
}

func TestABacklogOutlivesItsDemandWithoutBeingParked(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b")+`
		exchange = [{ name = "x", type = "fanout" }]
		federation = [{ exchange = "x", from = "a", to = "b", demand = true }]`)
	a, b := s[0].connect(), s[1].connect()
	b.bind("q", "x", "")
	n.until("a knows of the binding", func() bool {
		a.publish("x", "", "m")
		return s[0].sent("b").Accepted > 0
	})
	n.settle()
	n.cut(s[0], s[1])
	a.publish("x", "", "late")
	b.delete("q")
	n.heal(s[0], s[1])
	n.settle()
	s[0].counts(0, 0)
	s[1].counts(0, 1)
}

func TestAFullSpaceDropsTheOldestAndBlocksNothing(t *testing.T) {
	t.Parallel()
	_, s := start(t, sites("a")+`exchange = [{ name = "x", type = "fanout" }]`)
	s[0].setLimit("", "disk", "8MiB")
	const sent = 200 // more than the limit
	c, padding := s[0].connect(), strings.Repeat(" ", 64<<10)
	for i := range sent {
		c.publish("x", fmt.Sprint(i), padding)
	}
	c.publish("x", "larger than the space", strings.Repeat(padding, 20))
	s[0].restart()
	status := s[0].Status()
	equal(t, "kept and dropped", [2]int64{status.Parked, status.ParkedDropped}, [2]int64{15, sent + 1 - 15})
	oldest, total := s[0].Parked(node.ParkedFilter{}, 1)
	equal(t, "the oldest, and the total", fmt.Sprint(oldest[0].Key, " ", total), "185 15")
	s[0].awaitProblem("parked-dropped", "186 parked messages")
	s[0].awaitMetrics("ferry_parked_messages 15", "ferry_parked_dropped_total 186")

	_, err := s[0].DiscardParked(t.Context(), node.ParkedFilter{})
	check(t, err)
	equal(t, "a problem", s[0].hasProblem("parked-dropped"), false)
	kept := s[0].audit().Sites[0]
	equal(t, "audited", [2]int64{kept.Discarded, kept.ParkedDropped}, [2]int64{15, 186})
}

func TestALoneNodeParksDeadLettersThatGoNowhere(t *testing.T) {
	t.Parallel()
	s := standalone(t)
	c := s.connect()
	for queue, arguments := range map[string]rabbit.Table{
		"no-exchange": {"x-dead-letter-exchange": "later"},
		"no-binding":  {"x-dead-letter-exchange": "amq.direct"},
		"no-queue":    {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"},
		"discards":    nil,
	} {
		c.declare(queue, arguments)
		c.publish("", queue, queue)
		c.reject(queue)
	}
	c.expect("discards")
	equal(t, "discarded", s.queue("discards").Discarded, int64(1))
	s.restart()
	s.counts(3, 0)
	some, _ := s.Parked(node.ParkedFilter{Queue: "no-exchange"}, 9)
	says(t, some, `it died in queue "no-exchange" (rejected), and there is no exchange "later"`, "standalone")
	s.replay(0, 3)

	c = s.connect()
	check(t, c.ExchangeDeclare("later", "fanout", true, false, false, false, nil))
	c.bind("dead", "later", "")
	c.bind("dead", "amq.direct", "no-binding")
	s.replay(3, 0)
	for range 3 {
		dead := c.take("dead")
		equal(t, "where it died", dead.Headers["x-first-death-queue"], string(dead.Body))
	}
}

func TestAParkedDeadLetterFollowsItsQueuesNewSettings(t *testing.T) {
	t.Parallel()
	source := sites("a") + `
		exchange = [{ name = "x", type = "direct" }, { name = "bin", type = "fanout", unrouted = "drop" }]
		queue = [{ name = "work", dead_letter = "x", dead_letter_key = "typo" }, { name = "dead", bind = [{ exchange = "x", key = "work" }] },
			{ name = "unloved", dead_letter = "bin" }]`
	_, s := start(t, source)
	c := s[0].connect()
	for _, queue := range []string{"work", "unloved"} {
		c.publish("", queue, "m")
		c.reject(queue)
		c.expect(queue)
	}
	s[0].counts(1, 1)
	s[0].apply(strings.Replace(source, `, dead_letter_key = "typo"`, "", 1), false)
	s[0].replay(1, 0)
	c.expect("dead", "m")
}

func expiresInto(queue string) rabbit.Table {
	return rabbit.Table{"x-message-ttl": 1, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}
}

func TestOnlyARealCycleOfDeadLettersIsParked(t *testing.T) {
	t.Parallel()
	s := standalone(t)
	c := s.connect()
	c.declare("dead", nil)
	c.declare("work", expiresInto("dead"))
	c.declare("delay", expiresInto("work"))
	c.publish("", "work", "m")
	dead := c.take("dead")
	equal(t, "the brokers' record is hidden", dead.Headers["x-ferry-deaths"], nil)
	c.publishWith("", "delay", dead.Headers, "again")
	c.expect("dead", "again")
	s.counts(0, 0)

	c.declare("ping", expiresInto("pong"))
	c.declare("pong", expiresInto("ping"))
	c.publish("", "ping", "round")
	s.awaitProblem("messages-parked", `it died in queue "pong" (expired), and would go round a cycle`)
	c.delete("ping")
	c.declare("ping", expiresInto("dead"))
	s.replay(1, 0)
	c.expect("dead", "round")
}

func TestDeadLetterCyclesKnowSites(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b")+`
		exchange = [{ name = "on", type = "fanout" }, { name = "there", type = "fanout" }, { name = "back", type = "fanout" }]
		federation = [{ exchange = "on", from = "a", to = "b" }, { exchange = "there", from = "a", to = "b" }, { exchange = "back", from = "b", to = "a" }]
		queue = [
			{ name = "work", at = "a", ttl = "1ms", dead_letter = "on" },
			{ name = "delay", at = "b", ttl = "1ms", dead_letter = "", dead_letter_key = "work", bind = [{ exchange = "on" }] },
			{ name = "work", at = "b" },
			{ name = "loop", at = "a", ttl = "1ms", dead_letter = "there", bind = [{ exchange = "back" }] },
			{ name = "loop", at = "b", ttl = "1ms", dead_letter = "back", bind = [{ exchange = "there" }] }]`)
	a := s[0].connect()
	a.publish("", "work", "m")
	s[1].connect().expect("work", "m")

	a.publish("", "loop", "m")
	s[0].awaitProblem("messages-parked", "would go round a cycle")
	n.settle()
	equal(t, "crossings", [2]int64{s[0].sent("b").Accepted, s[1].sent("a").Accepted}, [2]int64{2, 1})
	s[0].counts(1, 0)
	s[1].counts(0, 0)
}

func TestAReplayedDeadLetterReturnsToTheSiteWhereItDied(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b")+`
		exchange = [{ name = "dlx", type = "fanout" }]
		federation = [{ exchange = "dlx", from = "a", to = "b" }]
		queue = [{ name = "work", dead_letter = "dlx", dead_letter_key = "gone" }, { name = "dead", at = "b", bind = [{ exchange = "dlx" }] }]`)
	a, b := s[0].connect(), s[1].connect()
	a.publish("", "work", "m")
	a.reject("work")
	says(t, s[1].replayDeadLetter("dead"), "200", `"site":"a"`, `"queue":"work"`)
	back := a.take("work")
	equal(t, "replayed", string(back.Body)+" "+back.RoutingKey, "m work")
	n.settle()
	b.expect("work")
	b.expect("dead")

	// A client's copy of the headers sends nothing to another site.
	b.publishWith("", "dead", back.Headers, "copy")
	says(t, s[1].replayDeadLetter("dead"), `200 {"queue":"work"}`)
	b.expect("work", "copy")
	s[0].counts(0, 0)
}

func TestADeadLetterThatIsTooLargeForItsRulesIsParked(t *testing.T) {
	t.Parallel()
	source := sites("a") + `
		exchange = [{ name = "dlx", type = "topic" }]
		queue = [{ name = "work", dead_letter = "dlx" }, { name = "dead" }]`
	shovel := func(i int) string {
		return fmt.Sprintf("\n[[shovel]]\nname = 's%d'\nfrom = { site = 'a', exchange = 'dlx', key = '#' }\nto = { site = 'a', queue = 'dead' }", i)
	}
	many := source
	for i := range 100 {
		many += shovel(i)
	}
	_, s := start(t, many)
	c := s[0].connect()
	c.publish("", "work", strings.Repeat("x", 4<<20))
	c.reject("work")
	s[0].awaitProblem("messages-parked", "is too large")
	s[0].apply(source+shovel(0), false)
	s[0].replay(1, 0)
	s[0].awaitReady("dead", 1)
}
