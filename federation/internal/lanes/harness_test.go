package lanes

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes/notary"
	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/federation/internal/signing"
	"github.com/ferrymq/ferry/federation/internal/signing/signingtest"
	"github.com/ferrymq/ferry/store"
)

// world is some engines on real stores, joined by wires that the test moves by hand.
type world struct {
	t          *testing.T
	network    Network
	relayBytes int64
	batchBytes int
	sites      map[string]*site
	wires      map[[2]string]*pipe // from, to
	epochs     uint64
	keys       signing.Keys
	published  []*message
}

type site struct {
	fanOut  int // more entries that each delivery makes
	name    string
	disk    *memoryDisk
	store   *store.Store
	engine  *Engine
	signer  *signing.Signer
	keyName string
	lastAge time.Duration // of the last delivery
	routes  map[string]Route
	full    bool
	life    int
	awake   atomic.Bool
}

type pipe struct {
	batches, receipts       [][]byte
	wantBatch, wantReceipts atomic.Bool
	pieces                  int
	alter                   func(*wire.Batch) // on the way
}

type message struct {
	id           int
	origin, lane string
	to           []string
	subject      string
	payload      []byte
	confirmed    bool
}

func inWorld(t *testing.T, relays map[string]bool, rules map[string]Rule, test func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{
			t: t, network: Network{Version: 1, Relays: relays, Rules: rules}, relayBytes: 1 << 30, batchBytes: 4 << 10,
			sites: map[string]*site{}, wires: map[[2]string]*pipe{}, keys: signingtest.Keys(slices.Collect(maps.Keys(relays))...),
		}
		defer func() {
			for _, s := range w.sites {
				_ = s.store.Close()
			}
		}()
		for _, name := range slices.Sorted(maps.Keys(relays)) {
			w.sites[name] = &site{name: name, keyName: name, routes: map[string]Route{}}
			w.start(w.sites[name], &memoryDisk{})
		}
		test(w)
	})
}

func (w *world) names() []string { return slices.Sorted(maps.Keys(w.sites)) }

func (w *world) start(s *site, from *memoryDisk) {
	var err error
	s.disk = from.afterPowerCut(w.t.TempDir())
	if s.store, err = store.Open("data", store.Options{Disk: s.disk}); err != nil {
		w.t.Fatal(err)
	}
	w.epochs++
	s.signer = signingtest.Signer(s.keyName)
	s.signer.SetKeys(w.keys)
	keep := func(tx *store.Tx, name string, payload []byte) {
		list := tx.List(name)
		tx.Append(list, store.Entry{Key: list.Last() + 1, Body: tx.Write(payload)})
	}
	s.store.Update(func(tx *store.Tx) {
		s.engine, err = New(tx, Config{
			Site: s.name, Signer: s.signer, Epoch: w.epochs, RelayBytes: w.relayBytes, Logger: slog.New(slog.DiscardHandler),
			Deliver: func(tx *store.Tx, p Delivery) bool {
				if s.lastAge = tx.Now() - p.Born; p.Lane == UnverifiedLane {
					inner, _ := Unwrap(p)
					keep(tx, "unverified", inner.Payload)
				} else if !s.full {
					keep(tx, "delivered", p.Payload)
					for range s.fanOut {
						copies := tx.List("copies")
						tx.Append(copies, store.Entry{Key: copies.Last() + 1, Transient: true})
					}
					tx.Put("via", []byte(strings.Join(p.Via, " ")))
				}
				return !s.full
			},
			Release: func(tx *store.Tx, p Delivery) bool {
				keep(tx, "released", p.Payload)
				return true
			},
			Subject: func(payload []byte) string { return string(bytes.Fields(payload)[1]) },
			Room:    func(*store.Tx) {}, Wake: func() { s.awake.Store(true) },
		})
		if err == nil {
			s.engine.SetNetwork(tx, w.network)
			s.engine.SetRoutes(tx, maps.Clone(s.routes))
			s.engine.KeysChanged(tx)
		}
	})
	if err != nil {
		w.t.Fatal(err)
	}
}

// replaceDisk stops a site without warning, and starts it on what a power cut leaves of the given disk.
func (w *world) replaceDisk(name string, disk *memoryDisk) {
	s := w.sites[name]
	left := disk.afterPowerCut("")
	for _, peer := range w.names() {
		w.cut(name, peer)
	}
	w.update(name, func(*store.Tx, *Engine) { s.life++ })
	_ = s.store.Close()
	w.start(s, left)
}

