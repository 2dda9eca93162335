package node_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	rabbit "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/store"
)

const (
	topicAcross = `federation = [{ exchange = "amq.topic", across = "*" }]` + "\n"
	audit       = "$share/audit"
)

func (c *client) trySubscribe(topic string, durable bool, pairs ...any) error {
	arguments := rabbit.Table{"x-subscription-topic": topic}
	for pair := range slices.Chunk(pairs, 2) {
		arguments[pair[0].(string)] = pair[1]
	}
	_, err := c.QueueDeclare(audit, durable, false, false, false, arguments)
	return err
}

// join makes a member on a connection of its own.
func (s *site) join(topic string, durable bool) (*client, <-chan rabbit.Delivery) {
	s.t.Helper()
	c := s.connect()
	check(s.t, c.trySubscribe(topic, durable))
	return c, c.consume(audit, 4)
}

// lists waits until each site lists just this: "topic members/pending", or nothing.
func (n *network) lists(want string, at ...*site) {
	n.t.Helper()
	for _, s := range at {
		n.until(fmt.Sprintf("%s lists %q", s.name, want), func() bool {
			var got []string
			for _, each := range s.Status().Subscriptions {
				got = append(got, fmt.Sprintf("%s %d/%d", each.Topic, each.Members, each.Pending))
			}
			return strings.Join(got, ", ") == want
		})
	}
}

// receive acknowledges as many deliveries as it wants, in any order.
func receive(t *testing.T, deliveries <-chan rabbit.Delivery, want ...string) {
	t.Helper()
	var got []string
	for range want {
		delivery := next(t, deliveries)
		got = append(got, string(delivery.Body))
		check(t, delivery.Ack(false))
	}
	equal(t, "received", slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want)))
}

func refusedWith(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want an error with %q", err, text)
	}
}

// apart runs a while the other sites are stopped, and then the others while it is. So neither side hears of the other until both return.
func apart(first *site, act func(), others []*site, react func()) {
	for _, s := range others {
		s.stop()
	}
	act()
	first.stop()
	for _, s := range others {
		s.start()
	}
	react()
	first.start()
}

func TestASubscriptionKeepsMessagesForMembersWhoReturnAnywhere(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b", "c")+topicAcross)
	a, b, c := s[0], s[1], s[2]
	member, deliveries := a.join("orders.#", true)
	n.lists("orders.# 1/0", s...)
	for _, each := range s {
		each.connect().publish("amq.topic", "orders.new", each.name)
		each.connect().publish("amq.topic", "stock", "unwanted")
	}
	receive(t, deliveries, "a", "b", "c")
	_, err := b.connect().QueueDelete(audit, false, false, false)
	refusedWith(t, err, "another member is active at a")

	check(t, member.Close())
	n.lists("orders.# 0/0", s...)
	kept := numbered(30)
	a.connect().publish("amq.topic", "orders", kept[:10]...)
	b.connect().publish("amq.topic", "orders.eu.new", kept[10:]...)
	b.restart()
	c.wipe()
	n.lists("orders.# 0/30", s...)
	member, deliveries = c.join("orders.#", true)
	receive(t, deliveries, kept...)
	n.lists("orders.# 1/0", s...)

	check(t, member.Close())
	a.connect().publish("amq.topic", "orders", "goes with it")
	n.lists("orders.# 0/1", s...)
	b.connect().delete(audit)
	check(t, b.connect().trySubscribe("stock", true))
	n.lists("stock 0/0", s...)
	for _, each := range s {
		equal(t, "parked at "+each.name, each.Status().Parked, 0)
	}
}

func TestSubscriptionsFollowTheDirectionAndKeysOfFederation(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("hub", "x", "y")+`federation = [{ exchange = "amq.topic", from = ["x", "y"], to = "hub", keys = ["public.#"], demand = true }]`)
	hub, x, y := s[0], s[1], s[2]
	central, deliveries := hub.join("#", true)
	n.lists("# 1/0", s...)
	x.connect().publish("amq.topic", "secret", "x's secret")
	x.connect().publish("amq.topic", "public", "x's news")
	equal(t, "past a message that may not leave", string(next(t, deliveries).Body), "x's news")
	check(t, central.Close())
	hub.connect().publish("amq.topic", "public", "hub's news")

	y.join("#", true)
	_, deliveries = x.join("#", true)
	receive(t, deliveries, "x's secret", "x's news")
	n.lists("# 2/1", s...)
	equal(t, "left at the hub, and sent to y", []any{hub.queue(audit).Ready, hub.sent("y").Accepted, x.sent("y").Accepted}, "[1 0 0]")
}

