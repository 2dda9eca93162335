package lanes

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

// snapshot returns what turns a site back to now with its memory, so that it keeps its epoch.
func (w *world) snapshot(name string) (revert func()) {
	w.pass(time.Second) // so that the disk has all that the memory has
	disk, epoch, sequences := w.sites[name].disk.afterPowerCut(""), w.sites[name].engine.Epoch(), map[string]uint64{}
	for _, l := range w.sites[name].engine.Origin.lanes {
		sequences[l.name] = l.sequence
	}
	return func() {
		epochs := w.epochs
		w.epochs = epoch - 1
		w.replaceDisk(name, disk)
		w.epochs = epochs
		w.update(name, func(_ *store.Tx, e *Engine) {
			for lane, sequence := range sequences {
				e.Origin.lanes[lane].sequence = sequence
			}
		})
	}
}

func TestASiteTurnedBackWithItsMemoryLosesNoNewMessage(t *testing.T) {
	// What the copy does once it has taken its messages, and before it hears from anybody.
	meanwhile := map[string]func(w *world){
		"nothing":               func(*world) {},
		"sends on a dead link":  func(w *world) { w.sendIntoTheVoid("a", "b") },
		"stops and starts":      func(w *world) { w.restart("a") },
		"restarts and takes on": func(w *world) { w.restart("a"); w.publishMany(2, "a", "up", "b") },
	}
	for _, path := range [][]string{{"a", "b"}, {"a", "r", "b"}} {
		for _, size := range []int{100, 100_000} {
			for _, messages := range []int{0, 3, 4, 7} { // the original sends 4
				for name, act := range meanwhile {
					t.Run(fmt.Sprint(path, messages, "x", size, name), func(t *testing.T) {
						inWorld(t, threeSites, nil, func(w *world) {
							w.path(path...)
							w.publishMany(1, "a", "up", "b")
							w.settle()
							revert := w.snapshot("a")
							w.publishMany(4, "a", "up", "b")
							w.settle()
							revert()
							for range messages {
								w.publish("a", "up", "key", size, "b")
							}
							w.sync()
							act(w)
							w.path(path...)
							w.settle()
							w.publishMany(1, "a", "up", "b")
							w.settle()
							w.wantDelivered("b", span(0, len(w.published))...)
							w.wantForkAccountedFor(4)
						})
					})
				}
			}
		}
	}
}

var threeSites = map[string]bool{"a": false, "r": true, "b": false}

// restart stops a site in good order, and starts it again.
func (w *world) restart(name string) {
	w.update(name, func(tx *store.Tx, e *Engine) { e.Origin.Seal(tx) })
	w.pass(time.Second)
	w.powerCut(name)
}

// sendIntoTheVoid has a site send all that it holds on a link that turns out to be dead.
func (w *world) sendIntoTheVoid(from, to string) {
	w.path(from, to)
	w.update(from, func(_ *store.Tx, e *Engine) {
		for _, f := range e.flows {
			f.state = sending // as it was when the snapshot was taken
			f.schedule()
		}
	})
	for w.pull(from, to) {
	}
	w.cut(from, to)
}

// wantForkAccountedFor checks both ends' counts, which differ by what only the original sent.
func (w *world) wantForkAccountedFor(originals int64) {
	w.t.Helper()
	for range 3 { // later epochs must not hide it
		held, in := w.holding("a", "a", "up", "b"), w.intake("b", "a", "up")
		if in.ForkedAt == 0 || held.Messages != 0 || held.Dropped != 0 || in.Dropped != 0 || in.Lost != 0 || held.Delivered+originals != in.Received {
			w.t.Errorf("the origin has %+v, and the destination %+v", held, in)
		}
		var latest []EpochCount
		w.update("a", func(tx *store.Tx, e *Engine) { latest, _ = e.Origin.History(tx, "up", "b") })
		w.update("b", func(_ *store.Tx, e *Engine) {
			tally := e.Inboxes.Tally("a", "up", w.sites["a"].engine.Epoch(), latest)
			equal(w.t, "messages that the origin has forgotten", tally.Beyond+tally.Other, originals)
		})
		w.restart("a")
		w.path("a", "b")
		w.publishMany(1, "a", "up", "b")
		w.settle()
	}
}

func TestACopyThatCrashesAfterTakingAsManyLosesNone(t *testing.T) {
	inWorld(t, threeSites, nil, func(w *world) {
		w.path("a", "b")
		revert := w.snapshot("a")
		w.publishMany(4, "a", "up", "b")
		w.settle()
		revert()
		w.publishMany(4, "a", "up", "b")
		w.sync()
		w.powerCut("a")
		w.path("a", "r", "b") // the relay knows nothing of the original
		w.settle()
		w.wantDelivered("b", span(0, 8)...)
		if w.holding("a", "a", "up", "b").ForkedAt == 0 {
			t.Error("the origin does not report the fork")
		}
	})
}

