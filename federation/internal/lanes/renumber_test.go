package lanes

import (
	"slices"
	"testing"
	"time"

	"github.com/ferrymq/ferry/federation/internal/wire"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// snapshot returns what turns a site back to now with its memory, so that it keeps its epoch.
func (w *world) snapshot(name string) (revert func()) {
	w.pass(time.Second) // so that the disk has all that the memory has
	disk, epoch, sequences := w.sites[name].disk.afterPowerCut(""), w.sites[name].engine.Epoch(), map[string]uint64{}
	for _, l := range w.sites[name].engine.own {
		sequences[l.name] = l.sequence
	}
	return func() {
		epochs := w.epochs
		w.epochs = epoch - 1
		w.replaceDisk(name, disk)
		w.epochs = epochs
		w.update(name, func(_ *store.Tx, e *Engine) {
			for lane, sequence := range sequences {
				e.own[lane].sequence = sequence
			}
		})
	}
}

func TestASiteTurnedBackWithItsMemoryLosesNoNewMessage(t *testing.T) {
	for name, c := range map[string]struct {
		path     []string
		restart  bool
		size     int
		messages int
		want     []int
	}{
		"before any":       {path: []string{"a", "b"}},
		"a few":            {path: []string{"a", "b"}, messages: 3, want: span(6, 9)},
		"as many":          {path: []string{"a", "b"}, messages: 5, want: span(6, 11)},
		"more":             {path: []string{"a", "b"}, messages: 7, want: append(span(11, 13), span(6, 11)...)},
		"large ones":       {path: []string{"a", "b"}, messages: 3, size: 100_000, want: span(6, 9)},
		"through a relay":  {path: []string{"a", "r", "b"}, messages: 3, want: span(6, 9)},
		"across a restart": {path: []string{"a", "b"}, restart: true, messages: 3, want: span(6, 9)},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, map[string]bool{"a": false, "r": true, "b": false}, nil, func(w *world) {
				w.path(c.path...)
				w.publishMany(1, "a", "up", "b")
				w.settle()
				revert := w.snapshot("a")
				w.publishMany(4, "a", "up", "b")
				w.settle()
				if c.restart {
					w.powerCut("a")
					w.path(c.path...)
				}
				w.publishMany(1, "a", "up", "b")
				w.settle()
				revert()
				for range c.messages {
					w.publish("a", "up", "key", max(c.size, 100), "b")
				}
				w.sync()
				w.path(c.path...)
				w.settle()
				last := w.publish("a", "up", "key", 100, "b")
				w.settle()
				w.wantDelivered("b", slices.Concat(span(0, 6), c.want, []int{last.id})...)
				held, in := w.holding("a", "a", "up", "b"), w.intake("b", "a", "up")
				if held.ForkedAt == 0 || held.Messages != 0 || held.Dropped != 0 || in.Dropped != 0 || !c.restart && held.Delivered != in.Received {
					t.Errorf("the origin has %+v, and the destination %+v", held, in)
				}
			})
		})
	}
}

func TestRenumberedValuesAreStillReplacedByNewerOnes(t *testing.T) {
	rules := map[string]Rule{"up": {Backlog: topology.Backlog{KeepLatest: true}}}
	inWorld(t, map[string]bool{"a": false, "b": false}, rules, func(w *world) {
		w.path("a", "b")
		revert := w.snapshot("a")
		for _, subject := range []string{"x", "y", "z"} {
			w.publish("a", "up", subject, 100, "b")
		}
		w.settle()
		revert()
		w.publish("a", "up", "x", 100, "b")
		w.publish("a", "up", "y", 100, "b")
		w.sync()
		w.setFull("b", true)
		w.path("a", "b")
		w.settle()
		w.publish("a", "up", "x", 100, "b")
		w.sync()
		w.setFull("b", false)
		w.settle()
		w.wantDelivered("b", 0, 1, 2, 4, 5)
	})
}

// The copy gives its pieces the marks that the original gave to others, and a relay may hold both.
func TestRelayTellsACopysPiecesFromTheOriginals(t *testing.T) {
	inWorld(t, map[string]bool{"a": false, "r": true, "s": true, "b": false, "c": false}, nil, func(w *world) {
		reachRelay := func() {
			w.join("a", "r")
			w.route("a", "b", "r")
			w.route("a", "c", "r")
			w.settle()
		}
		reachRelay()
		revert := w.snapshot("a")
		w.publishMany(2, "a", "up", "b")
		w.settle()
		revert()
		w.publishMany(2, "a", "up", "c")
		reachRelay()
		w.path("r", "s", "b")
		w.path("r", "s", "c")
		w.settle()
		w.wantDelivered("b", 0, 1)
		w.wantDelivered("c", 2, 3)
	})
}

func TestOvertakingShowsPartWayThroughALargeMessage(t *testing.T) {
	for name, c := range map[string]struct {
		batches int // of the original's message that arrive
		want    []int
	}{
		"the original's is whole":   {7, []int{0, 1, 2}},
		"the original's is cut off": {4, []int{0, 2}},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, map[string]bool{"a": false, "b": false}, nil, func(w *world) {
				sendLarge := func(batches int) {
					w.publish("a", "up", "key", 100_000, "b")
					w.sync()
					for range batches {
						w.pull("a", "b")
						w.push("a", "b")
					}
					w.sync()
					w.pull("b", "a")
					w.push("b", "a")
				}
				w.path("a", "b")
				w.publishMany(1, "a", "up", "b")
				w.settle()
				revert := w.snapshot("a")
				sendLarge(c.batches)
				revert()
				w.path("a", "b")
				sendLarge(1)
				w.settle()
				w.wantDelivered("b", c.want...)
			})
		})
	}
}

