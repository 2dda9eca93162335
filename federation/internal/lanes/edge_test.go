package lanes

import (
	"maps"
	"testing"
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

func backlogRule(backlog topology.Backlog) map[string]Rule {
	return map[string]Rule{"lane": {Backlog: backlog}}
}

func (w *world) adopt(name string, network Network) {
	w.update(name, func(tx *store.Tx, e *Engine) { e.SetNetwork(tx, network) })
}

func TestLatestValueStaysUntilItsSuccessorIsOnDisk(t *testing.T) {
	inWorld(t, fourSites, backlogRule(topology.Backlog{KeepLatest: true}), func(w *world) {
		w.path("a", "d")
		w.publishMany(1, "a", "lane", "d")
		w.sync()
		w.publishMany(1, "a", "lane", "d")
		w.pull("a", "d")
		w.push("a", "d")
		w.powerCut("a")
		w.join("a", "d")
		w.settle()
		w.wantDelivered("d", 0)
	})
}

func TestKeyThatChangesDuringEverySyncStillTravels(t *testing.T) {
	inWorld(t, fourSites, backlogRule(topology.Backlog{KeepLatest: true}), func(w *world) {
		w.path("a", "d")
		for range 5 {
			w.publishMany(2, "a", "lane", "d")
			w.pull("a", "d")
			w.push("a", "d")
			w.sync()
		}
		w.wantDelivered("d", 1, 3, 5, 7)
	})
}

func TestReplacedValuesTakeNoRoomFromOtherKeys(t *testing.T) {
	for _, overflow := range []topology.Overflow{topology.DropOldest, topology.Reject} {
		inWorld(t, fourSites, backlogRule(topology.Backlog{KeepLatest: true, MaxBytes: 350, Overflow: overflow}), func(w *world) {
			w.publish("a", "lane", "quiet", 100, "d")
			w.publishMany(20, "a", "lane", "d")
			w.update("a", func(_ *store.Tx, e *Engine) {
				ok, _ := e.Origin.Offer("lane", []string{"d"}, "third", 100)
				equal(w.t, "room for a third key", ok, true)
			})
			w.path("a", "d")
			w.settle()
			w.wantDelivered("d", 0, 20)
		})
	}
}

func TestNewTopologyDoesNotReadAConflatedBacklogAgain(t *testing.T) {
	inWorld(t, fourSites, backlogRule(topology.Backlog{KeepLatest: true}), func(w *world) {
		w.publishMany(1, "a", "lane", "d")
		w.sync()
		reads := 0
		w.sites["a"].engine.config.Subject = func([]byte) string { reads++; return "key" }
		w.adopt("a", w.network)
		w.sync()
		equal(w.t, "messages read", reads, 0)
	})
}

func TestBacklogIsNotFullOnceItsLimitIsLifted(t *testing.T) {
	inWorld(t, fourSites, backlogRule(topology.Backlog{MaxBytes: 150}), func(w *world) {
		w.publishMany(1, "a", "lane", "d")
		w.update("a", func(_ *store.Tx, e *Engine) { e.Origin.Offer("lane", []string{"d"}, "key", 100) })
		equal(w.t, "full under the limit", w.holding("a", "a", "lane", "d").Full, true)
		w.adopt("a", Network{Relays: fourSites})
		w.sync()
		equal(w.t, "full with no limit", w.holding("a", "a", "lane", "d").Full, false)
	})
}

func TestDropsAreStillCountedAfterASiteIsReadmitted(t *testing.T) {
	inWorld(t, fourSites, backlogRule(topology.Backlog{MaxAge: time.Hour}), func(w *world) {
		w.path("a", "d")
		w.publishMany(5, "a", "lane", "d")
		w.sync()
		w.pull("a", "d")
		w.push("a", "d")
		w.cut("a", "d")
		w.pass(2 * time.Hour)
		without := w.network
		without.Relays = maps.Clone(fourSites)
		delete(without.Relays, "d")
		w.adopt("a", without)
		w.settle()
		w.adopt("a", w.network)
		before := w.holding("a", "a", "lane", "d")

		w.publishMany(2, "a", "lane", "d")
		w.pass(2 * time.Hour)
		w.join("a", "d")
		w.settle()
		after := w.holding("a", "a", "lane", "d")
		equal(w.t, "newly delivered and dropped", [2]int64{after.Delivered - before.Delivered, after.Dropped - before.Dropped}, [2]int64{0, 2})
	})
}

func TestRelayIsNotFilledByMessagesThatNeverEnd(t *testing.T) {
	inWorld(t, fourSites, nil, func(w *world) {
		w.relayBytes = 64 << 10
		w.wipe("r")
		w.join("a", "r")
		var from uint64
		for n := range uint64(100) {
			span := wire.Range{To: "d", Attempt: 1, PreviousDone: true, From: from, Through: from}
			span.Add((n+1)*wire.Stride-1-from, 1)
			from = span.Through
			w.inject("a", "r", &wire.Batch{
				Stream: wire.Stream{Origin: "a", Lane: "lane", Epoch: 1},
				Ranges: []wire.Range{span}, Pieces: []wire.Piece{{Mark: 2 * n, Data: make([]byte, wire.PieceBytes)}},
			})
		}
		if held := w.holding("r", "a", "lane", "d").Bytes; held == 0 || held > w.relayBytes {
			w.t.Errorf("the relay holds %d bytes, with room for %d", held, w.relayBytes)
		}
	})
}

func (w *world) inject(from, to string, batch *wire.Batch) {
	p := w.wires[[2]string{from, to}]
	p.batches = append(p.batches, w.signed(from, to, batch))
	w.push(from, to)
}

func TestSessionEndsBeforeItsFlowsFillMemory(t *testing.T) {
	inWorld(t, fourSites, nil, func(w *world) {
		w.join("a", "d")
		name := string(make([]byte, wire.MaxNameBytes))
		batch := wire.Batch{Stream: wire.Stream{Origin: name, Lane: name}, Ranges: []wire.Range{{To: name, Attempt: 1}}}
		var err error
		w.update("d", func(tx *store.Tx, e *Engine) {
			for batch.Epoch = 1; err == nil && batch.Epoch < maxInboundBytes/wire.MaxNameBytes; batch.Epoch++ {
				err = e.Receive(tx, "a", &batch)
			}
		})
		equal(w.t, "refusal", err, errTooManyFlows)
	})
}

func TestBacklogThatOverflowsDuringEverySyncStillTravels(t *testing.T) {
	inWorld(t, fourSites, backlogRule(topology.Backlog{MaxBytes: 150, Overflow: topology.DropOldest}), func(w *world) {
		w.path("a", "d")
		for range 5 {
			w.publishMany(2, "a", "lane", "d")
			w.pull("a", "d")
			w.push("a", "d")
			w.sync()
			equal(w.t, "held", w.holding("a", "a", "lane", "d").Messages, 1)
		}
		w.wantDelivered("d", 1, 3, 5, 7)
	})
}