func TestAForkSurvivesAPowerCut(t *testing.T) {
	for steps := range 8 {
		inWorld(t, threeSites, nil, func(w *world) {
			w.batchBytes = 1
			w.path("a", "b")
			w.publishMany(1, "a", "up", "b")
			w.settle()
			revert := w.snapshot("a")
			w.publishMany(3, "a", "up", "b")
			w.settle()
			revert()
			w.publishMany(5, "a", "up", "b")
			w.sync()
			w.path("a", "b")
			for range steps {
				w.exchange("a", "b")
			}
			w.powerCut("a")
			w.path("a", "b")
			w.settle()
			w.wantDelivered("b", span(0, 9)...)
		})
	}
}

func TestABacklogInASnapshotIsNotRepeatedIfNothingNewWasSent(t *testing.T) {
	inWorld(t, threeSites, nil, func(w *world) {
		w.publishMany(5, "a", "up", "b")
		revert := w.snapshot("a")
		w.path("a", "b")
		w.settle()
		revert()
		w.publishMany(2, "a", "up", "b")
		w.path("a", "b")
		w.settle()
		w.wantDelivered("b", span(0, 7)...)
	})
}

func TestARelayThatHoldsTheOriginalsMessagesTakesNoneOfTheCopysForThem(t *testing.T) {
	for _, size := range []int{100, 100_000} {
		for _, relays := range [][]string{{"r"}, {"s", "r"}} {
			inWorld(t, map[string]bool{"a": false, "r": true, "s": true, "b": false}, nil, func(w *world) {
				revert := w.snapshot("a")
				w.join("a", "r")
				w.route("a", "b", "r")
				for range 3 {
					w.publish("a", "up", "key", size, "b")
				}
				w.settle()
				revert()
				for range 5 {
					w.publish("a", "up", "key", size, "b")
				}
				w.path(slices.Concat([]string{"a"}, relays, []string{"b"})...)
				w.cut("r", "b")
				w.settle()
				w.join("r", "b")
				w.settle()
				w.wantDelivered("b", span(0, 8)...)
			})
		}
	}
}

func TestACopysLargeMessageNeverFinishesTheOriginals(t *testing.T) {
	for _, path := range [][]string{{"a", "b"}, {"a", "r", "b"}} {
		inWorld(t, threeSites, nil, func(w *world) {
			revert := w.snapshot("a")
			w.path(path...)
			w.publish("a", "up", "key", 100_000, "b")
			w.sync()
			for range 3 {
				for i := range len(path) - 1 {
					w.exchange(path[i], path[i+1])
				}
			}
			revert()
			w.publish("a", "up", "key", 100_000, "b")
			w.sync()
			w.sendIntoTheVoid("a", "b")
			w.path(path...)
			w.settle()
			w.wantDelivered("b", 1)
		})
	}
}

func TestAForkShowsWhenTheAcknowledgedPositionWasSkipped(t *testing.T) {
	rules := map[string]Rule{"up": {Backlog: topology.Backlog{KeepLatest: true}}}
	inWorld(t, threeSites, rules, func(w *world) {
		w.path("a", "b")
		revert := w.snapshot("a")
		w.publish("a", "up", "x", 100, "b")
		w.publish("a", "up", "y", 100, "b")
		w.settle()
		revert()
		w.publish("a", "up", "x", 100, "b")
		w.publish("a", "up", "y", 100, "b")
		w.sync()
		w.sendIntoTheVoid("a", "b")
		w.publish("a", "up", "y", 100, "b")
		w.sync()
		w.path("a", "b")
		w.settle()
		w.wantDelivered("b", 0, 1, 2, 4)
	})
}

func TestAnEdgeForksNoOtherSitesFlow(t *testing.T) {
	inWorld(t, map[string]bool{"a": false, "b": false, "c": false}, nil, func(w *world) {
		w.publishMany(3, "a", "up", "b", "c")
		w.sync()
		w.update("a", func(tx *store.Tx, e *Engine) {
			stream, acked := wire.Stream{Origin: "a", Lane: "up", Epoch: e.Epoch()}, wire.Progress{Position: 100 * wire.Stride}
			e.Receipts(tx, "c", []wire.Receipt{{Stream: stream, To: "b", Acked: acked}, {Stream: stream, To: "c", Acked: acked}})
		})
		w.path("a", "b")
		w.settle()
		w.wantDelivered("b", 0, 1, 2)
		if held := w.holding("a", "a", "up", "b"); held.ForkedAt != 0 || held.Accepted != 3 {
			t.Errorf("the origin has %+v", held)
		}
	})
}

func TestValuesSentAgainAreStillReplacedByNewerOnes(t *testing.T) {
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

func TestAForkPutsNoReplacedValueBehindItsSuccessor(t *testing.T) {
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
