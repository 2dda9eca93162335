package lanes

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// Two sites that cannot relay, and two that can.
var fourSites = map[string]bool{"a": false, "d": false, "r": true, "s": true}

func (w *world) piecesSent(from, to string) int { return w.wires[[2]string{from, to}].pieces }

func (w *world) exchange(a, b string) {
	for _, ends := range [][2]string{{a, b}, {b, a}} {
		w.pull(ends[0], ends[1])
		w.push(ends[0], ends[1])
		w.sync()
	}
}

func TestNothingIsSentOrAcknowledgedBeforeItIsOnDisk(t *testing.T) {
	inWorld(t, fourSites, nil, func(w *world) {
		w.path("a", "d")
		w.publishMany(1, "a", "lane", "d")
		equal(w.t, "sent before the origin's sync", w.pull("a", "d"), false)
		w.sync()
		equal(w.t, "sent after it", w.pull("a", "d") && w.push("a", "d"), true)
		equal(w.t, "acknowledged before the destination's sync", w.pull("d", "a"), false)
		w.powerCut("d")
		w.wantDelivered("d")
		w.join("a", "d")
		w.settle()
		w.wantDelivered("d", 0)
	})
}

func TestEndsNeedNeverBeUpTogether(t *testing.T) {
	inWorld(t, fourSites, nil, func(w *world) {
		w.path("a", "r", "d")
		w.cut("r", "d")
		w.publishMany(50, "a", "lane", "d")
		w.settle()
		w.pass(time.Second)
		w.powerCut("r")
		w.join("r", "d")
		w.settle()
		w.wantDelivered("d", span(0, 50)...)
		equal(w.t, "held at the origin until it hears", w.holding("a", "a", "lane", "d").Messages, 50)

		w.pass(time.Second)
		w.powerCut("r")
		w.join("a", "r")
		w.settle()
		equal(w.t, "held once the relay has passed the acknowledgement back", w.holding("a", "a", "lane", "d").Messages, 0)
		equal(w.t, "sent again", w.piecesSent("a", "r"), 0)
	})
}

func TestAMessageCrossesALinkOnce(t *testing.T) {
	inWorld(t, fourSites, nil, func(w *world) {
		w.path("a", "r")
		w.path("a", "r", "s")
		w.path("a", "r", "s", "d")
		w.cut("a", "r")
		for range 20 {
			w.publishMany(2, "a", "lane", "d", "r", "s")
			w.publishMany(1, "a", "lane", "s")
		}
		w.sync()
		w.join("a", "r")
		w.settle()
		equal(w.t, "pieces on each link", [3]int{w.piecesSent("a", "r"), w.piecesSent("r", "s"), w.piecesSent("s", "d")}, [3]int{60, 60, 40})
		w.wantDelivered("s", span(0, 60)...)
		w.update("d", func(tx *store.Tx, _ *Engine) {
			via, _ := tx.Get("via")
			equal(w.t, "relays passed", string(via), "r s")
		})
	})
}

func TestLostBatchThenLaterOnesThenANewPath(t *testing.T) {
	inWorld(t, fourSites, nil, func(w *world) {
		w.batchBytes = 1
		w.path("a", "r", "d")
		w.publishMany(6, "a", "lane", "d")
		w.sync()
		for range 6 {
			w.pull("a", "r")
		}
		first := w.wires[[2]string{"a", "r"}]
		first.batches = slices.Delete(first.batches, 2, 3)
		for w.push("a", "r") {
		}
		equal(w.t, "held by the relay, which takes nothing past a hole", w.holding("r", "a", "lane", "d").Messages, 2)
		w.path("a", "s", "d")
		w.settle()
		w.wantDelivered("d", span(0, 6)...)
	})
}

func TestLargeMessageResumesAndLetsOthersPass(t *testing.T) {
	inWorld(t, fourSites, nil, func(w *world) {
		w.path("a", "d")
		w.publish("a", "big", "key", 20*wire.PieceBytes-100, "d")
		w.sync()
		for range 8 {
			w.exchange("a", "d")
		}
		w.publish("a", "small", "key", 10, "d")
		w.sync()
		w.exchange("a", "d")
		w.exchange("a", "d")
		w.wantDelivered("d", 1)
		w.powerCut("a")
		w.powerCut("d")
		w.join("a", "d")
		w.settle()
		w.wantDelivered("d", 1, 0)
		equal(w.t, "pieces sent after the restart", w.piecesSent("a", "d"), 20-9)
	})
}

