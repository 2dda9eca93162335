package main

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

// The backlog is small and the hub is away at first, so the reader is also killed while it waits with records in hand.
func TestKafkaIsReadExactlyOnceThroughSIGKILL(t *testing.T) {
	t.Parallel()
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "t"))
	if err != nil {
		t.Fatal(err)
	}
	defer cluster.Close()
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.DefaultProduceTopic("t"))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	var bodies []string
	write := func(count int) {
		var records []*kgo.Record
		for range count {
			bodies = append(bodies, numberedBody(len(bodies)))
			records = append(records, kgo.KeyStringRecord("k", bodies[len(bodies)-1]))
		}
		if err := client.ProduceSync(t.Context(), records...).FirstErr(); err != nil {
			t.Fatal(err)
		}
	}
	network := newNetwork(t, "two-sites.toml", fmt.Sprintf(`
[[shovel]]
from = { site = "edge", uri = "kafka://%s", topic = "t" }
to = { site = "hub", queue = "inbox" }
backlog = { max_bytes = "256KiB" }`, cluster.ListenAddrs()[0]))
	edge := network.site("edge").start()
	write(3000)
	edge.await("its backlog fills", func(s scriptStatus) bool { return s.backlog("hub") > 500 })
	edge.kill()
	k := &killTest{t: t, hub: network.site("hub").start()}
	for range 4 {
		write(3000)
		edge.start()
		eventually(t, "this round's records arrive", func() bool { return k.queueLength() > len(bodies)-2500 })
		edge.kill()
	}
	edge.start()
	write(1) // a repeat would come before it
	k.hub.receives("inbox", bodies...)
}