func TestRenumberingPutsNoReplacedValueBehindItsSuccessor(t *testing.T) {
	rules := map[string]Rule{"up": {Backlog: topology.Backlog{KeepLatest: true}}}
	inWorld(t, map[string]bool{"a": false, "b": false}, rules, func(w *world) {
		w.path("a", "b")
		revert := w.snapshot("a")
		w.publish("a", "up", "y", 100, "b")
		w.settle()
		revert()
		w.publish("a", "up", "x", 100, "b")
		w.sync()
		w.path("a", "b")
		w.pull("a", "b")
		w.push("a", "b")
		w.sync()
		w.pull("b", "a")
		w.publish("a", "up", "x", 100, "b") // not on disk when the answer comes
		w.push("b", "a")
		w.settle()
		w.wantDelivered("b", 0, 2)
	})
}

// overtake has a neighbour of a say, in one frame, that it holds each of these numbers of messages.
func (w *world) overtake(peer, to string, counts ...int) {
	w.update("a", func(tx *store.Tx, e *Engine) {
		var receipts []wire.Receipt
		for _, count := range counts {
			stream := wire.Stream{Origin: "a", Lane: "up", Epoch: e.Epoch()}
			receipts = append(receipts, wire.Receipt{Stream: stream, To: to, Held: uint64(count) * wire.Stride})
		}
		e.Receipts(tx, peer, receipts)
	})
}

func TestReceiptsMoveABacklogOnlyOnceForEachSync(t *testing.T) {
	const held = 10
	inWorld(t, map[string]bool{"a": false, "b": false}, nil, func(w *world) {
		w.publishMany(held, "a", "up", "b")
		w.sync()
		var rising []int
		for i := range wire.MaxReceipts {
			rising = append(rising, 100*(i+1))
		}
		w.overtake("b", "b", rising[:100]...)
		w.overtake("b", "b", rising[100:]...)
		moved := func() (pieces uint64) {
			w.update("a", func(_ *store.Tx, e *Engine) { pieces = e.own["up"].sequence - held })
			return pieces
		}
		equal(t, "pieces moved before a sync", moved(), held)
		w.sync()
		equal(t, "pieces moved in all", moved(), 2*held)
		equal(t, "the last number", w.holding("a", "a", "up", "b").Accepted, int64(slices.Max(rising)+held))
		w.path("a", "b")
		w.settle()
		w.wantDelivered("b", span(0, held)...)
	})
}

func TestEdgeRenumbersNoOtherSitesMessages(t *testing.T) {
	inWorld(t, map[string]bool{"a": false, "b": false, "c": false}, nil, func(w *world) {
		w.publishMany(3, "a", "up", "b", "c")
		w.sync()
		w.overtake("c", "b", 100)
		w.overtake("c", "c", 100)
		w.path("a", "b")
		w.settle()
		w.wantDelivered("b", 0, 1, 2)
		if held := w.holding("a", "a", "up", "b"); held.ForkedAt != 0 || held.Accepted != 3 {
			t.Errorf("the origin has %+v", held)
		}
	})
}

func TestRenumberingTwiceInOneSyncLosesNothing(t *testing.T) {
	inWorld(t, map[string]bool{"a": false, "r": true, "b": false}, nil, func(w *world) {
		w.path("a", "b")
		revert := w.snapshot("a")
		w.publishMany(6, "a", "up", "b")
		w.settle()
		revert()
		w.publishMany(2, "a", "up", "b")
		w.sync()
		w.path("a", "b")
		w.pull("a", "b")
		w.push("a", "b")
		w.sync()
		w.pull("b", "a")
		w.overtake("r", "b", 3) // a relay that knows less answers first
		w.push("b", "a")
		w.settle()
		w.wantDelivered("b", span(0, 8)...)
	})
}

func TestAReplacedValueDoesNotFinishTheOriginalsLargeMessage(t *testing.T) {
	rules := map[string]Rule{"up": {Backlog: topology.Backlog{KeepLatest: true}}}
	inWorld(t, map[string]bool{"a": false, "b": false}, rules, func(w *world) {
		w.path("a", "b")
		revert := w.snapshot("a")
		w.publish("a", "up", "y", 100_000, "b")
		w.sync()
		w.pull("a", "b")
		w.push("a", "b")
		w.sync()
		revert()
		w.publish("a", "up", "x", 100_000, "b")
		w.sync()
		w.path("a", "b")
		w.pull("a", "b")
		w.push("a", "b")
		w.sync()
		w.pull("b", "a")
		w.publish("a", "up", "x", 100, "b") // not on disk when the answer comes
		w.push("b", "a")
		for w.pull("a", "b") || w.push("a", "b") {
		}
		w.settle()
		w.wantDelivered("b", 2)
	})
}
