package node_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	rabbit "github.com/rabbitmq/amqp091-go"
)

const (
	sharedState = `
queue = [{ name = "jobs" }]
federation = [{ exchange = "amq.topic", across = ["edge", "hub"], demand = true }, { queue = "jobs", across = ["edge", "hub"] }]
`
	throughRelay = `site.via = { address = "127.0.0.1:7001", relay = true }
link = [{ between = ["edge", "via"] }, { between = ["hub", "via"] }]`
)

// copyData copies a site's data folder, and returns what puts that copy back and leaves the site stopped.
func (s *site) copyData() (putBack func()) {
	data, kept := filepath.Join(s.dir, "data"), s.t.TempDir()
	s.stop()
	check(s.t, os.CopyFS(kept, os.DirFS(data)))
	s.start()
	return func() {
		s.stop()
		check(s.t, os.RemoveAll(data))
		check(s.t, os.CopyFS(data, os.DirFS(kept)))
	}
}

func (c *client) bindNew(queue, key string) {
	c.t.Helper()
	c.declare(queue, nil)
	check(c.t, c.QueueBind(queue, key, "amq.topic", false, nil))
}

// hears waits until a site has all the signals that another has sent so far, by following them with a subscription's.
func (s *site) hears(from *site) {
	s.t.Helper()
	c, before := from.connect(), len(from.Status().Subscriptions)
	_, err := c.QueueDeclare("$share/marker", true, false, false, false, rabbit.Table{"x-subscription-topic": "marker"})
	check(s.t, err)
	s.network.until("the marker has come", func() bool { return len(s.Status().Subscriptions) == before+1 })
	c.delete("$share/marker")
	s.network.until("the marker has gone", func() bool { return len(s.Status().Subscriptions) == before })
}

func TestARestoredSiteLearnsWhatWasMadeSince(t *testing.T) {
	t.Parallel()
	for name, links := range map[string]string{"directly": "", "through a relay": throughRelay} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n, s := start(t, sites("edge", "hub")+links+sharedState)
			edge, hub := s[0], s[1]
			h := hub.connect()
			h.retain("price", "old")
			h.retain("offer", "old")
			edge.connect().retain("door", "old")
			n.retains("door=old offer=old price=old", edge, hub)
			putBack := edge.copyData()

			h.bindNew("orders", "order.#")
			check(t, h.trySubscribe("bill.#", true))
			jobs := hub.connect().consume("jobs", 10)
			h.retain("price", "new")
			h.retain("offer", "")
			edge.connect().retain("door", "new")
			n.retains("door=new price=new", edge, hub)
			edge.hears(hub)
			n.settle()

			putBack()
			edge.start()
			n.retains("door=new price=new", edge, hub)
			n.lists("bill.# 0/0", edge)
			e := edge.connect()
			e.publish("amq.topic", "order.1", "order")
			e.publish("amq.topic", "bill.1", "bill")
			e.publish("", "jobs", "job")
			h.expect("orders", "order")
			receive(t, jobs, "job")
			_, bills := hub.join("bill.#", true)
			receive(t, bills, "bill")
		})
	}
}

func TestOthersDropWhatARestoredSiteNoLongerHas(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("edge", "hub")+sharedState)
	edge, hub := s[0], s[1]
	putBack := edge.copyData()
	edge.connect().bindNew("orders", "order.#")
	edge.connect().consume("jobs", 10)
	edge.join("bill.#", true)
	n.lists("bill.# 1/0", hub)
	hub.hears(edge)

	putBack()
	edge.start()
	n.lists("bill.# 0/0", s...)
	hub.hears(edge)
	before, h := hub.sent("edge").Accepted, hub.connect()
	h.publish("amq.topic", "order.1", "unwanted")
	h.publish("", "jobs", "stays")
	edge.hears(hub)
	equal(t, "sent to the edge", hub.sent("edge").Accepted-before, 0)
	h.expect("jobs", "stays")
}

func TestAnOrdinaryRestartOrOutageSendsNoRetainedValueAgain(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b")+topicAcross)
	a, b := s[0], s[1]
	a.hears(b)
	b.hears(a)
	for i := range 3 {
		value := fmt.Sprint(i)
		apart(a, func() { a.connect().retain("a", value) }, s[1:], func() { b.connect().retain("b", value); b.restart() })
		n.retains("a="+value+" b="+value, s...)
		a.hears(b)
		b.hears(a)
	}
	equal(t, "sent", []int64{a.sent("b").Accepted, b.sent("a").Accepted}, "[3 3]")
}

