package bridge

import (
	"reflect"
	"testing"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/retained"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

var longJourney = journey{
	vhost: "/", entries: []stop{{"hub", "amq.topic"}}, past: []stop{{"b", "amq.topic"}}, homes: []stop{{"hub", "q"}}, unfed: []stop{{"b", "q"}},
	shovels: []stop{{"b", "s"}}, claim: stop{"b", "id"}, revision: retained.Revision{Number: 7, Site: "b"},
	id: 9, arbiters: []stop{{site: "hub"}}, delayed: true,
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
	add := func(lane uint8, m message.Message) {
		m.Properties = []byte{0, 0}
		f.Add(lane, append(m.AppendHeader(nil), m.Body...))
	}
	made := claim{id: "id", spec: routing.SubscriptionSpec{Name: "s", Exchange: "amq.topic", Topic: "#", Durable: true}, presence: presence{"b": 1}}
	for key, content := range map[string]props.Table{
		storeKey("", signalCompare, resource{}):                              {{Name: "id", Value: "1"}},
		storeKey("", signalReset, resource{}):                                {{Name: "bound", Value: message.AppendNames(nil, "/", "amq.topic")}},
		storeKey("", signalEvicted, resource{"/", "amq.topic"}):              {{Name: "through", Value: int64(9)}},
		storeKey("", signalRestore, resource{}):                              nil,
		storeKey("", signalGrant, resource{"/", "q"}):                        {{Name: "count", Value: int64(5)}},
		storeKey("", signalBindings, resource{"/", "amq.topic"}):             {{Name: "bindings", Value: []any{props.Table{{Name: "key", Value: "#.#"}, {Name: "queue", Value: "q"}}}}},
		storeKey("", signalSubscription, resource{"/", made.subject().name}): made.table(),
		storeKey("", signalTally, resource{"/", made.subject().name}):        {{Name: "members", Value: int64(1)}},
	} {
		add(1, message.Message{Exchange: "life", Key: key, Body: props.AppendTable(nil, content)})
	}
	for lane := range lanes {
		key := string(message.AppendNames(nil, "/", "amq.topic", "k"))
		add(uint8(lane), message.Message{Exchange: "amq.topic", Key: key, Journey: longJourney.append(nil), Path: message.AppendNames(nil, "b"), Body: []byte("x")})
		add(uint8(lane), message.Message{Journey: (&journey{vhost: "/", queue: "$share/s", moved: true, claim: longJourney.claim}).append(nil)})
	}

	h := startHub(f, `network = "test"
		site = { hub = { address = "127.0.0.1:7400" }, b = {} }
		queue = [{ name = "q", max_length = 10, bind = [{ exchange = "amq.topic" }] }]
		federation = [{ exchange = "amq.topic", across = "*", demand = true }, { queue = "q", across = "*" }]`)
	f.Fuzz(func(t *testing.T, lane uint8, payload []byte) {
		h.store.Update(func(tx *store.Tx) {
			h.deliver(tx, federation.Parcel{Origin: "b", Lane: lanes[int(lane)%len(lanes)], To: "hub", Payload: payload, Born: tx.Now()})
			h.runShares(tx)
			h.rechecks.run(tx)
		})
		if err := h.store.Health().Err; err != nil {
			t.Error(err)
		}
	})
}
