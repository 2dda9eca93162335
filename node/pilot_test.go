package node_test

import (
	"fmt"
	"testing"
)

// piloted tries a transform at some shops, and leaves the others as they were.
func piloted(pilots string) string {
	return sites("a", "b", "h") + fmt.Sprintf(`queue = [{ name = "out", at = "h" }]
		[[shovel]]
		name = "s"
		from = { site = ["!h", "!%[1]s"], exchange = "amq.topic" }
		to = { site = "h", queue = "out" }
		[[shovel]]
		name = "s"
		from = { site = %[1]q, exchange = "amq.topic" }
		to = { site = "h", queue = "out" }
		jq = '. * 10'`, pilots)
}

func TestASiteThatJoinsAPilotKeepsItsLaneAndItsOrder(t *testing.T) {
	t.Parallel()
	n, s := start(t, piloted("a"))
	a, b, hub := s[0], s[1], s[2]
	a.connect().publish("amq.topic", "k", "1")
	hub.connect().expect("out", "10")

	hub.stop()
	b.connect().publish("amq.topic", "k", "2", "3")
	b.apply(piloted("b"), false)
	b.connect().publish("amq.topic", "k", "4")
	n.until("all three wait on one lane", func() bool { return b.sent("h").Messages == 3 })
	equal(t, "backlogs", len(b.Status().Backlogs), 1)
	hub.start()
	hub.connect().expect("out", "2", "3", "40")
}

func TestAFederationSendsEachSiteOnlyTheKeysThatNameIt(t *testing.T) {
	t.Parallel()
	_, s := start(t, sites("a", "b", "h")+`
		exchange = [{ name = "prices", type = "topic" }]
		queue = [{ name = "prices", at = "!h", bind = [{ exchange = "prices" }] }]
		federation = [{ exchange = "prices", from = "h", to = "!h", keys = ["price.{to}.#", "price.all.#"] }]`)
	hub := s[2].connect()
	for _, key := range []string{"price.a.milk", "price.b.milk", "price.z.milk", "price.all.bread"} {
		hub.publish("prices", key, key)
	}
	s[0].connect().expect("prices", "price.a.milk", "price.all.bread")
	s[1].connect().expect("prices", "price.b.milk", "price.all.bread")
	s[2].awaitParked(1)
}
