package node_test

import (
	"testing"

	"github.com/ferrymq/ferry/node"
)

func (s *site) replay(done, remaining int) {
	s.t.Helper()
	result, err := s.ReplayParked(s.t.Context(), node.ParkedFilter{})
	check(s.t, err)
	equal(s.t, "replay", result, node.ParkedResult{Done: done, Remaining: remaining})
}

func TestShovelsOfEveryShape(t *testing.T) {
	for _, to := range []string{"a", "b"} {
		t.Run("to "+to, func(t *testing.T) {
			t.Parallel()
			n, s := start(t, sites("a", "b")+`
				exchange = [{ name = "in", type = "topic" }, { name = "out", type = "topic" }]
				queue = [{ name = "q1" }, { name = "q2" }, { name = "q3" }, { name = "copy", bind = [{ exchange = "in" }] },
					{ name = "direct" }, { name = "routed", bind = [{ exchange = "out" }] }, { name = "far", vhost = "v" }]
				shovel = [
					{ from = { site = "a", queue = "q1" }, to = { site = "`+to+`", queue = "direct" } },
					{ from = { site = "a", queue = "q2" }, to = { site = "`+to+`", exchange = "out", key = "new.{site}" } },
					{ from = { site = "a", queue = "q3" }, to = { site = "`+to+`", queue = "far", vhost = "v" } },
					{ from = { site = "a", exchange = "in", key = "q.*" }, to = { site = "`+to+`", queue = "direct" } },
					{ from = { site = "a", exchange = "in", key = "x.*" }, to = { site = "`+to+`", exchange = "out" } }]`)
			a, b := s[0].connect(), n.sites[to].connect()
			a.publish("", "q1", numbered(50)...)
			b.expect("direct", numbered(50)...)
			a.expect("q1")
			a.publish("", "q2", "2")
			got := b.take("routed")
			equal(t, "rewritten", got.Exchange+" "+got.RoutingKey, "out new.a")
			a.publish("", "q3", "3")
			n.sites[to].connectTo("v").expect("far", "3")
			a.publish("in", "none", "4")
			a.publish("in", "q.1", "5")
			a.publish("in", "x.1", "6")
			n.settle()
			b.expect("direct", "5")
			equal(t, "kept key", b.take("routed").RoutingKey, "x.1")
			b.expect("routed")
			a.expect("copy", "4", "5", "6")
		})
	}
}

func TestShovelsChooseASite(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b", "c")+`
		link = [{ between = ["a", "b"] }, { between = ["a", "c"], cost = 2 }]
		queue = [{ name = "near" }, { name = "turns" }]
		shovel = [{ from = { site = "a", queue = "near" }, to = { site = ["b", "c"], queue = "near" } },
			{ from = { site = "a", queue = "turns" }, to = { site = ["b", "c"], queue = "turns" }, balance = "round-robin" }]`)
	s[0].awaitRoute("b", "b")
	s[0].awaitRoute("c", "c")
	a, b, c := s[0].connect(), s[1].connect(), s[2].connect()
	a.publish("", "near", "1", "2")
	a.publish("", "turns", "1", "2", "3", "4")
	b.expect("near", "1", "2")
	b.expect("turns", "1", "3")
	c.expect("turns", "2", "4")
	n.settle()
	s[1].stop()
	s[0].awaitRoute("b", "")
	a.publish("", "near", "3")
	a.publish("", "turns", "5", "6")
	c.expect("near", "3")
	c.expect("turns", "5", "6")
}

func TestAShovelLoopEndsInParking(t *testing.T) {
	t.Parallel()
	there := sites("a", "b") + `queue = [{ name = "q" }]
		shovel = [{ name = "there", from = { site = "a", queue = "q" }, to = { site = "b", queue = "q" } }`
	_, s := start(t, there+`, { from = { site = "b", queue = "q" }, to = { site = "a", queue = "q" } }]`)
	s[0].connect().publish("", "q", "1")
	s[0].awaitParked(1)
	s[0].apply(there+"]", true)
	s[0].replay(1, 0)
	s[1].connect().expect("q", "1")
}

func TestReplayingALoopedMessageDoublesNothing(t *testing.T) {
	t.Parallel()
	base := sites("a") + `queue = [{ name = "q", bind = [{ exchange = "amq.fanout" }] }, { name = "audit", bind = [{ exchange = "amq.fanout" }] }]
`
	_, s := start(t, base+`shovel = [{ from = { site = "a", queue = "q" }, to = { site = "a", exchange = "amq.fanout" } }]`)
	a := s[0].connect()
	a.publish("", "q", "1")
	s[0].awaitParked(1)
	s[0].apply(base, true)
	s[0].replay(1, 0)
	a.expect("q", "1")
	a.expect("audit", "1")
}

const shovelToB = `queue = [{ name = "q" }]
shovel = [{ name = "over", from = { site = "a", queue = "q" }, to = { site = "b", queue = "q" } }]`

func TestParkedMessagesAreListedReplayedAndDiscarded(t *testing.T) {
	t.Parallel()
	_, s := start(t, sites("a", "b")+shovelToB)
	b, bodies := s[1], numbered(1100)
	b.connect().delete("q")
	s[0].connect().publish("", "q", bodies...)
	b.awaitParked(1100)
	equal(t, "problems", b.hasProblem("messages-parked") && b.hasProblem("queue-missing"), true)
	b.replay(0, 1100)
	some, total := b.Parked(node.ParkedFilter{Queue: "q", Lane: "over"}, 2)
	equal(t, "listed", []any{total, len(some), some[0].Origin, some[0].Reason, some[0].Bytes}, `[1100 2 a there is no queue "q" 4]`)
	_, total = b.Parked(node.ParkedFilter{Queue: "other"}, 2)
	equal(t, "listed for another queue", total, 0)
	_, err := b.DiscardParked(t.Context(), node.ParkedFilter{IDs: []uint64{some[0].ID}})
	check(t, err)

	b.restart()
	equal(t, "parked and discarded", []int64{b.Status().Parked, b.Status().Discarded}, "[1099 1]")
	b.replay(1099, 0)
	deliveries := b.connect().consume("q", 0)
	for _, want := range bodies[1:] {
		got := next(t, deliveries)
		equal(t, "replayed", []any{string(got.Body), got.Headers["x-ferry-path"]}, "["+want+" [a b]]")
	}

	stopped := b.Node
	b.stop()
	if _, err := stopped.DiscardParked(t.Context(), node.ParkedFilter{}); err == nil {
		t.Error("a node that has stopped says that it discarded")
	}
}
