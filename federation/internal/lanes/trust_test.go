package lanes

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/federation/internal/signing"
	"github.com/ferrymq/ferry/federation/internal/signing/signingtest"
	"github.com/ferrymq/ferry/store"
)

// In these tests r is stolen. Its own engine is honest, and the test changes what leaves it.
var withThief = map[string]bool{"a": false, "d": false, "e": false, "r": true, "s": true}

func eachSegment(change func(*wire.Batch, *wire.Range)) func(*wire.Batch) {
	return func(b *wire.Batch) {
		for i := range b.Ranges {
			if b.Ranges[i].Tree != nil {
				change(b, &b.Ranges[i])
			}
		}
	}
}

func alterData(b *wire.Batch, _ *wire.Range) { b.Pieces[0].Data = bytes.ToUpper(b.Pieces[0].Data) }

func (w *world) signAs(site string, b *wire.Batch) {
	for i := range b.Ranges {
		b.Ranges[i].Proof, b.Ranges[i].Own = wire.Proof{}, true
	}
	w.notary(site, "").SignBatch(b)
}

func TestARelayChangesNothingInABatch(t *testing.T) {
	lies := func(w *world) map[string]func(*wire.Batch) {
		floor := func(b *wire.Batch) {
			b.Ranges = []wire.Range{{To: "d", Attempt: b.Ranges[0].Attempt, Floor: wire.Progress{Position: 2 * wire.Stride}, From: 2 * wire.Stride, Through: 2 * wire.Stride}}
		}
		return map[string]func(*wire.Batch){
			"other data":          eachSegment(alterData),
			"as if damaged":       eachSegment(func(b *wire.Batch, _ *wire.Range) { b.Pieces[0].Data = nil }),
			"as if a later part":  eachSegment(func(b *wire.Batch, _ *wire.Range) { b.Pieces[0].Mark |= 1 }),
			"another age":         eachSegment(func(b *wire.Batch, _ *wire.Range) { b.Pieces[0].Age += time.Hour }),
			"another order":       eachSegment(func(b *wire.Batch, _ *wire.Range) { slices.Reverse(b.Pieces) }),
			"all skipped":         eachSegment(func(_ *wire.Batch, c *wire.Range) { c.Runs = nil }),
			"a skip at its end":   eachSegment(func(_ *wire.Batch, c *wire.Range) { c.Through += 9 * wire.Stride }),
			"other positions":     eachSegment(func(_ *wire.Batch, c *wire.Range) { c.Runs[0].PositionStep-- }),
			"another predecessor": eachSegment(func(_ *wire.Batch, c *wire.Range) { c.Previous = wire.Ending{Epoch: 99, Position: wire.Stride} }),
			"an older topology":   eachSegment(func(_ *wire.Batch, c *wire.Range) { c.Tree.Version = 0 }),
			"an earlier time":     eachSegment(func(_ *wire.Batch, c *wire.Range) { c.Tree.SignedAt = 0 }),
			"another epoch":       func(b *wire.Batch) { b.Epoch += 50 },
			"another lane":        func(b *wire.Batch) { b.Lane = "other" },
			"another origin":      func(b *wire.Batch) { b.Origin = "e" },
			"no signature":        eachSegment(func(b *wire.Batch, c *wire.Range) { alterData(b, c); c.Proof = wire.Proof{} }),
			"its own signature":   eachSegment(func(b *wire.Batch, c *wire.Range) { alterData(b, c); w.signAs("r", b) }),
			"the true leaf given": eachSegment(func(b *wire.Batch, c *wire.Range) {
				w.notary("d", "r").VerifyBatch(b) // which fills in every node
				alterData(b, c)
			}),
			"a segment below a true one": eachSegment(func(b *wire.Batch, c *wire.Range) {
				forged := *c
				forged.Leaf, forged.Runs, forged.Through = 2*c.Leaf, nil, c.Through+9*wire.Stride
				b.Ranges = []wire.Range{forged, *c}
			}),
			"a second segment at a true leaf": eachSegment(func(b *wire.Batch, c *wire.Range) {
				forged := *c
				forged.Runs, forged.Through = nil, c.Through+9*wire.Stride
				b.Ranges = []wire.Range{forged, *c}
			}),
			"a floor":                    floor,
			"a floor that it has signed": func(b *wire.Batch) { floor(b); w.signAs("r", b) },
			"a floor beside a true segment": eachSegment(func(_ *wire.Batch, c *wire.Range) {
				if c.From > 0 {
					c.Floor = wire.Progress{Position: c.From, Missed: c.From / wire.Stride}
				} else {
					c.Through, c.Runs, c.Proof = 0, nil, wire.Proof{}
				}
			}),
		}
	}
	for name := range lies(nil) {
		// An honest relay behind the thief must not be spoilt either, since the messages will go that way.
		for _, path := range [][]string{{"a", "r", "d"}, {"a", "r", "s", "d"}} {
			t.Run(fmt.Sprint(name, path), func(t *testing.T) {
				inWorld(t, withThief, nil, func(w *world) {
					w.path(path...)
					w.wires[[2]string{"r", path[2]}].alter = lies(w)[name]
					for range 2 {
						w.publishMany(3, "a", "lane", "d")
						for range 4 {
							for i := range len(path) - 1 {
								w.exchange(path[i], path[i+1])
							}
						}
					}
					w.wantDelivered("d")
					equal(t, "counted meanwhile", w.intake("d", "a", "lane").counts(), [3]int64{})
					equal(t, "records of other streams", w.records("d", epochPrefix) > 1, false)
					w.cut("r", path[2])
					w.path("a", "s", "d")
					w.settle()
					w.wantDelivered("d", span(0, 6)...)
					equal(t, "received, dropped, lost", w.intake("d", "a", "lane").counts(), [3]int64{6, 0, 0})
				})
			})
		}
	}
}

