package node_test

import (
	"fmt"
	"strings"
	"testing"

	rabbit "github.com/rabbitmq/amqp091-go"
)

func (c *client) retain(key, body string) {
	c.t.Helper()
	c.publishWith("amq.topic", key, rabbit.Table{"x-ferry-retain": true}, body)
}

// retained gives what a new subscriber to everything gets.
func (c *client) retained() string {
	c.t.Helper()
	queue, err := c.QueueDeclare("", false, false, true, false, nil)
	check(c.t, err)
	defer c.delete(queue.Name)
	check(c.t, c.QueueBind(queue.Name, "#", "amq.topic", false, rabbit.Table{"x-ferry-retained": true}))
	var words []string
	for {
		delivery, found, err := c.Get(queue.Name, true)
		if check(c.t, err); !found {
			return strings.Join(words, " ")
		}
		if delivery.Headers["x-ferry-retained"] == true {
			words = append(words, delivery.RoutingKey+"="+string(delivery.Body))
		}
	}
}

func (n *network) retains(want string, at ...*site) {
	n.t.Helper()
	for _, s := range at {
		c := s.connect()
		n.until(fmt.Sprintf("%s retains %q", s.name, want), func() bool {
			return s.Status().Retained == int64(len(strings.Fields(want))) && c.retained() == want
		})
	}
}

func TestRetainedValuesConvergeAfterAnOutageAndDoNotEcho(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b")+topicAcross)
	a, b := s[0], s[1]
	check(t, a.connect().trySubscribe("none", true))
	n.lists("none 0/0", b) // so b has had a's hello, which it answers with its values
	for _, key := range []string{"cleared", "fought", "revived"} {
		a.connect().retain(key, "old")
	}
	n.retains("cleared=old fought=old revived=old", s...)
	n.settle()
	equal(t, "sent back", b.sent("a").Accepted, 0)
	apart(a, func() {
		c := a.connect()
		c.retain("cleared", "a")
		c.retain("fought", "a")
		c.retain("revived", "")
		c.retain("new", "a")
	}, s[1:], func() {
		c := b.connect()
		c.retain("cleared", "")
		c.retain("fought", "b")
		c.retain("revived", "b")
	})
	n.retains("fought=b new=a revived=b", s...)
	n.settle()
	equal(t, "sent by b", b.sent("a").Accepted, 3)
}

func TestRetainedValuesFollowKeysIgnoreDemandAndOutlastAWipe(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("edge", "hub")+`federation = [{ exchange = "amq.topic", from = "edge", to = "hub", keys = ["up.#"], demand = true }]`)
	edge, hub := s[0], s[1]
	hub.connect().retain("up.hub", "h")
	edge.connect().retain("local", "e")
	edge.connect().retain("up.edge", "e")
	n.until("the hub has it with no binding", func() bool { return hub.Status().Retained == 2 })
	n.retains("up.edge=e up.hub=h", hub)
	n.retains("local=e up.edge=e", edge)
	hub.wipe()
	n.retains("up.edge=e", hub)
	check(t, edge.connect().trySubscribe("none", true))
	n.lists("none 0/0", hub) // so the hub knows the edge's first store
	edge.wipe()
	n.retains("up.edge=e", edge)
}

func TestARetainedValueOutlastsABacklogThatDropsItsMessage(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b")+`federation = [{ exchange = "amq.topic", across = "*", backlog = { keep = "latest" } }]`)
	s[0].connect().retain("k", "first")
	n.retains("k=first", s...)
	s[1].stop()
	c := s[0].connect()
	c.retain("k", "second")
	c.publish("amq.topic", "k", "displaces it")
	s[1].start()
	n.retains("k=second", s...)
}
