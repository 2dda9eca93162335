package node_test

import (
	"slices"
	"strings"
	"testing"
)

const sharedJobs = `
queue = [{ name = "jobs" }]
federation = [{ queue = "jobs", across = "*" }]
`

func TestWorkMovesToIdleConsumersAndBack(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b")+sharedJobs)
	a, b := s[0], s[1]
	publisher, local, remote := a.connect(), a.connect(), b.connect()
	here, there := local.consume("jobs", 3), remote.consume("jobs", 2)
	publisher.publish("", "jobs", "1", "2", "3")
	for _, want := range []string{"1", "2", "3"} {
		equal(t, "local job", string(next(t, here).Body), want)
	}
	equal(t, "moved while the local consumer had room", a.sent("b").Accepted, 0)

	publisher.publish("", "jobs", "4", "5")
	equal(t, "path", next(t, there).Headers["x-ferry-path"], "[a b]")
	next(t, there)
	check(t, remote.Close())
	check(t, local.Ack(3, true))
	var rest []string
	for range 2 {
		job := next(t, here)
		rest = append(rest, string(job.Body))
		equal(t, "redelivered", job.Redelivered, true)
	}
	slices.Sort(rest)
	equal(t, "moved back", rest, "[4 5]")

	// With no consumers, the work comes to rest.
	check(t, local.Close())
	n.until("nobody holds a job", func() bool { return a.queue("jobs").Unacked == 0 })
	n.settle()
	equal(t, "jobs, and moves from each site", []any{a.queue("jobs").Ready, a.sent("b").Accepted, b.sent("a").Accepted}, "[2 2 2]")
}

func TestOneConsumerDrainsASharedQueueAcrossRestarts(t *testing.T) {
	t.Parallel()
	_, s := start(t, sites("a", "b")+sharedJobs)
	jobs := numbered(60)
	s[0].connect().publish("", "jobs", jobs[:30]...)
	deliveries := s[1].connect().consume("jobs", 7)
	for i, want := range jobs {
		if i == 30 {
			s[0].restart()
			s[0].connect().publish("", "jobs", jobs[30:]...)
		}
		job := next(t, deliveries)
		equal(t, "job", string(job.Body), want)
		check(t, job.Ack(false))
	}
}

func TestAFederatedExchangeFeedsASharedQueueOnce(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b", "c")+`
		queue = [{ name = "jobs", bind = [{ exchange = "amq.fanout" }] }, { name = "audit", bind = [{ exchange = "amq.fanout" }] }]
		federation = [{ queue = "jobs", across = "*" }, { exchange = "amq.fanout", across = "*" }]`)
	for _, each := range s {
		each.connect().publish("amq.fanout", "", each.name)
	}
	n.settle()
	for _, each := range s {
		each.connect().expect("jobs", each.name)
		each.connect().expectSet("audit", "a", "b", "c")
	}
}

// In fedFromOutside, a takes no part in the queue, and b is the nearer of the sites that do.
func fedFromOutside(bind, demand string) string {
	return sites("a", "b", "c") + `
		link = [{ between = ["b", "*"] }, { between = ["a", "c"], cost = 2 }]
		queue = [{ name = "jobs", at = ["b", "c"]` + bind + ` }]
		federation = [{ queue = "jobs", across = ["b", "c"] }, { exchange = "amq.topic", from = "a", to = ["b", "c"]` + demand + ` }]`
}

func TestClientBindingsFeedASharedQueueOnce(t *testing.T) {
	t.Parallel()
	n, s := start(t, fedFromOutside("", ", demand = true"))
	a, b, c := s[0].connect(), s[1].connect(), s[2].connect()
	for _, each := range []*client{b, c} {
		each.bind("jobs", "amq.topic", "job")
		each.bind("probes", "amq.topic", each.site.name)
		a.probe("amq.topic", each.site.name, each.site.name, nil)
	}
	a.publish("amq.topic", "job", "1")
	n.settle()
	b.expect("jobs", "1")
	c.expect("jobs")

	// The home unbinds before the origin can know, while the other site is still bound.
	n.cut(s[0], s[1])
	n.cut(s[0], s[2])
	a.publish("amq.topic", "job", "2")
	check(t, b.QueueUnbind("jobs", "job", "amq.topic", nil))
	n.heal(s[0], s[1])
	n.heal(s[0], s[2])
	n.settle()
	equal(t, "jobs in the network", s[1].queue("jobs").Ready+s[2].queue("jobs").Ready, 1)
}

func TestWorkForAHomeThatLostItsQueueIsParked(t *testing.T) {
	t.Parallel()
	n, s := start(t, fedFromOutside(`, bind = [{ exchange = "amq.topic" }]`, ""))
	b := s[1].connect()
	b.delete("jobs")
	b.bind("audit", "amq.topic", "#")
	s[0].connect().publish("amq.topic", "job", "1")
	n.settle()
	equal(t, "parked", s[1].Status().Parked, 1)
	b.declare("jobs", nil)
	s[1].replay(1, 0)
	b.expect("jobs", "1")
	b.expect("audit", "1")
	s[2].connect().expect("jobs")
}

func TestWorkEntersOnceEvenIfItsQueueIsNoLongerShared(t *testing.T) {
	t.Parallel()
	shared := fedFromOutside(`, bind = [{ exchange = "amq.topic" }]`, "")
	n, s := start(t, shared)
	s[2].stop()
	s[0].connect().publish("amq.topic", "job", "1")
	s[0].apply(strings.Replace(shared, `{ queue = "jobs", across = ["b", "c"] }, `, "", 1), false)
	s[2].start()
	n.settle()
	equal(t, "jobs in the network", s[1].queue("jobs").Ready+s[2].queue("jobs").Ready, 1)
}