func TestUrgentOvertakesAndBulkStillMoves(t *testing.T) {
	inWorld(t, fourSites, map[string]Rule{"urgent": {Priority: topology.Urgent}, "bulk": {Priority: topology.Bulk}}, func(w *world) {
		w.batchBytes = 1
		w.path("a", "d")
		w.publishMany(5, "a", "bulk", "d")
		w.publishMany(600, "a", "urgent", "d")
		w.settle()
		got := w.received("d", "delivered")
		if first, second, last := slices.Index(got, 0), slices.Index(got, 1), slices.Index(got, 604); first > 1 || second < 200 || second > last {
			w.t.Errorf("bulk messages came at %d and %d, among urgent ones up to %d", first, second, last)
		}
	})
}

func TestFullDestinationHoldsUpNoOther(t *testing.T) {
	inWorld(t, fourSites, nil, func(w *world) {
		w.relayBytes = 4 << 10
		w.wipe("r")
		w.path("a", "r", "d")
		w.path("a", "r", "s")
		w.setFull("d", true)
		w.publishMany(300, "a", "lane", "d", "s")
		w.settle()
		w.wantDelivered("s", span(0, 300)...)
		origin, relay := w.holding("a", "a", "lane", "d"), w.holding("r", "a", "lane", "d")
		if origin.Messages != 300 || !origin.Refused || !relay.Refused || relay.Bytes > 8<<10 {
			w.t.Errorf("the origin holds %+v, and the relay %+v", origin, relay)
		}
		w.setFull("d", false)
		w.settle()
		w.wantDelivered("d", span(0, 300)...)
	})
}

func TestOnlyARelaySpeaksForOthers(t *testing.T) {
	inWorld(t, fourSites, nil, func(w *world) {
		w.update("d", func(tx *store.Tx, e *Engine) {
			e.SetNetwork(tx, Network{Relays: map[string]bool{"a": false, "d": false, "r": false}})
		})
		w.path("a", "r", "d")
		w.publishMany(1, "a", "lane", "d")
		w.settle()
		w.wantDelivered("d")
	})
}

func TestLimitRefusesUntilThereIsRoom(t *testing.T) {
	inWorld(t, fourSites, map[string]Rule{"lane": {Backlog: topology.Backlog{MaxBytes: 350, Overflow: topology.Reject}}}, func(w *world) {
		offer := func(size int) (ok bool) {
			w.update("a", func(_ *store.Tx, e *Engine) { ok, _ = e.Origin.Offer("lane", []string{"d"}, "key", size) })
			return ok
		}
		equal(w.t, "one message above the limit, alone", offer(1000), true)
		w.publishMany(3, "a", "lane", "d")
		equal(w.t, "a fourth", offer(100), false)
		w.path("a", "d")
		w.settle()
		equal(w.t, "a fourth after the drain", offer(100), true)
	})
}

func TestSkipCountsAsADropOnlyIfItWasMissed(t *testing.T) {
	inWorld(t, fourSites, map[string]Rule{"lane": {Backlog: topology.Backlog{MaxAge: time.Hour}}}, func(w *world) {
		w.path("a", "r", "d")
		w.cut("r", "d")
		w.publishMany(2, "a", "lane", "d")
		w.settle()
		w.cut("a", "r")
		w.publishMany(3, "a", "lane", "d")
		w.pass(2 * time.Hour)
		h := w.holding("a", "a", "lane", "d")
		equal(w.t, "held, skipped, dropped", [3]int64{h.Messages, h.Skipped, h.Dropped}, [3]int64{0, 5, 0})
		w.path("a", "r", "d")
		w.settle()
		w.wantDelivered("d", 0, 1)
		h = w.holding("a", "a", "lane", "d")
		equal(w.t, "delivered, skipped, dropped", [3]int64{h.Delivered, h.Skipped, h.Dropped}, [3]int64{2, 0, 3})
		equal(w.t, "at the destination", w.intake("d", "a", "lane").counts(), [3]int64{2, 3, 0})
	})
}