func TestSubscriptionsMadeApartAreOneIfTheirTopicsAgree(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b")+topicAcross)
	subscribe := func(at *site) func() {
		return func() {
			c := at.connect()
			check(t, c.trySubscribe("#", true))
			c.publish("amq.topic", "k", at.name)
		}
	}
	apart(s[0], subscribe(s[0]), s[1:], subscribe(s[1]))
	member, deliveries := s[1].join("#", true)
	receive(t, deliveries, "a", "b")
	n.lists("# 1/0", s...)
	member.delete(audit)
	n.lists("", s...)
}

func TestFiltersGivenOneNameApartAreTwoSubscriptions(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b")+topicAcross)
	a, b := s[0], s[1]
	subscribe := func(at *site, topic string) func() {
		return func() {
			check(t, at.connect().trySubscribe(topic, true))
			at.connect().publish("amq.topic", topic, topic+" early")
		}
	}
	apart(a, subscribe(a, "first"), s[1:], subscribe(b, "second"))
	n.lists("first 0/1, second 0/1", s...)
	a.restart()
	_, err := a.connect().QueueDelete(audit, false, false, false)
	refusedWith(t, err, "'$share/audit/first', '$share/audit/second'")

	// Each site stores its own under the short name, and the work must still reach the right one.
	_, seconds := a.join("second", true)
	member, firsts := b.join("first", true)
	a.connect().publish("amq.topic", "first", "first late")
	receive(t, seconds, "second early")
	receive(t, firsts, "first early", "first late")
	n.lists("first 1/0, second 1/0", s...)
	member.delete(audit + "/first")
	n.lists("second 1/0", s...)
	a.connect().publish("", audit, "by its name alone")
	receive(t, seconds, "by its name alone")
	equal(t, "parked", a.Status().Parked+b.Status().Parked, 0)
}

func TestAStoredSubscriptionThatHadLostItsNameStaysGone(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b")+topicAcross)
	check(t, s[0].connect().trySubscribe("kept", true))
	check(t, s[0].connect().trySubscribe("lost", true))
	n.lists("kept 0/0, lost 0/0", s...)
	s[0].stop()
	stored, err := store.Open((&node.Config{Dir: s[0].dir}).DataDir(), store.Options{})
	check(t, err)
	stored.Update(func(tx *store.Tx) {
		for _, key := range tx.Keys("bridge/claim/") {
			value, _ := tx.Get(key)
			record, _, _ := props.ReadTable(value)
			if props.Given[props.Table](record, "spec").Text("topic") == "lost" {
				tx.Put(key, props.AppendTable(nil, record.Set("lost-at", int64(1))))
			}
		}
	})
	check(t, stored.Close())
	s[0].start()
	n.lists("kept 0/0", s...)
}

func (s *site) replayAll(count int) {
	s.t.Helper()
	s.network.until("all are parked", func() bool { _, total := s.Parked(node.ParkedFilter{}, 0); return total == count })
	result, err := s.ReplayParked(s.t.Context(), node.ParkedFilter{})
	check(s.t, err)
	equal(s.t, "replayed", result.Done, count)
}

func TestRemovalBehindAPartitionParksWhatMembersWereOwed(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b")+topicAcross)
	a, b := s[0], s[1]
	check(t, a.connect().trySubscribe("#", true))
	n.lists("# 0/0", s...)
	apart(a, func() {
		a.connect().delete(audit)
		check(t, a.connect().trySubscribe("#", true))
	}, s[1:], func() {
		member, deliveries := b.join("#", true)
		member.publish("amq.topic", "k", "1", "2")
		next(t, deliveries)
		check(t, member.Close())
	})
	b.awaitParked(2)
	n.lists("# 0/0", s...)
	b.replayAll(2)
	_, deliveries := a.join("#", true)
	equal(t, "redelivered", next(t, deliveries).Redelivered, true)
}

