package bridge

import (
	"log/slog"
	"net"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

var longJourney = journey{
	vhost: "/", entries: []stop{{"a", "amq.topic"}}, past: []stop{{"b", "amq.topic"}}, homes: []stop{{"a", "q"}}, unfed: []stop{{"b", "q"}},
	shovels: []stop{{"b", "s"}}, claim: stop{"b", "id"}, revision: broker.Revision{Number: 7, Site: "b"},
}

func FuzzJourney(f *testing.F) {
	f.Add(longJourney.append(nil))
	f.Add(longJourney.asWork("q").append(nil))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		read, err := decodeJourney(encoded)
		if err != nil {
			return
		}
		if read.revision.Number == 0 {
			read.revision.Site = ""
		}
		if again, err := decodeJourney(read.append(nil)); err != nil || !reflect.DeepEqual(again, read) {
			t.Errorf("%+v came back as %+v, %v", read, again, err)
		}
	})
}

// FuzzArrival gives a running site whatever another could put on a lane: messages, signals and retained values.
func FuzzArrival(f *testing.F) {
	lanes := []string{"exchange:amq.topic", federation.SignalLane, federation.RetainedLane, subscriptionLane, replyLane, "queue:q"}
	add := func(lane uint8, m broker.Message) {
		m.Properties = []byte{0, 0}
		f.Add(lane, append(m.AppendHeader(nil), m.Body...))
	}
	made := claim{id: "id", spec: broker.SubscriptionSpec{Name: "s", Exchange: "amq.topic", Topic: "#", Durable: true}, presence: presence{"b": 1}}
	for key, content := range map[string]props.Table{
		storeKey("", signalHello, resource{}):                                nil,
		storeKey("", signalGrant, resource{"/", "q"}):                        {{Name: "count", Value: int64(5)}},
		storeKey("", signalBindings, resource{"/", "amq.topic"}):             {{Name: "bindings", Value: []any{props.Table{{Name: "key", Value: "#.#"}, {Name: "queue", Value: "q"}}}}},
		storeKey("", signalSubscription, resource{"/", made.subject().name}): made.table(),
		storeKey("", signalTally, resource{"/", made.subject().name}):        {{Name: "members", Value: int64(1)}},
	} {
		add(1, broker.Message{Exchange: "life", Key: key, Body: props.AppendTable(nil, content)})
	}
	for lane := range lanes {
		key := string(broker.AppendNames(nil, "/", "amq.topic", "k"))
		add(uint8(lane), broker.Message{Exchange: "amq.topic", Key: key, Journey: longJourney.append(nil), Path: broker.AppendNames(nil, "b"), Body: []byte("x")})
		add(uint8(lane), broker.Message{Journey: (&journey{vhost: "/", queue: "$share/s", moved: true, claim: longJourney.claim}).append(nil)})
	}

	// The one site with an address is the one that runs, so nothing is dialled.
	network, problems := topology.Parse("test", []byte(`network = "test"
		site = { a = { address = "127.0.0.1:7400" }, b = {} }
		queue = [{ name = "q", max_length = 10, bind = [{ exchange = "amq.topic" }] }]
		federation = [{ exchange = "amq.topic", across = "*", demand = true }, { queue = "q", across = "*" }]`))
	if network == nil {
		f.Fatal(problems)
	}
	dir, logger := f.TempDir(), slog.New(slog.DiscardHandler)
	must(federation.Init(network, dir))
	log := must(store.Open(filepath.Join(dir, "data"), store.Options{}))
	defer func() { _ = log.Close() }()
	core := must(broker.New(log, logger))
	defer core.Close()
	b := New(log, core, logger)
	defer b.Close()
	member := must(federation.Join(federation.Config{
		Dir: filepath.Join(dir, "a"), Store: log, Host: b.Host(),
		Listen: func(topology.Site) (net.PacketConn, error) { return net.ListenPacket("udp", "127.0.0.1:0") },
	}))
	defer func() { _ = member.Close() }()

	f.Fuzz(func(t *testing.T, lane uint8, payload []byte) {
		log.Update(func(tx *store.Tx) {
			b.deliver(tx, federation.Parcel{Origin: "b", Lane: lanes[int(lane)%len(lanes)], To: "a", Payload: payload, Born: tx.Now()})
			b.runShares(tx)
			core.Finish(tx)
		})
		if err := log.Health().Err; err != nil {
			t.Error(err)
		}
	})
}