func TestAnUnsignedProbeLeavesNothingBehind(t *testing.T) {
	inWorld(t, withThief, nil, func(w *world) {
		w.join("r", "s")
		w.force("r", "s", 10, func(i uint64) *wire.Batch {
			return &wire.Batch{Stream: wire.Stream{Origin: "a", Lane: "lane", Epoch: i}, Ranges: []wire.Range{{To: "s", Attempt: 1}, {To: "d", Attempt: 1}}}
		})
		equal(t, "flows and inboxes", len(w.sites["s"].engine.flows)+len(w.sites["s"].engine.Inboxes.byLane), 0)
	})
}

func TestARelayGivesNobodyAnothersMessages(t *testing.T) {
	inWorld(t, withThief, nil, func(w *world) {
		w.path("a", "r", "d")
		w.route("a", "e", "r")
		w.route("r", "e", "d")
		w.wires[[2]string{"r", "d"}].alter = func(b *wire.Batch) { b.Ranges[0].To = "d" }
		w.publishMany(3, "a", "lane", "e")
		w.settle()
		w.wantDelivered("d")
		w.update("d", func(_ *store.Tx, e *Engine) { equal(t, "doubts", fmt.Sprint(e.Doubts()), "[{a r}]") })
	})
}

func TestAnOriginLetsGoOnlyOnTheDestinationsReceipt(t *testing.T) {
	signed := func(w *world, site string, r wire.Receipt) wire.Receipt {
		receipts := []wire.Receipt{r}
		receipts[0].Own = true
		w.notary(site, "").SignReceipts(receipts)
		return receipts[0]
	}
	borrowed := func(change func(*wire.Receipt)) func(*world, wire.Receipt) wire.Receipt {
		return func(w *world, r wire.Receipt) wire.Receipt {
			other := r
			change(&other)
			r.Signature = signed(w, "d", other).Signature
			return r
		}
	}
	for name, forge := range map[string]func(*world, wire.Receipt) wire.Receipt{
		"unsigned":               func(_ *world, r wire.Receipt) wire.Receipt { return r },
		"signed by the relay":    func(w *world, r wire.Receipt) wire.Receipt { return signed(w, "r", r) },
		"of an earlier position": borrowed(func(r *wire.Receipt) { r.Acked.Position = wire.Stride }),
		"of another lane":        borrowed(func(r *wire.Receipt) { r.Lane = "other" }),
		"of another epoch":       borrowed(func(r *wire.Receipt) { r.Epoch++ }),
		"of another origin":      borrowed(func(r *wire.Receipt) { r.Origin = "e" }),
		"with other counts":      borrowed(func(r *wire.Receipt) { r.Acked.Missed = 1 }),
		"of another history":     borrowed(func(r *wire.Receipt) { r.Acked.Tag = 7 }),
		"beyond what was sent": func(_ *world, r wire.Receipt) wire.Receipt {
			r.Acked.Position, r.Held = 90*wire.Stride, 90*wire.Stride
			return r
		},
	} {
		for _, path := range [][]string{{"a", "r"}, {"a", "s", "r"}} {
			t.Run(fmt.Sprint(name, path), func(t *testing.T) {
				inWorld(t, withThief, nil, func(w *world) {
					w.path(append(path, "d")...)
					w.cut("r", "d")
					w.publishMany(3, "a", "lane", "d")
					w.settle()
					stream := wire.Stream{Origin: "a", Lane: "lane", Epoch: w.sites["a"].engine.Epoch()}
					back := w.wires[[2]string{"r", path[len(path)-2]}]
					back.receipts = append(back.receipts, wire.AppendReceipts(nil, []wire.Receipt{
						forge(w, wire.Receipt{Stream: stream, To: "d", Held: 3 * wire.Stride, Acked: wire.Progress{Position: 3 * wire.Stride}}),
					}))
					w.settle()
					for _, site := range path[:len(path)-1] {
						held := w.holding(site, "a", "lane", "d")
						equal(t, "held and forked at "+site, [2]int64{held.Messages, int64(held.ForkedAt)}, [2]int64{3, 0})
					}
					w.path("a", "s", "d")
					w.settle()
					w.wantDelivered("d", 0, 1, 2)
					equal(t, "held at last", w.holding("a", "a", "lane", "d").Messages, 0)
				})
			})
		}
	}
}

