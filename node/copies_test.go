package node_test

import (
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// In diamond, a sends x to b and c, which send y and z to d. Only clients join x to those.
const diamond = `
	link = [{ between = ["a", ["b", "c"]] }, { between = ["d", ["b", "c"]] }]
	exchange = [{ name = "x", type = "fanout" }, { name = "y", type = "fanout" }, { name = "z", type = "fanout" }]
	queue = [
		{ name = "of-y", at = "d", bind = [{ exchange = "y" }] },
		{ name = "of-z", at = "d", bind = [{ exchange = "z" }] },
		{ name = "of-both", at = "d", bind = [{ exchange = "y" }, { exchange = "z" }] },
		{ name = "shovelled", at = "a" },
	]
	shovel = [{ from = { site = "d", exchange = "y" }, to = { site = "a", queue = "shovelled" } }]
	federation = [
		{ exchange = "x", from = "a", to = ["b", "c"] },
		{ exchange = "y", from = ["b", "c"], to = "d" },
		{ exchange = "z", from = ["b", "c"], to = "d" },
	]`

func TestClientBindingsAtTwoSitesGiveAThirdOneCopy(t *testing.T) {
	for _, atC := range []string{"y", "z"} {
		t.Run("y and "+atC, func(t *testing.T) {
			t.Parallel()
			n, s := start(t, sites("a", "b", "c", "d")+diamond)
			check(t, s[1].connect().ExchangeBind("y", "", "x", false, nil))
			check(t, s[2].connect().ExchangeBind(atC, "", "x", false, nil))

			// Equal messages are still two, and the second copies come after a restart.
			s[2].stop()
			s[0].awaitRoute("b", "b")
			s[0].connect().publish("x", "", "1", "1", "2")
			s[3].awaitReady("of-y", 3)
			s[3].restart()
			s[2].start()
			n.settle()

			d := s[3].connect()
			d.expect("of-y", "1", "1", "2")
			d.expect("of-both", "1", "1", "2")
			if atC == "z" {
				d.expect("of-z", "1", "1", "2")
			}
			s[0].connect().expect("shovelled", "1", "1", "2")
			equal(t, "unrouted or parked at d", s[3].Status().Unrouted+s[3].Status().Parked, 0)
		})
	}
}

// The copy that b passes on reaches c after c's own binding has changed.
func TestABindingThatChangesBetweenTwoCopiesCostsNoneAndAddsNone(t *testing.T) {
	for name, boundAtFirst := range map[string]bool{"removed": true, "added": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n, s := start(t, sites("a", "b", "c")+`
				link = [{ between = ["a", ["b", "c"]] }]
				exchange = [{ name = "x", type = "fanout" }, { name = "y", type = "fanout" }]
				queue = [{ name = "of-x", bind = [{ exchange = "x" }] }, { name = "of-y", at = "c", bind = [{ exchange = "y" }] }]
				federation = [{ exchange = "x", from = "a", to = ["b", "c"] }, { exchange = "y", from = "b", to = "c" }]`)
			c := s[2].connect()
			check(t, s[1].connect().ExchangeBind("y", "", "x", false, nil))
			if boundAtFirst {
				check(t, c.ExchangeBind("y", "", "x", false, nil))
			}
			s[1].stop()
			s[0].connect().publish("x", "", "1")
			s[2].awaitReady("of-x", 1)
			if boundAtFirst {
				check(t, c.ExchangeUnbind("y", "", "x", false, nil))
			} else {
				check(t, c.ExchangeBind("y", "", "x", false, nil))
			}
			s[1].start()
			n.settle()
			equal(t, "copies at c", s[2].queue("of-y").Ready, 1)
		})
	}
}

func TestASharedQueueTakesOneCopyBeforeTheOriginHearsOfItsBindings(t *testing.T) {
	for name, bound := range map[string][]string{"both": {"b", "c"}, "the nearer": {"b"}, "the farther": {"c"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n, s := start(t, fedFromOutside("", ""))
			isolateOrigin := func(cut bool) {
				n.setCut(s[0], s[1], cut)
				n.setCut(s[0], s[2], cut)
			}
			isolateOrigin(true)
			for _, name := range bound {
				n.sites[name].connect().bind("jobs", "amq.topic", "job")
			}
			a := s[0].connect()
			a.publish("amq.topic", "job", "1", "1", "2")
			a.publish("amq.topic", "other", "3")
			isolateOrigin(false)
			n.settle()
			equal(t, "jobs in the network", s[1].queue("jobs").Ready+s[2].queue("jobs").Ready, 3)
		})
	}
}

func TestWorkForAnArbiterKeepsToTheRulesDirectionAndItsDelay(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b", "c")+`
		exchange = [{ name = "later", type = "fanout", delayed = true }]
		queue = [{ name = "jobs", at = ["b", "c"] }]
		federation = [{ queue = "jobs", from = "b", to = "c" }, { exchange = "amq.fanout", from = "a", to = ["b", "c"] }]`)
	b := s[1].connect()
	check(t, b.ExchangeBind("later", "", "amq.fanout", false, nil))
	b.bind("jobs", "later", "")
	a := s[0].connect()
	check(t, a.Publish("amq.fanout", "", false, false, amqp.Publishing{Headers: amqp.Table{"x-delay": time.Hour.Milliseconds()}, Body: []byte("late")}))
	a.publish("amq.fanout", "", "now")
	n.settle()
	s[2].connect().expect("jobs", "now")
	equal(t, "delayed at c", s[2].queue("jobs").Delayed, 1)
}

// The origin never hears that x leads to the queue, and b and c each pass the message on to all.
func TestClientBindingsBetweenExchangesFeedWhatIsSharedOnce(t *testing.T) {
	for name, bound := range map[string][]string{"two sites": {"b", "c"}, "one site": {"c"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n, s := start(t, sites("a", "b", "c")+`
				exchange = [{ name = "x", type = "fanout" }, { name = "y", type = "topic" }]
				queue = [{ name = "jobs", bind = [{ exchange = "y", key = "#" }] }]
				federation = [{ queue = "jobs", across = "*" }, { exchange = "x", across = "*" }, { exchange = "y", across = "*" }]`)
			check(t, s[0].connect().trySubscribe("#", true, "x-subscription-exchange", "y"))
			n.lists("# 0/0", s...)
			for _, name := range bound {
				check(t, n.sites[name].connect().ExchangeBind("y", "", "x", false, nil))
			}
			s[0].connect().publish("x", "k", "1", "2")
			n.settle()
			for _, queue := range []string{"jobs", audit} {
				equal(t, queue+" in the network", s[0].queue(queue).Ready+s[1].queue(queue).Ready+s[2].queue(queue).Ready, 2)
			}
		})
	}
}