func (w *world) powerCut(name string) { w.replaceDisk(name, w.sites[name].disk) }
func (w *world) wipe(name string)     { w.replaceDisk(name, &memoryDisk{}) }

func (w *world) update(name string, fn func(*store.Tx, *Engine)) {
	s := w.sites[name]
	s.store.Update(func(tx *store.Tx) {
		fn(tx, s.engine)
	})
	synctest.Wait()
}

func (w *world) join(a, b string) {
	if a == b || w.wires[[2]string{a, b}] != nil {
		return
	}
	for _, ends := range [][2]string{{a, b}, {b, a}} {
		p := &pipe{}
		w.wires[ends] = p
		w.update(ends[0], func(tx *store.Tx, e *Engine) {
			e.LinkUp(tx, ends[1], func() { p.wantBatch.Store(true) }, func() { p.wantReceipts.Store(true) })
		})
	}
}

func (w *world) cut(a, b string) {
	for _, ends := range [][2]string{{a, b}, {b, a}} {
		delete(w.wires, ends)
		w.update(ends[0], func(tx *store.Tx, e *Engine) { e.LinkDown(tx, ends[1]) })
	}
}

func (w *world) route(from, to, next string) {
	routes := w.sites[from].routes
	routes[to] = Route{Next: next, Live: next != "", Cost: 1}
	w.update(from, func(tx *store.Tx, e *Engine) { e.SetRoutes(tx, maps.Clone(routes)) })
}

// path joins and routes a chain of sites towards its last.
func (w *world) path(sites ...string) {
	for i := range len(sites) - 1 {
		w.join(sites[i], sites[i+1])
		w.route(sites[i], sites[len(sites)-1], sites[i+1])
	}
}

func (w *world) setFull(name string, full bool) {
	w.update(name, func(tx *store.Tx, e *Engine) {
		w.sites[name].full = full
		e.Retry(tx)
	})
}

func (w *world) publish(origin, lane, subject string, size int, to ...string) *message {
	m := &message{id: len(w.published), origin: origin, lane: lane, to: to, subject: subject}
	m.payload = fmt.Appendf(nil, "%d %s ", m.id, subject)
	for i := 0; len(m.payload) < size; i++ {
		m.payload = fmt.Appendf(m.payload, "%d.%d-", m.id, i)
	}
	w.published = append(w.published, m)
	s := w.sites[origin]
	life := s.life
	w.update(origin, func(tx *store.Tx, e *Engine) {
		e.Origin.Send(tx, lane, to, subject, tx.Write(m.payload), tx.Now())
		tx.AfterSync(func(*store.Tx) { m.confirmed = s.life == life })
	})
	return m
}

func (w *world) publishMany(count int, origin, lane string, to ...string) {
	for range count {
		w.publish(origin, lane, "key", 100, to...)
	}
}

// pull puts on the wire what one end has to say. Like the real link, it asks only when woken.
func (w *world) pull(from, to string) (moved bool) {
	p := w.wires[[2]string{from, to}]
	if p == nil {
		return false
	}
	w.update(from, func(tx *store.Tx, e *Engine) {
		var batch wire.Batch
		if p.wantBatch.Swap(false) && e.NextBatch(tx, to, w.batchBytes, &batch) {
			p.wantBatch.Store(true)
			w.notary(from, to).SignBatch(&batch)
			p.batches, p.pieces, moved = append(p.batches, batch.Append(nil)), p.pieces+len(batch.Pieces), true
		}
		if p.wantReceipts.Swap(false) {
			if receipts := e.NextReceipts(to, nil); len(receipts) > 0 {
				w.notary(from, to).SignReceipts(receipts)
				p.receipts, moved = append(p.receipts, wire.AppendReceipts(nil, receipts)), true
			}
		}
	})
	return moved
}

func (w *world) notary(site, peer string) *notary.Notary {
	return &notary.Notary{Signer: w.sites[site].signer, Site: site, Peer: peer, Clock: time.Now}
}

func (w *world) decode(frame []byte) *wire.Batch {
	batch := new(wire.Batch)
	if err := batch.Decode(frame); err != nil {
		w.t.Fatal(err)
	}
	return batch
}