// carry takes what a relay sends, without its reaching the other end.
func (w *world) carry(from, to string) (frames [][]byte) {
	p := w.wires[[2]string{from, to}]
	p.alter = func(b *wire.Batch) {
		if len(b.Pieces) > 0 {
			frames = append(frames, b.Append(nil))
			b.Ranges = nil
		}
	}
	w.settle()
	p.alter = nil
	return frames
}

// replay sends frames on a fresh link, each as a new attempt.
func (w *world) replay(from, to string, frames ...[]byte) {
	for _, frame := range frames {
		w.cut(from, to)
		w.join(from, to)
		p := w.wires[[2]string{from, to}]
		p.batches = append(p.batches, frame)
		w.push(from, to)
	}
	w.cut(from, to)
}

func TestReplayedBatchesArriveOnceAndInOrder(t *testing.T) {
	inWorld(t, withThief, nil, func(w *world) {
		var frames [][]byte
		for range 2 {
			w.path("a", "r", "d")
			for range 2 {
				w.publishMany(1, "a", "lane", "d")
				frames = append(frames, w.carry("r", "d")...)
			}
			w.restart("a")
		}
		slices.Reverse(frames)
		w.replay("r", "d", slices.Repeat(frames, len(frames)+1)...)
		w.wantDelivered("d", 0, 1, 2, 3)
	})
}

func TestARelayCannotJoinTwoHistoriesOfOneEpoch(t *testing.T) {
	for _, next := range []string{"d", "s"} {
		inWorld(t, withThief, nil, func(w *world) {
			revert := w.snapshot("a")
			w.path("a", "s", "d")
			w.cut("s", "d")
			if next == "d" {
				w.path("a", "d")
			}
			w.publishMany(1, "a", "lane", "d")
			w.settle()
			revert()
			w.path("a", "r", "e")
			w.route("a", "d", "r")
			w.route("r", "d", "e")
			w.update("e", func(tx *store.Tx, e *Engine) {
				e.SetNetwork(tx, Network{Version: 1, Relays: map[string]bool{"r": true, "e": true, "d": false}})
			})
			var frames [][]byte
			for range 2 {
				w.publishMany(1, "a", "lane", "d")
				frames = w.carry("r", "e")
			}
			w.replay("r", next, frames...) // the copy's second message, as if it followed the original's first
			w.path("a", "s", "d")
			w.settle()
			w.wantDelivered("d", 0, 1, 2)
		})
	}
}

func TestARelayCannotHaveMessagesJudgedByAnOlderTopology(t *testing.T) {
	inWorld(t, withThief, nil, func(w *world) {
		w.network.Version++
		w.adopt("a", w.network)
		w.path("a", "r", "d")
		w.publishMany(1, "a", "lane", "d")
		w.settle()
		w.wantDelivered("d")
		equal(t, "taken for a full destination", w.holding("r", "a", "lane", "d").Refused, false)
		w.adopt("d", w.network)
		w.settle()
		w.wantDelivered("d", 0)
	})
}

func TestARelayCannotMakeAMessageOld(t *testing.T) {
	inWorld(t, withThief, nil, func(w *world) {
		w.path("a", "r", "d")
		w.cut("r", "d")
		w.publishMany(1, "a", "lane", "d")
		w.settle()
		w.pass(time.Hour)
		w.join("r", "d")
		w.wires[[2]string{"r", "d"}].alter = eachSegment(func(_ *wire.Batch, c *wire.Range) { c.Waited += 24 * time.Hour })
		w.settle()
		equal(t, "age", w.sites["d"].lastAge.Round(5*time.Minute), time.Hour)
	})
}

