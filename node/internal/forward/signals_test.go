package forward

import (
	"net"
	"testing"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/forward/graph"
	"github.com/ferrymq/ferry/node/internal/forward/signal"
	"github.com/ferrymq/ferry/node/internal/forward/subscription"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

var topicExchange = graph.Resource{Vhost: broker.DefaultVhost, Name: "amq.topic"}

func (h *hub) until(what string, holds func(tx *store.Tx) bool) {
	h.t.Helper()
	for held, deadline := false, time.Now().Add(time.Minute); !held; time.Sleep(time.Millisecond) {
		if h.here.Store.Update(func(tx *store.Tx) { held = holds(tx) }); !held && time.Now().After(deadline) {
			h.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// startPair runs a hub, and an edge that has caught up with it.
func startPair(t *testing.T) (h, edge *hub) {
	h = &hub{t: t, dir: t.TempDir()}
	must(federation.Init(h.parse(`network = "test"
		site = { hub = { address = "127.0.0.1:7400" }, edge = {} }
		federation = [{ exchange = "amq.topic", across = "*", demand = true }]`), h.dir))
	socket := must(net.ListenPacket("udp", "127.0.0.1:0"))
	h.run("hub", socket, nil)
	edge = (&hub{t: t, dir: h.dir}).run("edge", must(net.ListenPacket("udp", "127.0.0.1:0")), socket.LocalAddr())
	for other, each := range map[string]*hub{"edge": h, "hub": edge} {
		each.until("it has caught up", func(tx *store.Tx) bool {
			each.turn(tx) // so that it has seen whether the other is in reach
			live, _ := each.here.Lanes.Reach(tx, other)
			return live && !each.journal.IsOpen()
		})
	}
	return h, edge
}

func TestALateSignalFromAnEarlierStartIsUndone(t *testing.T) {
	t.Parallel()
	h, _ := startPair(t)
	h.here.Store.Update(func(tx *store.Tx) {
		for kind, content := range map[string]props.Table{
			signal.KindBindings: {{Name: "bindings", Value: []any{props.Table{{Name: "key", Value: "stale"}}}}},
			signal.KindTally:    {{Name: "members", Value: int64(1)}},
		} {
			subject := topicExchange
			if kind == signal.KindTally {
				subject.Name = routing.SubscriptionQueue("id")
			}
			h.hear(tx, "edge", &message.Message{Key: signal.Key("", kind, subject), Path: []byte("earlier"), Body: props.AppendTable(nil, content)})
		}
		if h.demand.Signalled(tx, "edge", topicExchange) == nil || subscription.HeldDigest(tx, "edge") == 0 {
			t.Error("the signals were not taken in the first place")
		}
	})
	h.until("the hub holds nothing of the edge's", func(tx *store.Tx) bool { return sharedState{}.HeldDigest(tx, "edge") == 0 })
}

// Dropping a site's bindings from the running edge stands in for turning its memory back.
func TestANewLinkMendsAMemoryThatWasTurnedBack(t *testing.T) {
	t.Parallel()
	h, edge := startPair(t)
	client := must(h.core.Connect(broker.DefaultVhost))
	must(client.DeclareQueue(routing.QueueSpec{Name: "q"}, false))
	must(0, client.Bind(routing.BindingSpec{Source: "amq.topic", Target: "q", Key: "k"}))
	known := func(tx *store.Tx) bool { return edge.demand.Signalled(tx, "hub", topicExchange) != nil }
	edge.until("the edge knows the binding", known)
	edge.here.Store.Update(func(tx *store.Tx) {
		sharedState{edge.Forwarder}.Forget(tx, "hub", nil)
		edge.Linked(tx, "hub")
	})
	edge.until("it knows it again", known)

	must(0, h.member.Close())
	edge.until("the edge keeps a journal while it is cut off", func(*store.Tx) bool { return edge.journal.IsOpen() })
}

func TestTheJournalDoesNotWaitForASiteOfTheFirstRelease(t *testing.T) {
	t.Parallel()
	h := startHub(t, `network = "test"
		site = { hub = { address = "127.0.0.1:7400" }, edge = {} }
		federation = [{ exchange = "amq.topic", across = "*" }]`)
	h.here.Store.Update(func(tx *store.Tx) {
		if !h.journal.IsOpen() {
			t.Error("the journal was closed before the edge was heard from")
		}
		h.hear(tx, "edge", &message.Message{Key: signal.Key("", signal.KindHello, graph.Resource{}), Body: props.AppendTable(nil, nil)})
	})
	h.until("the journal is closed", func(*store.Tx) bool { return !h.journal.IsOpen() })
}
