package node_test

import "testing"

func TestDemandAmongManySitesFollowsTheirBindings(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b", "c", "d", "e", "f")+`
		exchange = [{ name = "x", type = "topic" }]
		queue = [{ name = "q", bind = [{ exchange = "x", key = "to.{site}" }, { exchange = "x", key = "all" }] }]
		federation = [{ exchange = "x", from = "a", to = "*", demand = true }]`)
	a, e := s[0].connect(), s[4].connect()
	a.publish("x", "to.c", "for c")
	a.publish("x", "all", "for all")
	n.settle()
	s[2].connect().expect("q", "for c", "for all")
	e.expect("q", "for all")

	e.declare("extra", nil)
	check(t, e.QueueBind("extra", "to.c", "x", false, nil))
	a.probe("x", "to.c", "e", nil)
	n.settle()
	e.expect("extra", "probe")
	equal(t, "messages sent to a site that wanted one", s[0].sent("f").Accepted, 1)
}