func TestARelayCannotLeaveItselfOutOfThePath(t *testing.T) {
	inWorld(t, withThief, nil, func(w *world) {
		w.path("a", "r", "d")
		w.wires[[2]string{"r", "d"}].alter = func(b *wire.Batch) { b.Via = []string{"<any text>"} }
		w.publishMany(1, "a", "lane", "d")
		w.settle()
		w.update("d", func(tx *store.Tx, _ *Engine) {
			via, _ := tx.Get("via")
			equal(t, "relays passed", string(via), "r")
		})
	})
}

func TestADirectLinkCarriesNoSignature(t *testing.T) {
	inWorld(t, withThief, nil, func(w *world) {
		w.sites["a"].signer, w.sites["d"].signer = nil, nil // any use would panic
		w.path("a", "d")
		for range 2 {
			w.publishMany(2, "a", "lane", "d")
			w.settle()
		}
		equal(t, "delivered", w.holding("a", "a", "lane", "d").Delivered, 4)
	})
}

// setKeys gives a site the keys of some names at every site, and has it sign with the first.
func (w *world) setKeys(site string, names ...string) {
	w.keys[site] = nil
	for _, name := range names {
		w.keys[site] = append(w.keys[site], signingtest.Keys(name)[name]...)
	}
	w.sites[site].keyName = names[0]
	w.restart(site)
	for _, name := range w.names() {
		w.tellKeys(name, w.keys)
	}
}

func (w *world) tellKeys(name string, keys signing.Keys) {
	w.update(name, func(tx *store.Tx, e *Engine) {
		w.sites[name].signer.SetKeys(keys)
		e.KeysChanged(tx)
	})
}

// settleUnverified gives a relay the answers that it asks for.
func (w *world) settleUnverified(relay string) {
	for range 3 {
		var questions []Question
		w.update(relay, func(tx *store.Tx, e *Engine) { questions, _ = e.Unverified.Questions(tx) })
		for _, q := range questions {
			var standing Standing
			w.update(q.Site, func(tx *store.Tx, e *Engine) { standing = e.Standing(tx, q.FlowID) })
			for more := true; more; {
				w.update(relay, func(tx *store.Tx, e *Engine) { more = e.Unverified.Answer(tx, q, standing) })
			}
		}
	}
	w.settle()
}

// stranded leaves one message delivered, and three more at a relay that has no link to their destination.
func (w *world) stranded() {
	w.path("a", "r", "d")
	w.route("r", "a", "a")
	w.publishMany(1, "a", "lane", "d")
	w.settle()
	w.cut("r", "d")
	w.publishMany(2, "a", "lane", "d")
	w.publish("a", "lane", "key", 100_000, "d")
	w.settle()
	w.pass(time.Second)
}

func TestKeysChangeWhileBatchesWaitAtARelay(t *testing.T) {
	for name, c := range map[string]struct {
		site   string
		keys   []string
		direct int // how many arrive before the origin returns
	}{
		"the origin has a second key":        {"a", []string{"new", "a"}, 4},
		"the origin's key is revoked":        {"a", []string{"new"}, 1},
		"the destination's key is revoked":   {"d", []string{"new"}, 4},
		"another replica of it takes a turn": {"d", []string{"new", "d"}, 4},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, withThief, nil, func(w *world) {
				w.stranded()
				w.cut("a", "r")
				w.setKeys(c.site, c.keys...)
				w.restart("r")
				w.join("r", "d")
				w.settle()
				w.wantDelivered("d", span(0, c.direct)...)
				w.join("a", "r")
				w.settle()
				w.settleUnverified("r")
				w.wantDelivered("d", 0, 1, 2, 3)
				equal(t, "parked", len(w.received("d", "unverified")), 0)
				equal(t, "held", [2]int64{w.holding("a", "a", "lane", "d").Messages, w.holding("r", "a", "lane", "d").Messages}, [2]int64{})
			})
		})
	}
}

func TestAFloorSignedWithAStolenKeyEndsWithThatKey(t *testing.T) {
	inWorld(t, withThief, nil, func(w *world) {
		w.stranded()
		w.cut("a", "r")
		w.join("r", "d")
		w.settle() // whoever has the destination's folder takes everything
		w.wipe("d")
		w.setKeys("d", "new")
		w.path("a", "r", "d")
		w.settle()
		w.wantDelivered("d", 1, 2, 3)
	})
}

