package forward

import (
	"testing"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/forward/header"
	"github.com/ferrymq/ferry/node/internal/forward/signal"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/retained"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// FuzzArrival gives a running site whatever another could put on a lane: messages, signals and retained values.
func FuzzArrival(f *testing.F) {
	lanes := []string{"exchange:amq.topic", federation.SignalLane, federation.RetainedLane, header.SubscriptionLane, header.ReplyLane, "queue:q"}
	add := func(lane uint8, m message.Message) {
		m.Properties = []byte{0, 0}
		f.Add(lane, append(m.AppendHeader(nil), m.Body...))
	}
	made := recordOf(routing.SubscriptionSpec{Name: "s", Exchange: "amq.topic", Topic: "#", Durable: true}, "b").Set("presence", props.Table{{Name: "b", Value: int64(1)}})
	longHeader := header.Header{
		Vhost: "/", Entries: []header.Stop{{Site: "hub", Name: "amq.topic"}}, Past: []header.Stop{{Site: "b", Name: "amq.topic"}}, Homes: []header.Stop{{Site: "hub", Name: "q"}}, Unfed: []header.Stop{{Site: "b", Name: "q"}},
		Shovels: []header.Stop{{Site: "b", Name: "s"}}, Record: header.Stop{Site: "b", Name: "id"}, Revision: retained.Revision{Number: 7, Site: "b"},
		ID: 9, Arbiters: []header.Stop{{Site: "hub"}}, Delayed: true,
	}
	for key, content := range map[string]props.Table{
		signal.Key("", signal.KindCompare, graph.Resource{}):                                   {{Name: "id", Value: "1"}},
		signal.Key("", signal.KindReset, graph.Resource{}):                                     {{Name: "bound", Value: message.AppendNames(nil, "/", "amq.topic")}},
		signal.Key("", signal.KindEvicted, graph.Resource{Vhost: "/", Name: "amq.topic"}):      {{Name: "through", Value: int64(9)}},
		signal.Key("", signal.KindRestore, graph.Resource{}):                                   nil,
		signal.Key("", signal.KindGrant, graph.Resource{Vhost: "/", Name: "q"}):                {{Name: "count", Value: int64(5)}},
		signal.Key("", signal.KindBindings, graph.Resource{Vhost: "/", Name: "amq.topic"}):     {{Name: "bindings", Value: []any{props.Table{{Name: "key", Value: "#.#"}, {Name: "queue", Value: "q"}}}}},
		signal.Key("", signal.KindSubscription, graph.Resource{Vhost: "/", Name: "$share/id"}): made,
		signal.Key("", signal.KindTally, graph.Resource{Vhost: "/", Name: "$share/id"}):        {{Name: "members", Value: int64(1)}},
	} {
		add(1, message.Message{Exchange: "life", Key: key, Body: props.AppendTable(nil, content)})
	}
	for lane := range lanes {
		key := string(message.AppendNames(nil, "/", "amq.topic", "k"))
		add(uint8(lane), message.Message{Exchange: "amq.topic", Key: key, RoutingHeader: longHeader.Append(nil), Path: message.AppendNames(nil, "b"), Body: []byte("x")})
		add(uint8(lane), message.Message{RoutingHeader: (&header.Header{Vhost: "/", Queue: "$share/s", Moved: true, Record: longHeader.Record}).Append(nil)})
	}

	h := startHub(f, `network = "test"
		site = { hub = { address = "127.0.0.1:7400" }, b = {} }
		queue = [{ name = "q", max_length = 10, bind = [{ exchange = "amq.topic" }] }]
		federation = [{ exchange = "amq.topic", across = "*", demand = true }, { queue = "q", across = "*" }]`)
	f.Fuzz(func(t *testing.T, lane uint8, payload []byte) {
		h.here.Store.Update(func(tx *store.Tx) {
			h.Deliver(tx, federation.Delivery{Origin: "b", Lane: lanes[int(lane)%len(lanes)], To: "hub", Payload: payload, Born: tx.Now()})
			h.turn(tx)
		})
		if err := h.here.Store.Health().Err; err != nil {
			t.Error(err)
		}
	})
}
