package bridge

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

var topicExchange = resource{broker.DefaultVhost, "amq.topic"}

func (h *hub) update(fn func(tx *store.Tx)) {
	h.store.Update(func(tx *store.Tx) {
		fn(tx)
	})
}

func (h *hub) until(what string, holds func(tx *store.Tx) bool) {
	h.t.Helper()
	for held, deadline := false, time.Now().Add(time.Minute); !held; time.Sleep(time.Millisecond) {
		if h.update(func(tx *store.Tx) { held = holds(tx) }); !held && time.Now().After(deadline) {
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
	for _, each := range []*hub{h, edge} {
		each.until("it has caught up", func(*store.Tx) bool { return !each.journal.open && each.partners.inReach })
	}
	return h, edge
}

func TestALateSignalFromAnEarlierStartIsUndone(t *testing.T) {
	t.Parallel()
	h, _ := startPair(t)
	h.update(func(tx *store.Tx) {
		for kind, content := range map[string]props.Table{
			signalBindings: {{Name: "bindings", Value: []any{props.Table{{Name: "key", Value: "stale"}}}}},
			signalTally:    {{Name: "members", Value: int64(1)}},
		} {
			subject := topicExchange
			if kind == signalTally {
				subject.name = routing.SubscriptionQueue("id")
			}
			h.hear(tx, "edge", &message.Message{Key: storeKey("", kind, subject), Path: []byte("earlier"), Body: props.AppendTable(nil, content)})
		}
		if h.signalled(tx, "edge", topicExchange) == nil || len(siteKeys(tx, tallyPrefix, "edge")) != 1 {
			t.Error("the signals were not taken in the first place")
		}
	})
	h.until("the hub holds nothing of the edge's", func(tx *store.Tx) bool { return heldDigest(tx, "edge") == 0 })
}

// Dropping a site's bindings from the running edge stands in for turning its memory back.
func TestANewLinkMendsAMemoryThatWasTurnedBack(t *testing.T) {
	t.Parallel()
	h, edge := startPair(t)
	client := must(h.broker.Connect(broker.DefaultVhost))
	must(client.DeclareQueue(routing.QueueSpec{Name: "q"}, false))
	must(0, client.Bind(routing.BindingSpec{Source: "amq.topic", Target: "q", Key: "k"}))
	known := func(tx *store.Tx) bool { return edge.signalled(tx, "hub", topicExchange) != nil }
	edge.until("the edge knows the binding", known)
	edge.update(func(tx *store.Tx) {
		edge.forgetSignals(tx, "hub", nil)
		edge.Host().Linked(tx, "hub")
	})
	edge.until("it knows it again", known)

	must(0, h.member.Close())
	edge.until("the edge keeps a journal while it is cut off", func(*store.Tx) bool { return edge.journal.open })
}

func TestANewLinkAsksOnlyAFewOfManyPartnersAtOnce(t *testing.T) {
	t.Parallel()
	var sites strings.Builder
	for i := range 100 {
		fmt.Fprintf(&sites, "site.s%d = {}\n", i)
	}
	h := startHub(t, `network = "test"
		site.hub.address = "127.0.0.1:7400"
		federation = [{ exchange = "amq.topic", across = "*" }]
		`+sites.String())
	h.until("all are asked at the start", func(*store.Tx) bool { return len(h.partners.due) == 0 })
	h.update(func(tx *store.Tx) {
		for _, p := range h.partners.bySite {
			p.question = ""
		}
		h.partners.linked(tx, "s7")
		wait, asked := h.partners.run(tx), 0
		for _, p := range h.partners.bySite {
			if p.question != "" {
				asked++
			}
		}
		if asked != 1+askBurst || h.partners.bySite["s7"].question == "" || wait != askInterval {
			t.Errorf("%d are asked, and the next in %v", asked, wait)
		}
	})
}

func TestRemovalsStaySmallAndCoverNothingElse(t *testing.T) {
	t.Parallel()
	h := startHub(t, guarded)
	h.update(func(tx *store.Tx) {
		var rs removals
		var gone, kept []serial
		for i := range 5 * maxDeadClaims {
			if s := rs.next(topicExchange, 0); i%maxDeadClaims == 7 {
				kept = append(kept, s)
			} else {
				gone = append(gone, s)
			}
		}
		kept = append(kept, rs.next(topicExchange, 0), rs.next(topicExchange, time.Hour))
		for some := range slices.Chunk(gone, deathsPerSweep) {
			rs.add(tx, some)
		}
		has := func(s serial) bool { return rs.has(tx, s) }
		if slices.ContainsFunc(kept, has) || slices.ContainsFunc(gone, func(s serial) bool { return !has(s) }) {
			t.Error("what is remembered is not what was removed")
		}
		if _, ranges := readRanges(tx, removalsPrefix+gone[0].series); len(ranges) != 6 {
			t.Errorf("they take %d ranges", len(ranges))
		}

		var scattered []serial
		for i := range 2 * maxRemovalsBytes / 4096 {
			scattered = append(scattered, serial{series: fmt.Sprintf("%04096d", i)})
		}
		rs.add(tx, scattered)
		if count := len(tx.Keys(removalsPrefix)); count == 0 || count*4096 > maxRemovalsBytes {
			t.Errorf("%d series of 4 KiB are kept", count)
		}
	})
}

func TestTheJournalDoesNotWaitForASiteOfTheFirstRelease(t *testing.T) {
	t.Parallel()
	h := startHub(t, `network = "test"
		site = { hub = { address = "127.0.0.1:7400" }, edge = {} }
		federation = [{ exchange = "amq.topic", across = "*" }]`)
	h.update(func(tx *store.Tx) {
		if !h.journal.open {
			t.Error("the journal was closed before the edge was heard from")
		}
		h.hear(tx, "edge", &message.Message{Key: storeKey("", signalHello, resource{}), Body: props.AppendTable(nil, nil)})
	})
	h.until("the journal is closed", func(*store.Tx) bool { return !h.journal.open })
}
