package node_test

import (
	"math/rand/v2"
	"testing"

	rabbit "github.com/rabbitmq/amqp091-go"
)

const inboxEverywhere = `
exchange = [{ name = "x", type = "topic" }]
queue = [{ name = "q", bind = [{ exchange = "x" }] }]
`

func TestTwoSitesBehindNATMeetThroughARelay(t *testing.T) {
	t.Parallel()
	_, s := start(t, sites("relay")+"site.a = {}\nsite.b = {}"+inboxEverywhere+`federation = [{ exchange = "x", across = ["a", "b"] }]`)
	a, b := s[0].connect(), s[1].connect()
	a.publishWith("x", "k", rabbit.Table{"mine": "kept"}, "hello")
	equal(t, "headers at the origin", a.take("q").Headers, "map[mine:kept]")
	got := b.take("q")
	equal(t, "headers", got.Headers, "map[mine:kept x-ferry-origin:a x-ferry-path:[a relay b]]")
	equal(t, "address", got.Exchange+" "+got.RoutingKey, "x k")
	s[2].connect().expect("q")

	large := make([]byte, 3<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(large)
	b.publish("x", "k", "before", string(large), "", "after")
	a.expect("q", "before", string(large), "", "after")
}

func TestFiltersIntersectAlongAPath(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b", "c", "d")+inboxEverywhere+`federation = [
		{ exchange = "x", from = "a", to = "b", keys = ["from.{site}.*"] },
		{ exchange = "x", from = "b", to = "c", where = "amount > 10" },
		{ exchange = "x", from = "c", to = "d", max_hops = 2 }]`)
	a, big := s[0].connect(), rabbit.Table{"amount": 11}
	a.publishWith("x", "from.b.1", big, "wrong key")
	a.publishWith("x", "from.a.1", rabbit.Table{"amount": 10}, "small")
	a.publishWith("x", "from.a.1", rabbit.Table{"amount": "11"}, "text")
	a.publishWith("x", "from.a.1", big, "big")
	n.settle()
	s[1].connect().publishWith("x", "any", big, "from b")
	n.settle()
	s[1].connect().expect("q", "small", "text", "big", "from b")
	s[2].connect().expect("q", "big", "from b")
	s[3].connect().expect("q", "from b")
}

func TestVhostsAndHeadersExchanges(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b")+`
		exchange = [{ name = "h", type = "headers", vhost = "v" }, { name = "h", type = "fanout" }]
		queue = [{ name = "q", bind = [{ exchange = "h" }] }, { name = "red", vhost = "v", bind = [{ exchange = "h", where = "colour = 'red'" }] }]
		federation = [{ exchange = "h", vhost = "v", across = "*", demand = true }]`)
	a, b := s[0].connectTo("v"), s[1].connectTo("v")
	b.declare("round", nil)
	check(t, b.QueueBind("round", "", "h", false, rabbit.Table{"x-match": "all", "shape": "round"}))
	a.probe("h", "", "b", rabbit.Table{"shape": "round"})
	a.publishWith("h", "", rabbit.Table{"colour": "red"}, "red")
	a.publishWith("h", "", rabbit.Table{"colour": "blue"}, "unwanted")
	s[0].connect().publish("h", "", "other vhost")
	n.settle()
	b.expect("round", "probe")
	b.expect("red", "red")
	s[1].connect().expect("q")
	equal(t, "messages sent", s[0].sent("b").Accepted, 2)
}

func TestBoundExchangesGiveEachQueueOneCopy(t *testing.T) {
	for name, c := range map[string]struct {
		declared string
		byClient [][3]string // site, source, target
	}{
		"declared everywhere":    {declared: `, bind = [{ exchange = "x" }]`},
		"at the origin":          {byClient: [][3]string{{"a", "x", "y"}}},
		"at a destination":       {byClient: [][3]string{{"b", "x", "y"}}},
		"by clients everywhere":  {byClient: [][3]string{{"a", "x", "y"}, {"b", "x", "y"}, {"c", "x", "y"}}},
		"at both destinations":   {byClient: [][3]string{{"b", "x", "y"}, {"c", "x", "y"}}},
		"in a circle over sites": {byClient: [][3]string{{"b", "x", "y"}, {"c", "y", "x"}}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n, s := start(t, sites("a", "b", "c")+`
				exchange = [{ name = "x", type = "fanout" }, { name = "y", type = "fanout"`+c.declared+` }]
				queue = [{ name = "of-y", bind = [{ exchange = "y" }] }, { name = "of-both", bind = [{ exchange = "x" }, { exchange = "y" }] }]
				federation = [{ exchange = "x", across = "*" }, { exchange = "y", across = "*" }]`)
			for _, each := range c.byClient {
				check(t, n.sites[each[0]].connect().ExchangeBind(each[2], "", each[1], false, nil))
			}
			s[0].connect().publish("x", "", "1", "2")
			n.settle()
			for _, each := range s {
				each.connect().expect("of-y", "1", "2")
				each.connect().expect("of-both", "1", "2")
				equal(t, "unrouted at "+each.name, each.Status().Unrouted, 0)
			}
		})
	}
}

func TestUnroutedArrivalsAreCountedForGood(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b")+`federation = [{ exchange = "amq.topic", from = "a", to = "b" }]`)
	s[0].connect().publish("amq.topic", "k", "1", "2")
	n.settle()
	s[1].restart()
	equal(t, "unrouted", s[1].Status().Unrouted, 2)
}

func TestDeadLettersEnterAFederatedExchange(t *testing.T) {
	t.Parallel()
	_, s := start(t, sites("a", "b")+`
		queue = [{ name = "brief", at = "a", ttl = "5ms", dead_letter = "amq.topic", dead_letter_key = "dead.{site}" },
			{ name = "morgue", at = "b", bind = [{ exchange = "amq.topic", key = "dead.a" }] }]
		federation = [{ exchange = "amq.topic", from = "a", to = "b" }]`)
	s[0].connect().publish("", "brief", "1", "2")
	b := s[1].connect()
	got := b.take("morgue")
	equal(t, "first", []any{string(got.Body), got.Headers["x-first-death-reason"], got.Headers["x-ferry-origin"]}, "[1 expired a]")
	b.expect("morgue", "2")
	equal(t, "expired", s[0].queue("brief").Expired, 2)
}

const onDemand = `federation = [{ exchange = "amq.topic", from = "a", to = "b", demand = true }]`

func TestDemandOutlastsPartitionsAndRestarts(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b")+onDemand)
	a, b := s[0], s[1]
	b.connect().bind("q", "amq.topic", "wanted.*")
	a.connect().probe("amq.topic", "wanted.0", "b", nil)
	n.settle()
	n.cut(a, b)
	a.connect().publish("amq.topic", "wanted.1", "cut off")
	a.restart()
	b.restart()
	publisher := a.connect()
	publisher.publish("amq.topic", "other", "unwanted")
	publisher.publish("amq.topic", "wanted.2", "restarted")
	equal(t, "backlog", a.sent("b").Messages, 2)
	n.heal(a, b)
	consumer := b.connect()
	consumer.expect("q", "probe", "cut off", "restarted")

	check(t, consumer.QueueUnbind("q", "wanted.*", "amq.topic", nil))
	consumer.bind("q", "amq.topic", "new")
	publisher.probe("amq.topic", "new", "b", nil)
	publisher.publish("amq.topic", "wanted.3", "no longer")
	equal(t, "messages sent", a.sent("b").Accepted, 4)
}

func TestDemandIsRenewedAfterAWipe(t *testing.T) {
	t.Parallel()
	_, s := start(t, sites("a", "b", "c")+onDemand)
	a, b, c := s[0], s[1], s[2]
	// The topology in a's folder does not tell it to ask c.
	a.apply(sites("a", "b", "c")+`federation = [{ exchange = "amq.topic", from = "a", to = ["b", "c"], demand = true }]`, false)
	b.connect().bind("q", "amq.topic", "old")
	c.connect().bind("q", "amq.topic", "late")
	for range 2 {
		publisher := a.connect()
		publisher.probe("amq.topic", "old", "b", nil)
		publisher.probe("amq.topic", "late", "c", nil)
		a.network.settle()
		a.wipe()
	}
	publisher := a.connect()
	publisher.probe("amq.topic", "old", "b", nil)
	b.wipe()
	b.connect().bind("q", "amq.topic", "new")
	publisher.probe("amq.topic", "new", "b", nil)
	before := a.sent("b").Accepted
	publisher.publish("amq.topic", "old", "forgotten")
	equal(t, "messages sent", a.sent("b").Accepted, before)
}
