package lanes

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology"
)

var seeds = flag.Uint64("seeds", 16, "how many seeds the property test runs")

var testRules = map[string]Rule{
	"plain":  {},
	"urgent": {Priority: topology.Urgent},
	"capped": {Backlog: topology.Backlog{MaxBytes: 2000, Overflow: topology.DropOldest}},
	"latest": {Priority: topology.Bulk, Backlog: topology.Backlog{KeepLatest: true}},
}

// Odd seeds also lose and replay frames, which a real link never does; only they may need a timer to finish.
func TestOnceAndInOrderUnderLossReplayAndRestart(t *testing.T) {
	for seed := range *seeds {
		if testing.Short() && seed == 2 {
			break
		}
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			relays := map[string]bool{"a": true, "b": true, "c": false, "r": true, "s": true}
			inWorld(t, relays, testRules, func(w *world) {
				random, lossy := rand.New(rand.NewPCG(seed, 0)), seed%2 == 1
				if seed%3 == 0 {
					w.relayBytes = 8 << 10
					w.wipe("r")
				}
				w.batchBytes = 1 + random.IntN(600)
				if seed%4 >= 2 {
					w.batchBytes *= 200 // so that batches have several segments
				}
				w.repair()
				for range 1500 {
					w.stumble(random, lossy)
				}
				w.repair()
				w.settle()
				for tries := 0; lossy && tries < 8; tries++ {
					w.pass(maxTimeout)
					w.settle()
				}
				w.checkPromises()
			})
		})
	}
}

var endpoints = []string{"a", "b", "c"}

func (w *world) stumble(random *rand.Rand, lossy bool) {
	pick := func(names ...string) string { return names[random.IntN(len(names))] }
	from, to := pick(w.names()...), pick(w.names()...)
	p := w.wires[[2]string{from, to}]
	switch dice := random.IntN(1000); {
	case dice < 120:
		sites := slices.DeleteFunc(slices.Clone(endpoints), func(string) bool { return random.IntN(3) == 0 })
		size := 20 + random.IntN(300)
		if random.IntN(25) == 0 {
			size = wire.WholeBytes - 10 + random.IntN(2*wire.PieceBytes)
		}
		w.publish(pick(endpoints...), pick("plain", "plain", "urgent", "capped", "latest"), pick("x", "y", "z"), size, sites...)
	case dice < 200:
		w.sync()
	case dice < 203:
		w.pass(time.Duration(random.IntN(200)) * time.Second)
	case dice < 209:
		w.powerCut(from)
	case dice < 212:
		w.wipe(pick("r", "s"))
	case dice < 222:
		w.cut(from, to)
	case dice < 330:
		w.join(from, to)
	case dice < 380:
		if site := pick(endpoints...); from != site {
			w.route(from, site, pick("r", "s", "a", "b", site, ""))
		}
	case dice < 390:
		w.setFull(pick(endpoints...), random.IntN(3) == 0)
	case dice < 420 && lossy && p != nil:
		shift(&p.batches)
	case dice < 450 && lossy && p != nil:
		shift(&p.receipts)
	case dice < 500 && lossy && p != nil:
		p.batches, p.receipts = append(p.batches, p.batches...), append(p.receipts, p.receipts...)
	default:
		for range 6 {
			w.pull(pick(w.names()...), to)
			w.push(pick(w.names()...), to)
		}
	}
}

// repair sends everything over two relays, without resetting the links that are up.
func (w *world) repair() {
	for _, to := range endpoints {
		w.setFull(to, false)
		for _, from := range endpoints {
			if from != to {
				w.path(from, "r", "s", to)
			}
		}
	}
}

func (w *world) checkPromises() {
	for _, to := range endpoints {
		delivered := w.received(to, "delivered")
		for _, origin := range endpoints {
			for lane := range testRules {
				w.checkRoute(origin, lane, to, delivered)
			}
		}
	}
	for _, name := range w.names() {
		w.update(name, func(tx *store.Tx, e *Engine) {
			for _, h := range e.Holdings(tx) {
				if h.Messages != 0 || h.Bytes != 0 || h.Skipped != 0 {
					w.t.Errorf("%s still holds %+v", name, h)
				}
			}
			equal(w.t, "bytes relayed at "+name, e.relay.heldBytes, 0)
			for _, list := range tx.Lists(partsPrefix) {
				equal(w.t, "pieces left at "+name, tx.List(list).Len(), 0)
			}
		})
	}
}

func (w *world) checkRoute(origin, lane, to string, delivered []int) {
	name := fmt.Sprintf("%s/%s to %s", origin, lane, to)
	got := slices.DeleteFunc(slices.Clone(delivered), func(id int) bool { return w.published[id].origin != origin || w.published[id].lane != lane })
	if !slices.IsSorted(got) || len(slices.Compact(slices.Clone(got))) != len(got) {
		w.t.Errorf("%s: repeated or out of order: %v", name, got)
	}
	var missing, unsure int64
	for _, m := range w.published {
		addressed, arrived := m.origin == origin && m.lane == lane && slices.Contains(m.to, to), slices.Contains(got, m.id)
		switch {
		case arrived && !addressed:
			w.t.Errorf("%s: message %d was not for this site", name, m.id)
		case arrived || !addressed:
		case !m.confirmed:
			unsure++
		default:
			missing++
			replaced := slices.ContainsFunc(got, func(id int) bool { return id > m.id && (lane == "capped" || w.published[id].subject == m.subject) })
			if !replaced || testRules[lane].Backlog == (topology.Backlog{}) {
				w.t.Errorf("%s: message %d is lost", name, m.id)
			}
		}
	}
	h := w.holding(origin, origin, lane, to)
	equal(w.t, name+": renumbered at", h.ForkedAt, 0)
	equal(w.t, name+": delivered", h.Delivered, int64(len(got)))
	if h.Dropped < missing || h.Dropped > missing+unsure {
		w.t.Errorf("%s: the origin counts %d dropped, but %d confirmed and %d unconfirmed are missing", name, h.Dropped, missing, unsure)
	}
	if origin != to {
		equal(w.t, name+": intake", w.intake(to, origin, lane).counts(), [3]int64{h.Delivered, h.Dropped, 0})
		equal(w.t, name+": forked at", w.intake(to, origin, lane).ForkedAt, 0)
	}
}

func (in Intake) counts() [3]int64 { return [3]int64{in.Received, in.Dropped, in.Lost} }
