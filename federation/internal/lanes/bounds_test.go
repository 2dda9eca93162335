package lanes

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/store"
)

// invented is one piece, at a position, of a stream that no topology knows of.
func invented(origin, lane string, epoch uint64, to string, position uint64) *wire.Batch {
	span := wire.Range{To: to, Attempt: 1, PreviousDone: true}
	span.Add(position, 1)
	return &wire.Batch{Stream: wire.Stream{Origin: origin, Lane: lane, Epoch: epoch}, Pieces: []wire.Piece{{Mark: 2, Data: []byte("x")}}, Ranges: []wire.Range{span}}
}

func (w *world) records(at, prefix string) (count int) {
	w.update(at, func(tx *store.Tx, _ *Engine) { count = len(tx.Keys(prefix)) })
	return count
}

func (w *world) force(from, to string, count int, batch func(i uint64) *wire.Batch) {
	w.update(to, func(tx *store.Tx, e *Engine) {
		for i := range uint64(count) {
			arriving := w.decode(w.signed(from, to, batch(i+1)))
			w.notary(to, from).VerifyBatch(arriving)
			if err := e.Receive(tx, from, arriving); err != nil {
				w.t.Error(err)
			}
		}
	})
}

func TestInventedLanesAreBoundedAcrossRestarts(t *testing.T) {
	inWorld(t, fourSites, nil, func(w *world) {
		w.network.Knows = func(_, lane string) bool { return lane == "lane" }
		for round := range 2 {
			w.powerCut("r")
			w.path("a", "r", "d")
			w.force("a", "r", 100, func(i uint64) *wire.Batch {
				return invented("a", fmt.Sprint("invented", round, "-", i), 1, []string{"r", "d"}[i%2], wire.Stride)
			})
			w.settle()
			w.update("r", func(tx *store.Tx, _ *Engine) {
				keys := slices.DeleteFunc(tx.Keys("lanes/"), func(key string) bool { return !strings.Contains(key, "invented0") })
				equal(t, "records of the first round", len(keys), maxStrangeLanesOfOrigin)
			})
			equal(t, "records", w.records("r", "lanes/"), maxStrangeLanesOfOrigin)
		}
	})
}

func TestInventedEpochsAreBounded(t *testing.T) {
	inWorld(t, fourSites, nil, func(w *world) {
		w.path("a", "r", "d")
		for range 2 { // the second time, the session still knows epochs whose tombstones have gone
			w.force("a", "r", keptEpochs+50, func(i uint64) *wire.Batch { return invented("a", "lane", i, "r", wire.Stride-1) })
			equal(t, "tombstones", w.records("r", epochPrefix), keptEpochs)
		}
		w.update("r", func(tx *store.Tx, _ *Engine) {
			pieces := 0
			for _, name := range tx.Lists(partsPrefix) {
				pieces += tx.List(name).Len()
			}
			equal(t, "pieces of unfinished messages", pieces, maxPartialEpochs)
		})
		w.force("a", "r", 2*maxRelayedEpochs, func(i uint64) *wire.Batch { return invented("a", "lane", i, "d", wire.Stride) })
		equal(t, "relayed flows", w.records("r", relayedPrefix), maxRelayedEpochs)
	})
}

func TestEdgeForgesNoOriginPathOrReceipt(t *testing.T) {
	inWorld(t, map[string]bool{"edge": false, "other": false, "hub": true}, nil, func(w *world) {
		w.path("edge", "hub")
		w.force("edge", "hub", 1, func(uint64) *wire.Batch { return invented("other", "lane", 1, "hub", wire.Stride) })
		equal(t, "records of the forged origin", w.records("hub", epochPrefix), 0)
		w.force("edge", "hub", 1, func(uint64) *wire.Batch {
			batch := invented("edge", "lane", 1, "hub", wire.Stride)
			batch.Via = []string{"other"}
			return batch
		})
		w.update("hub", func(tx *store.Tx, _ *Engine) {
			via, _ := tx.Get("via")
			equal(t, "delivered", tx.List("delivered").Len(), 1)
			equal(t, "relays passed", string(via), "")
		})

		w.path("other", "hub")
		w.force("other", "hub", 1, func(uint64) *wire.Batch { return invented("other", "lane", 1, "edge", wire.Stride) })
		w.force("edge", "hub", 1, func(uint64) *wire.Batch { return invented("edge", "lane", 1, "other", wire.Stride) })
		w.update("hub", func(tx *store.Tx, e *Engine) {
			stream := wire.Stream{Origin: "edge", Lane: "lane", Epoch: 1}
			e.Receipts(tx, "edge", []wire.Receipt{{Stream: stream, To: "other", Acked: wire.Progress{Position: wire.Stride}}})
			equal(t, "held after a forged receipt", e.flows[flowKey{stream, "other"}].messages(), 1)
		})
	})
}

// A host does not check what its own site has sent.
func TestRelaySendsNothingInItsListenersOwnName(t *testing.T) {
	inWorld(t, fourSites, nil, func(w *world) {
		w.path("a", "r", "d")
		w.force("r", "d", 1, func(uint64) *wire.Batch {
			batch := invented("d", "lane", 1, "d", wire.Stride)
			w.signAs("d", batch)
			return batch
		})
		equal(t, "epochs in its own name", w.records("d", epochPrefix), 0)
		w.force("r", "d", 1, func(uint64) *wire.Batch {
			batch := invented("a", "lane", 1, "d", wire.Stride-1)
			w.signAs("a", batch)
			return batch
		})
		equal(t, "epochs in another's", w.records("d", epochPrefix), 1)
	})
}

// The flow would share its list with the one that the site itself starts later.
func TestRelayPlantsNothingInItsListenersOwnEpoch(t *testing.T) {
	inWorld(t, map[string]bool{"stolen": true, "r": true, "d": false}, nil, func(w *world) {
		w.path("stolen", "r")
		epoch := w.sites["r"].engine.config.Epoch
		w.sites["stolen"].signer = w.sites["r"].signer // not even with its key
		w.force("stolen", "r", 1, func(uint64) *wire.Batch { return invented("r", "lane", epoch, "d", 5*wire.Stride) })
		w.publishMany(3, "r", "lane", "d")
		w.path("r", "d")
		w.settle()
		w.wantDelivered("d", span(0, 3)...)
	})
}
