package lanes

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/store"
)

// Frames that decode but that no honest site sends may ruin their own lane, and nothing else.
func TestOddFramesHarmNoOtherLane(t *testing.T) {
	for seed := range max(*seeds/4, 1) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			inWorld(t, fourSites, nil, func(w *world) {
				random := rand.New(rand.NewPCG(seed, 1))
				for step := range 600 {
					if step%150 == 0 {
						w.powerCut("r")
						w.path("a", "r", "d")
						w.path("s", "r")
						w.publishMany(2, "a", "lane", "d")
					}
					batch, receipt := oddFrames(random, uint64(step))
					if new(wire.Batch).Decode(batch.Append(nil)) == nil {
						w.inject("s", "r", batch)
					}
					receipts := []wire.Receipt{receipt}
					w.notary("d", "r").SignReceipts(receipts)
					w.notary("r", "d").VerifyReceipts(receipts)
					w.update("r", func(tx *store.Tx, e *Engine) { e.Receipts(tx, "d", receipts) })
					w.exchange("r", "d")
				}
				w.cut("r", "d")
				w.path("a", "d")
				w.settle()
				equal(w.t, "received on the honest lane", w.intake("d", "a", "lane").counts(), [3]int64{8, 0, 0})
			})
		})
	}
}

func oddFrames(random *rand.Rand, attempt uint64) (*wire.Batch, wire.Receipt) {
	pick := func(numbers ...uint64) uint64 { return numbers[random.IntN(len(numbers))] }
	progress := func() wire.Progress {
		messages := random.Uint64N(attempt/8 + 1)
		return wire.Progress{Position: messages * wire.Stride, Missed: pick(0, messages)}
	}
	sites := []string{"r", "d", "s", "nowhere", Anywhere}
	batch := &wire.Batch{Stream: wire.Stream{Origin: sites[pick(0, 1, 2, 2, 2)], Lane: "odd", Epoch: pick(1, 2, 3)}, Priority: pick(0, 1, 1<<40)}
	for range 4 {
		batch.Pieces = append(batch.Pieces, wire.Piece{Mark: pick(0, 1, 2, 3, 1<<64-1), Data: make([]byte, pick(0, 1, 100))})
	}
	for range 3 {
		span := wire.Range{
			To: sites[pick(0, 0, 1, 1, 2, 3, 4)], Attempt: attempt, Floor: progress(),
			Previous: wire.Ending{Epoch: pick(0, 1, 2, 3), Position: progress().Position}, PreviousDone: pick(0, 1) == 1,
		}
		span.From = span.Floor.Position + pick(0, 0, 1, wire.Stride-2, wire.Stride)
		span.Through = span.From
		for range random.IntN(5) {
			span.Add(pick(1, 1, wire.Stride-2, wire.Stride, 3*wire.Stride), 1)
		}
		span.Through += pick(0, 0, 1, wire.Stride)
		batch.Ranges = append(batch.Ranges, span)
	}
	return batch, wire.Receipt{
		Stream: batch.Stream, To: "d", Attempt: random.Uint64N(attempt/4 + 1), Verdict: wire.Verdict(pick(0, 1, 2, 9)),
		Held: pick(0, 1, progress().Position, 1<<62), Acked: progress(), CreditBytes: pick(0, 1<<64-1), Trust: wire.Trust{Own: true},
	}
}

// A lost disk may lose or repeat messages, but every backlog drains and what is sent afterwards arrives.
func TestDeliveryGoesOnAfterWipesAndRestores(t *testing.T) {
	for seed := range max(*seeds/4, 1) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			inWorld(t, map[string]bool{"a": true, "b": true, "c": false, "r": true, "s": true}, testRules, func(w *world) {
				random, copies := rand.New(rand.NewPCG(seed, 2)), map[string]*memoryDisk{"a": {}, "b": {}, "c": {}}
				w.repair()
				for step := range 1200 {
					switch name := endpoints[random.IntN(len(endpoints))]; step % 120 {
					case 30:
						copies[name] = w.sites[name].disk.afterPowerCut("")
					case 90:
						w.replaceDisk(name, copies[name])
						w.repair()
					}
					w.stumble(random, false)
				}
				w.repair()
				var last []int
				for _, origin := range endpoints {
					last = append(last, w.publish(origin, "plain", "key", 100, endpoints...).id)
				}
				for range 4 {
					w.settle()
					w.pass(maxTimeout)
				}
				for _, name := range endpoints {
					got := slices.DeleteFunc(w.received(name, "delivered"), func(id int) bool { return id < last[0] })
					equal(w.t, "last messages at "+name, fmt.Sprint(slices.Sorted(slices.Values(got))), fmt.Sprint(last))
					w.update(name, func(tx *store.Tx, e *Engine) {
						for _, h := range e.Holdings(tx) {
							if !h.Relayed && (h.Messages != 0 || h.Skipped != 0 || h.Delivered < 0) {
								w.t.Errorf("%s still holds %+v", name, h)
							}
						}
					})
				}
			})
		})
	}
}