func TestAFleetingSubscriptionLastsWhileAnySiteHasAMember(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b")+topicAcross)
	a, b := s[0], s[1]
	first, _ := a.join("#", false)
	n.lists("# 1/0", s...)
	_, deliveries := b.join("#", false)
	n.lists("# 2/0", s...)
	check(t, first.Close())
	a.connect().publish("amq.topic", "k", "1")
	receive(t, deliveries, "1")

	// The last member goes with its site's disk, and the other site cannot know.
	n.settle()
	b.stop()
	a.awaitRoute("b", "") // or the message would leave for b
	a.connect().publish("amq.topic", "k", "2")
	n.lists("# 1/1", a)
	b.wipe()
	n.lists("", s...)
	_, deliveries = a.join("#", false)
	n.lists("# 1/0", s...)
	b.connect().publish("amq.topic", "k", "3")
	receive(t, deliveries, "3")
}

func TestAMemberFromBeforeAWipeDisplacesNobody(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b")+topicAcross)
	a, b := s[0], s[1]
	b.join("old", false)
	n.lists("old 1/0", s...)
	a.stop()
	b.wipe()
	b.join("new", false)
	a.start()
	n.lists("new 1/0", s...)
}

func TestWorkForAWipedSiteWaitsUntilItKnowsTheSubscription(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b")+topicAcross)
	a, b := s[0], s[1]
	b.join("#", true)
	n.lists("# 1/0", s...)
	n.cut(a, b)
	a.connect().publish("amq.topic", "k", "1", "2")
	n.until("the work has left the queue", func() bool { return a.queue(audit).Ready == 0 })
	b.wipe()
	n.heal(a, b)
	n.lists("# 0/2", s...)
	_, deliveries := a.join("#", true)
	receive(t, deliveries, "1", "2")
	equal(t, "parked", b.Status().Parked, 0)
}

func TestASubscriptionsDeadLettersCanBeReplayed(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b")+topicAcross+`queue = [{ name = "dead" }]`)
	a, b := s[0], s[1]
	check(t, a.connect().trySubscribe("k", true, "x-dead-letter-exchange", "", "x-dead-letter-routing-key", "dead"))
	n.lists("k 0/0", s...)
	member, deliveries := b.join("k", true)
	a.connect().publish("amq.topic", "k", "poison")
	check(t, next(t, deliveries).Reject(false))
	dead := member.take("dead")
	equal(t, "died in", dead.Headers["x-first-death-queue"], audit)
	check(t, member.Close())
	b.connect().publish("", audit, string(dead.Body))
	_, deliveries = a.join("k", true)
	receive(t, deliveries, "poison")
}

func TestASubscriptionBehindABindingIsFedOnce(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b")+`
exchange = [{ name = "inner", type = "topic", bind = [{ exchange = "amq.topic", key = "#" }] }]
queue = [{ name = "copy", bind = [{ exchange = "inner", key = "#" }] }]
federation = [{ exchange = "amq.topic", across = "*" }, { exchange = "inner", across = "*" }]`)
	check(t, s[0].connect().trySubscribe("#", true, "x-subscription-exchange", "inner"))
	n.lists("# 0/0", s...)
	s[0].connect().publish("amq.topic", "k", "1")
	s[1].connect().expect("copy", "1")
	equal(t, "held at each site", []int{s[0].queue(audit).Ready, s[1].queue(audit).Ready}, "[1 0]")
}

func TestANewFederationSpreadsSubscriptionsAndRetainedValues(t *testing.T) {
	t.Parallel()
	const other = `{ exchange = "amq.fanout", across = "*" }` // so that the sites have already greeted each other
	n, s := start(t, sites("a", "b")+"federation = ["+other+"]")
	a, b := s[0], s[1]
	c := a.connect()
	check(t, c.trySubscribe("k", true))
	c.retain("k", "1")
	a.apply(sites("a", "b")+"federation = ["+other+`, { exchange = "amq.topic", across = "*" }]`, false)
	n.lists("k 0/1", s...)
	n.retains("k=1", b)
	_, deliveries := b.join("k", true)
	receive(t, deliveries, "1")
}