func TestWhatComesBeforeItsKeyIsKnownWaitsForIt(t *testing.T) {
	for _, ends := range [][2]string{{"a", "d"}, {"d", "a"}} {
		inWorld(t, withThief, nil, func(w *world) {
			w.tellKeys(ends[0], signingtest.Keys(ends[0], "r"))
			w.path("a", "r", "d")
			w.publishMany(2, "a", "lane", "d")
			w.settle()
			equal(t, "held meanwhile", w.holding("a", "a", "lane", "d").Messages, 2)
			w.tellKeys(ends[0], w.keys)
			w.settle()
			equal(t, "delivered", w.holding("a", "a", "lane", "d").Delivered, 2)
		})
	}
}

// storeUnsigned rewrites a relay's copies as a release that did not sign stored them.
func (w *world) storeUnsigned(relay string) {
	w.update(relay, func(tx *store.Tx, e *Engine) {
		for _, f := range e.flows {
			old := *f
			old.unsigned, old.storedAs, old.floorSignature = true, f.Epoch, nil
			list := tx.List(old.storeKey())
			for entry, ok := tx.Next(f.list, 0); ok; entry, ok = tx.Next(f.list, entry.Key) {
				tx.Append(list, entry)
			}
			old.save(tx)
			e.removeFlow(tx, f)
		}
	})
	w.restart(relay)
}

func TestUnsignedCopiesAreSentAgainOrParked(t *testing.T) {
	retire := func(w *world) {
		w.network.Relays = map[string]bool{"d": false, "r": true}
		w.adopt("r", w.network)
	}
	for name, c := range map[string]struct {
		meanwhile         func(*world)
		delivered, parked []int
		held              int64
	}{
		"the origin returns":  {meanwhile: func(w *world) { w.join("a", "r") }, delivered: span(0, 4)},
		"the origin is away":  {meanwhile: func(w *world) { w.route("r", "a", "") }, delivered: []int{0}, held: 3},
		"the origin is wiped": {meanwhile: func(w *world) { w.wipe("a") }, delivered: []int{0}, parked: span(1, 4)},
		"the origin is gone":  {meanwhile: retire, delivered: []int{0}, parked: span(1, 4)},
		"they came another way": {meanwhile: func(w *world) {
			w.path("a", "d")
			w.settle()
			retire(w)
		}, delivered: span(0, 4)},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, withThief, nil, func(w *world) {
				w.stranded()
				w.storeUnsigned("r")
				c.meanwhile(w)
				w.join("r", "d")
				w.settle()
				w.settleUnverified("r")
				w.wantDelivered("d", c.delivered...)
				equal(t, "parked", fmt.Sprint(w.received("d", "unverified")), fmt.Sprint(c.parked))
				equal(t, "held at the relay", w.holding("r", "a", "lane", "d").Messages, c.held)
				equal(t, "reported", slices.Contains(w.sites["r"].engine.Doubts(), Doubt{"a", "r"}), c.held > 0)
			})
		})
	}
}

func TestARestoredDestinationCatchesUpFromARelayAlone(t *testing.T) {
	inWorld(t, withThief, nil, func(w *world) {
		w.stranded()
		w.restart("a")
		w.path("a", "r")
		w.publishMany(1, "a", "lane", "d") // signed while its predecessor is unfinished
		w.settle()
		w.cut("a", "r")
		w.join("r", "d")
		w.wires[[2]string{"r", "d"}].alter = func(b *wire.Batch) {
			if b.Epoch == w.sites["a"].engine.Epoch() && len(b.Pieces) > 0 {
				b.Ranges = nil
			}
		}
		w.settle()
		w.wipe("d")
		w.path("r", "s", "d")
		w.settle()
		w.wantDelivered("d", 4)
		equal(t, "received, dropped, lost", w.intake("d", "a", "lane").counts(), [3]int64{1, 0, 4})
	})
}

func TestAStallLeadsToADetourThatEnds(t *testing.T) {
	inWorld(t, withThief, nil, func(w *world) {
		w.path("a", "s", "d")
		w.path("a", "r", "d")
		w.cut("r", "d")
		w.publishMany(2, "a", "lane", "d")
		w.settle()
		w.pass(firstTimeout)
		w.update("a", func(tx *store.Tx, e *Engine) {
			for _, stall := range e.Detours.Stalls() {
				e.Detours.Take(tx, stall, "s", true)
			}
		})
		w.settle()
		w.wantDelivered("d", 0, 1)
		w.pass(detourLife)
		w.update("a", func(_ *store.Tx, e *Engine) {
			equal(t, "next hop and stalls afterwards", fmt.Sprint(e.Route("d").Next, e.Detours.Stalls()), "r[]")
		})
	})
}
