package node_test

import "testing"

func TestARevokedUsersBindingIsClosedAtEverySite(t *testing.T) {
	t.Parallel()
	reading := func(pattern string) string {
		return sites("edge", "hub") + sharedState + userEntry("bob", allRights) + userEntry("ann", "configure = '.*'\nwrite = '.*'\nread = '"+pattern+"'")
	}
	n, s := start(t, reading(".*"))
	edge, hub := s[0], s[1]
	ann := edge.logIn("ann")
	check(t, ann.QueueBind("jobs", "#", "amq.topic", false, nil))
	check(t, ann.trySubscribe("bill.#", true))
	n.lists("bill.# 0/0", s...)
	mayRead := func(user, queue string) bool {
		_, _, err := hub.logIn(user).Get(queue, true)
		return err == nil
	}
	worker := hub.logIn("ann")
	cancelled := worker.NotifyCancel(make(chan string, 1))
	worker.consume("jobs", 1)

	hub.apply(reading(`^(?!amq\.topic$).*`), false)
	next(t, cancelled)
	hub.restart()
	for _, queue := range []string{"jobs", audit} {
		equal(t, "ann and bob may read "+queue, []bool{mayRead("ann", queue), mayRead("bob", queue)}, "[false true]")
	}
	check(t, edge.logIn("bob").QueueUnbind("jobs", "#", "amq.topic", nil))
	n.until("the queue is open again", func() bool { return mayRead("ann", "jobs") })
}