func TestWipedDestinationReportsTheGapAndGoesOn(t *testing.T) {
	inWorld(t, fourSites, nil, func(w *world) {
		w.path("a", "d")
		w.publishMany(4, "a", "lane", "d")
		w.settle()
		w.powerCut("a")
		w.publishMany(3, "a", "lane", "d")
		w.join("a", "d")
		w.settle()
		w.wipe("d")
		w.publishMany(2, "a", "lane", "d")
		w.join("a", "d")
		w.settle()
		w.wantDelivered("d", 7, 8)
		equal(w.t, "received, dropped, lost", w.intake("d", "a", "lane").counts(), [3]int64{2, 0, 7})
	})
}

func TestWipedOrRestoredOriginIsReportedAndNotMistakenForItsPast(t *testing.T) {
	for _, restored := range []bool{false, true} {
		inWorld(t, fourSites, nil, func(w *world) {
			w.publishMany(2, "a", "lane", "d")
			w.sync()
			backup := &memoryDisk{}
			if restored {
				backup = w.sites["a"].disk.afterPowerCut("")
			}
			w.publishMany(2, "a", "lane", "d")
			w.path("a", "d")
			w.settle()
			w.replaceDisk("a", backup)
			w.publishMany(3, "a", "lane", "d")
			w.join("a", "d")
			w.settle()
			w.wantDelivered("d", span(0, 7)...)
			equal(w.t, "reported as a fork", w.intake("d", "a", "lane").ForkedAt != 0, true)
			equal(w.t, "held", w.holding("a", "a", "lane", "d").Messages, 0)
		})
	}
}

func TestWorkGoesToOneChoiceAndComesBackOnlyFromARetiredSite(t *testing.T) {
	inWorld(t, fourSites, map[string]Rule{"work": {Choices: []string{"r", "s"}, RoundRobin: true}}, func(w *world) {
		w.publishMany(4, "a", "work", Anywhere)
		w.settle()
		equal(w.t, "unassigned while no choice is up", w.holding("a", "a", "work", Anywhere).Messages, 4)
		w.route("a", "r", "r")
		w.path("a", "s")
		w.settle()
		w.wantDelivered("s", 1, 3)
		w.route("a", "r", "")
		w.publishMany(2, "a", "work", Anywhere)
		w.settle()
		w.wantDelivered("s", 1, 3, 4, 5)

		network := w.network
		network.Relays = maps.Clone(network.Relays)
		delete(network.Relays, "r")
		w.update("a", func(tx *store.Tx, e *Engine) { e.SetNetwork(tx, network) })
		w.settle()
		equal(w.t, "released", slices.Equal(w.received("a", "released"), []int{0, 2}), true)
		h := w.holding("a", "a", "work", "r")
		equal(w.t, "accepted, released, delivered", [3]int64{h.Accepted, h.Released, h.Delivered}, [3]int64{2, 2, 0})
	})
}

func TestOriginIsNotHeldUpByAStaleCopyOfItsOwnPast(t *testing.T) {
	inWorld(t, map[string]bool{"a": true, "d": false, "r": true}, nil, func(w *world) {
		w.path("a", "r", "d")
		w.cut("r", "d")
		w.publishMany(2, "a", "lane", "d")
		w.settle()
		w.powerCut("a")
		w.path("a", "d")
		w.settle()
		w.cut("a", "d")
		w.join("r", "a")
		w.route("r", "d", "a") // the relay hands back what the origin has finished with
		w.settle()
		w.publishMany(1, "a", "lane", "d")
		w.join("a", "d")
		w.settle()
		w.wantDelivered("d", 0, 1, 2)
		equal(w.t, "held at the relay", w.holding("r", "a", "lane", "d").Messages, 0)
	})
}

func TestABatchIntoAWideFanOutIsTakenInSteps(t *testing.T) {
	inWorld(t, fourSites, nil, func(w *world) {
		const count, fanOut = 8, 9000
		w.path("a", "d")
		most, before := 0, 0
		w.update("d", func(tx *store.Tx, _ *Engine) {
			w.sites["d"].fanOut = fanOut
			tx.OnEnd(func(tx *store.Tx) {
				now := tx.List("delivered").Len()
				most, before = max(most, now-before), now
			})
		})
		w.publishMany(count, "a", "lane", "d")
		w.settle()
		w.wantDelivered("d", span(0, count)...)
		equal(w.t, "most deliveries in one transaction", most, 2)
		equal(w.t, "pieces sent", w.piecesSent("a", "d"), count)
	})
}
