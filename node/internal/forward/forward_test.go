package forward

import (
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"slices"
	"testing"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/forward/header"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestRoutingAllocatesNothingPerMessage(t *testing.T) {
	if testing.Short() {
		t.Skip("short runs use the race detector, under which sync.Pool drops items at random")
	}
	for name, rule := range map[string]string{
		"plain":  `federation = [{ exchange = "amq.topic", across = "*" }]`,
		"demand": `federation = [{ exchange = "amq.topic", across = "*", demand = true }]`,
		"shared": `federation = [{ exchange = "amq.topic", across = "*" }, { queue = "q", across = "*" }]`,
		"shovel": `shovel = [{ from = { site = "a", exchange = "amq.topic" }, to = { site = "b", queue = "q" } },
			{ name = "back", from = { site = "b", exchange = "amq.direct" }, to = { site = "a", queue = "q" } }]`,
	} {
		t.Run(name, func(t *testing.T) {
			// The one site with an address is the one that runs, so nothing is dialled.
			network, problems := topology.Parse("test", fmt.Appendf(nil, `network = "test"
				site = { a = { address = "127.0.0.1:7400" }, b = {} }
				queue = [{ name = "q", bind = [{ exchange = "amq.topic" }] }]
				%s`, rule))
			if network == nil {
				t.Fatal(problems)
			}
			dir, logger := t.TempDir(), slog.New(slog.DiscardHandler)
			must(federation.Init(network, dir))
			log := must(store.Open(filepath.Join(dir, "data"), store.Options{}))
			defer func() { _ = log.Close() }()
			core := must(broker.New(log, logger))
			defer core.Close()
			b := New(log, core.Vhosts, core.Binders, logger)
			defer b.Close()
			member := must(federation.Join(federation.Config{
				Dir: filepath.Join(dir, "a"), Store: log, Receiver: b, OnTopology: b.Adopt, OnChange: b.LanesChanged,
				Listen: func(topology.Site) (net.PacketConn, error) { return net.ListenPacket("udp", "127.0.0.1:0") },
			}))
			defer func() { _ = member.Close() }()

			const count = 1000
			msg := message.Message{Exchange: "amq.topic", Key: "some.key", Persistent: true, Properties: []byte{0, 0}, Body: []byte("body")}
			batch := make([]broker.Publication, count)
			for i := range batch {
				batch[i].Message = msg
			}
			session := must(core.Connect(broker.DefaultVhost)).NewChannel(1)
			if name == "shovel" {
				msg.RoutingHeader = (&header.Header{Vhost: broker.DefaultVhost}).AsWork("q").Append(nil)
				msg.Path = message.AppendNames(nil, "a", "b")
			}
			delivery := federation.Delivery{Origin: "b", Lane: network.SiteConfig("b").Lanes[0].Name, Payload: append(msg.AppendHeader(nil), msg.Body...)}
			arriving := slices.Repeat([]federation.Delivery{delivery}, count)
			for what, run := range map[string]func(){
				"publishes": func() { must(session.Publish(t.Context(), batch, broker.PublishOptions{})) },
				"prepared arrivals": func() {
					defer prepare(b, arriving)()
					log.Update(func(tx *store.Tx) {
						for _, each := range arriving {
							b.Deliver(tx, each)
						}
					})
				},
				"arrivals": func() {
					log.Update(func(tx *store.Tx) {
						for range count {
							b.Deliver(tx, delivery)
						}
					})
				},
			} {
				// The store allocates for each record and each run of entries.
				if allocations := testing.AllocsPerRun(5, run); allocations > count/2 {
					t.Errorf("%d %s made %v allocations", count, what, allocations)
				}
			}
		})
	}
}