// signed is a batch as a site would send it if it were its own.
func (w *world) signed(from, to string, batch *wire.Batch) []byte {
	for i := range batch.Ranges {
		batch.Ranges[i].Own = true
	}
	w.notary(from, to).SignBatch(batch)
	return batch.Append(nil)
}

func shift(frames *[][]byte) (frame []byte) {
	if len(*frames) > 0 {
		frame, *frames = (*frames)[0], (*frames)[1:]
	}
	return frame
}

// push hands over the first frame of each kind on a wire.
func (w *world) push(from, to string) (moved bool) {
	p := w.wires[[2]string{from, to}]
	if p == nil {
		return false
	}
	if frame := shift(&p.batches); frame != nil {
		batch := w.decode(frame)
		if p.alter != nil {
			p.alter(batch)
			batch = w.decode(batch.Append(nil))
		}
		w.notary(to, from).VerifyBatch(batch)
		w.notary(to, from).LimitWaits(batch)
		err := ErrUnfinished
		for errors.Is(err, ErrUnfinished) {
			w.update(to, func(tx *store.Tx, e *Engine) { err = e.Receive(tx, from, batch) })
		}
		equal(w.t, "refusal of a batch", err, nil)
		moved = true
	}
	if frame := shift(&p.receipts); frame != nil {
		receipts, err := wire.DecodeReceipts(nil, frame)
		if err != nil {
			w.t.Fatal(err)
		}
		w.notary(to, from).VerifyReceipts(receipts)
		w.update(to, func(tx *store.Tx, e *Engine) { e.Receipts(tx, from, receipts) })
		moved = true
	}
	return moved
}

func (w *world) pass(d time.Duration) {
	time.Sleep(d)
	for _, name := range w.names() {
		w.sites[name].awake.Store(false)
		w.update(name, func(tx *store.Tx, e *Engine) { e.Pump(tx, true) })
	}
}

func (w *world) sync() { w.pass(10 * syncTime) }

// settle moves frames until there are none. It lets too little time pass for any timer to help.
func (w *world) settle() {
	w.t.Helper()
	for round, quiet := 0, 0; quiet < 2; round++ {
		if round > 3000 {
			w.t.Fatal("the sites never stop talking")
		}
		w.sync()
		quiet++
		for _, from := range w.names() {
			for _, to := range w.names() {
				for w.pull(from, to) || w.push(from, to) {
					quiet = 0
				}
			}
			if w.sites[from].awake.Load() && !w.sites[from].full {
				quiet = 0
			}
		}
	}
}

// received gives the ids in one of a site's lists, and checks that each message is whole.
func (w *world) received(name, list string) (ids []int) {
	w.update(name, func(tx *store.Tx, _ *Engine) {
		for entry, ok := tx.Next(tx.List(list), 0); ok; entry, ok = tx.Next(tx.List(list), entry.Key) {
			payload, _ := tx.Read(entry.Body)
			id := -1
			if _, err := fmt.Sscan(string(payload[:min(len(payload), 12)]), &id); err != nil || !bytes.Equal(payload, w.published[id].payload) {
				w.t.Errorf("%s got a damaged message %d of %d bytes", name, id, len(payload))
			}
			ids = append(ids, id)
		}
	})
	return ids
}

func (w *world) wantDelivered(name string, want ...int) {
	w.t.Helper()
	if got := w.received(name, "delivered"); !slices.Equal(got, want) {
		w.t.Fatalf("%s got %v, want %v", name, got, want)
	}
}

func span(from, to int) (ids []int) {
	for id := from; id < to; id++ {
		ids = append(ids, id)
	}
	return ids
}

func (w *world) holding(at, origin, lane, to string) (found Holding) {
	w.update(at, func(tx *store.Tx, e *Engine) {
		for _, h := range e.Holdings(tx) {
			if h.Origin == origin && h.Lane == lane && h.To == to && h.Relayed == (at != origin) {
				found = h
			}
		}
	})
	return found
}

func (w *world) intake(at, origin, lane string) (found Intake) {
	w.update(at, func(_ *store.Tx, e *Engine) {
		for _, in := range e.Inboxes.Intakes() {
			if in.Origin == origin && in.Lane == lane {
				found = in
			}
		}
	})
	return found
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
