package node_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
)

func TestPlanNamesWhatAChangeWouldStrand(t *testing.T) {
	t.Parallel()
	const (
		exchange   = "exchange = [{ name = 'x', type = 'fanout' }]\n"
		queues     = "queue = [{ name = 'held', at = 'a' }, { name = 'far', at = 'b' }, { name = 'bound', at = 'b', bind = [{ exchange = 'x' }] }]\n"
		federation = "federation = [{ exchange = 'x', from = 'a', to = 'b' }]\n"
		toFar      = "shovel = [{ name = 's', from = { site = 'a', exchange = 'x' }, to = { site = 'b', queue = 'far' } }]\n"
	)
	all := sites("a", "b", "c") + exchange + queues
	_, s := start(t, all+federation+toFar)
	s[1].stop()
	a := s[0].connect()
	a.publish("x", "", "1", "2")
	a.publish("", "held", "3")
	for after, want := range map[string]string{
		all + federation + toFar:            "",
		all:                                 "", // a backlog whose rule is removed still drains
		sites("a", "b") + exchange + queues: "c would be retired",
		sites("a", "c") + "queue = [{ name = 'held' }]":              "lane \"s\" has 2 messages waiting at a, and b would be retired",
		all + "link = [{ between = ['a', 'c'] }]":                    "no link would lead to b",
		strings.Replace(all, "'far'", "'other'", 1):                  `queue "far" would be removed at b`,
		strings.Replace(all, ", bind = [{ exchange = 'x' }]", "", 1): `exchange "x" would lose its last declared binding at b`,
		strings.Replace(all, "{ name = 'held', at = 'a' }, ", "", 1): `queue "held" at a holds 1 message,`,
	} {
		plan, err := s[0].Plan(parse(t, after))
		check(t, err)
		var reasons string
		for _, each := range plan.Stranded {
			reasons += each.Reason + "\n"
		}
		if !strings.Contains(reasons, want) || want == "" && reasons != "" {
			t.Errorf("for\n%s\nthe plan says %q, want %q", after, reasons, want)
		}
	}
	if _, err := s[0].Apply(t.Context(), s[0].sign(sites("a", "b", "c")), false); !errors.Is(err, node.ErrStranded) {
		t.Fatalf("a stranding change gave %v", err)
	}
	equal(t, "version", s[0].Status().Topology.Version, 1)

	s[0].apply(all, false)
	s[1].start()
	b := s[1].connect()
	b.expect("far", "1", "2")
	b.expect("bound", "1", "2")
	s[0].apply(sites("a", "b", "c"), true)
	a.expect("held", "3")
}

func TestRetiringASiteReleasesItsWork(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b", "c")+`
		link = [{ between = ["a", "b"] }, { between = ["a", "c"], cost = 2 }]
		queue = [{ name = "moved" }, { name = "orphan" }, { name = "jobs", at = ["b", "c"], bind = [{ exchange = "amq.fanout" }] }]
		federation = [{ queue = "jobs", across = ["b", "c"] }, { exchange = "amq.fanout", from = "a", to = ["b", "c"] }]
		shovel = [{ name = "any", from = { site = "a", queue = "moved" }, to = { site = ["b", "c"], queue = "moved" } },
			{ name = "only", from = { site = "a", queue = "orphan" }, to = { site = "b", queue = "orphan" } }]`)
	s[0].awaitRoute("b", "b")
	a := s[0].connect()
	n.cut(s[0], s[1])
	a.publish("", "moved", "1")
	a.publish("", "orphan", "2")
	a.publish("amq.fanout", "", "3")
	n.until("all three are on their way to b", func() bool { return s[0].sent("b").Messages == 3 })
	s[1].stop()
	s[0].apply(sites("a", "c")+`
		queue = [{ name = "moved" }, { name = "orphan" }, { name = "jobs", at = "c", bind = [{ exchange = "amq.fanout" }] }]
		federation = [{ exchange = "amq.fanout", from = "a", to = "c" }]
		shovel = [{ name = "any", from = { site = "a", queue = "moved" }, to = { site = "c", queue = "moved" } }]`, true)
	c := s[2].connect()
	got := c.take("moved")
	equal(t, "body and redelivered", []any{string(got.Body), got.Redelivered}, "[1 true]")
	c.expect("jobs", "3")
	s[0].awaitParked(1)
	s[0].replay(1, 0)
	a.expect("orphan", "2")
	equal(t, "released", s[0].sent("b").Released, 3)
	equal(t, "abandoned", s[0].audit().Total.Abandoned, 0)
}

func TestTheCopiesForARetiredSiteAreCountedAsAbandoned(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b")+`federation = [{ exchange = "amq.fanout", from = "a", to = "b" }]`)
	s[1].stop()
	s[0].connect().publish("amq.fanout", "", "1", "2")
	s[0].apply(sites("a"), true)
	n.settle()
	s[0].restart()
	equal(t, "account", s[0].audit().Total, federation.Account{Confirmed: 2, Released: 2, Abandoned: 2})
}
