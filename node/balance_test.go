package node_test

import (
	"fmt"
	"testing"

	"github.com/ferrymq/ferry/topology"
)

// spreadOver shovels by key to some hubs, from an exchange or from a queue that is bound to it.
func spreadOver(source, hubs string) string {
	return `
		queue = [{ name = "in" }, { name = "out", at = "a", bind = [{ exchange = "amq.fanout" }] }]
		shovel = [{ name = "spread", from = { site = "a", ` + source + ` }, to = { site = ` + hubs + `, queue = "in" }, balance = "key" }]`
}

// keyAt finds a routing key that one of the hubs owns.
func keyAt(hub string, hubs ...string) string {
	for n := 0; ; n++ {
		if key := fmt.Sprint("k.", n); hubs[topology.SiteForKey(hubs, key)] == hub {
			return key
		}
	}
}

func TestAKeyWaitsForItsHub(t *testing.T) {
	t.Parallel()
	for _, source := range []string{`exchange = "amq.fanout"`, `queue = "out"`} {
		n, s := start(t, sites("a", "b", "c")+spreadOver(source, `["b", "c"]`))
		a := s[0].connect()
		s[1].stop()
		s[0].awaitRoute("b", "")
		a.publish("amq.fanout", keyAt("b", "b", "c"), "1", "2")
		a.publish("amq.fanout", keyAt("c", "b", "c"), "3", "4")
		s[2].connect().expect("in", "3", "4")
		equal(t, "waiting for b", s[0].sent("b").Messages, 2)
		s[1].start()
		a.publish("amq.fanout", keyAt("b", "b", "c"), "5")
		s[1].connect().expect("in", "1", "2", "5")
		n.settle()
		equal(t, "balanced", s[0].wholeAudit().Balanced, true)
	}
}

func TestARetiredHubsBacklogGoesBeforeNewerMessages(t *testing.T) {
	t.Parallel()
	const backlog = 5000 // several steps of handing over
	n, s := start(t, sites("a", "b", "c", "d")+spreadOver(`exchange = "amq.fanout"`, `["b", "c", "d"]`))
	a, key, bodies := s[0].connect(), keyAt("b", "b", "c", "d"), numbered(2*backlog)
	s[1].stop()
	a.publish("amq.fanout", key, bodies[:backlog]...)
	retired := s[0].sign(sites("a", "c", "d") + spreadOver(`exchange = "amq.fanout"`, `["c", "d"]`))
	applied := make(chan error, 1)
	go func() {
		_, err := s[0].Apply(t.Context(), retired, true)
		applied <- err
	}()
	a.publish("amq.fanout", key, bodies[backlog:]...)
	check(t, <-applied)
	n.settle()
	s[2+topology.SiteForKey([]string{"c", "d"}, key)].connect().expect("in", bodies...)
}