// evictTombstones has a site clear more keys than it keeps tombstones for, on an exchange that stays there.
func (s *site) evictTombstones() {
	c := s.connect()
	for i := range 100_010 {
		check(s.t, c.Publish("amq.direct", fmt.Sprintf("%06d", i), false, false, rabbit.Publishing{Headers: rabbit.Table{"x-ferry-retain": true}}))
	}
	c.publishWith("amq.direct", "last", rabbit.Table{"x-ferry-retain": true}, "")
}

func TestAValueClearedLongAgoDoesNotComeBack(t *testing.T) {
	if testing.Short() {
		t.Skip("it clears a hundred thousand values")
	}
	t.Parallel()
	n, s := start(t, sites("away", "hub", "old")+`federation = [{ exchange = "amq.topic", across = "*" }]`)
	away, hub, old := s[0], s[1], s[2]
	h := hub.connect()
	h.retain("hubs", "1")
	h.retain("stays", "1")
	old.connect().retain("olds", "1")
	old.connect().retain("stays.too", "1")
	n.retains("hubs=1 olds=1 stays=1 stays.too=1", s...)
	n.settle()
	putBack := old.copyData()

	// The absent site has news of its own, which nobody hears until it is long out of date.
	apart(away, func() {
		away.connect().retain("late", "1")
		away.connect().retain("unseen", "1")
	}, s[1:], func() {
		h = hub.connect()
		for _, key := range []string{"hubs", "olds", "late"} {
			h.retain(key, "")
		}
		n.retains("stays=1 stays.too=1", hub, old)
		n.until("the hub has its receipts", func() bool { return hub.sent("old").Messages == 0 })
		putBack()
		hub.evictTombstones()
		hub.restart()
		old.start()
	})
	n.retains("stays=1 stays.too=1 unseen=1", s...)
}

func TestASubscriptionRemovedLongAgoDoesNotComeBack(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("edge", "hub")+topicAcross)
	edge, hub := s[0], s[1]
	check(t, hub.connect().trySubscribe("bill.#", true))
	n.lists("bill.# 0/0", s...)
	putBack := edge.copyData()
	hub.connect().delete(audit)
	n.lists("", s...)
	hub.hears(edge)

	putBack()
	hub.stop()
	hub.clock = func() time.Time { return time.Now().AddDate(0, 0, 100) }
	hub.start()
	edge.start()
	n.lists("", edge)
	hub.hears(edge)
	n.lists("", hub)
}

func TestWhatARestoredSiteConfirmsBeforeItCatchesUpIsDeliveredOnceAndInOrder(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"copy", "wipe"} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			n, s := start(t, sites("edge", "hub")+sharedState)
			edge, hub := s[0], s[1]
			hub.connect().bindNew("known", "known")
			edge.hears(hub)
			putBack := edge.copyData()
			hub.connect().bindNew("orders", "order.#")
			check(t, hub.connect().trySubscribe("bill.#", true))
			edge.hears(hub)
			hub.hears(edge)

			hub.stop()
			if putBack(); how == "wipe" {
				edge.wipe()
			} else {
				edge.start()
			}
			e := edge.connect()
			e.publish("amq.topic", "order.1", "1", "2")
			e.publish("amq.topic", "known", "once")
			e.publish("amq.topic", "bill.1", "bill")
			e.publish("amq.topic", "unwanted", "stays")
			edge.restart()
			hub.start()
			n.lists("bill.# 0/1", s...)
			edge.connect().publish("amq.topic", "order.1", "3")
			h := hub.connect()
			h.expect("orders", "1", "2", "3")
			h.expect("known", "once")
			equal(t, "sent", edge.sent("hub").Accepted, 4)
		})
	}
}

func TestABindingMadeDuringAnOrdinaryOutageGetsNothingFromBeforeItWasKnown(t *testing.T) {
	t.Parallel()
	_, s := start(t, sites("edge", "hub")+sharedState)
	edge, hub := s[0], s[1]
	edge.hears(hub)
	apart(hub, func() { hub.connect().bindNew("orders", "order.#") }, s[:1], func() { edge.connect().publish("amq.topic", "order.1", "early") })
	edge.hears(hub)
	edge.connect().publish("amq.topic", "order.1", "late")
	hub.connect().expect("orders", "late")
}
