package traffic

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes"
	"github.com/ferrymq/ferry/federation/internal/rpc"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/wake"
	"github.com/ferrymq/ferry/topology"
)

const (
	standingTopic = "standing"
	// askEvery is how often a relay looks for the sites that can settle its unverified copies.
	askEvery = 10 * time.Second
)

// Errands does the lane engine's work that needs another site's answer: it finds ways round
// relays that bring no receipts, and settles the relay's unverified copies.
type Errands struct {
	*Driver
	calls    *rpc.Router
	topology func() *topology.Topology

	// These belong to the store's lock.
	searching map[string]bool // by destination
	settling  bool
}

// NewErrands also answers other sites' errands.
func NewErrands(d *Driver, calls *rpc.Router, current func() *topology.Topology) *Errands {
	e := &Errands{Driver: d, calls: calls, topology: current, searching: map[string]bool{}}
	rpc.HandleJSON(calls, standingTopic, func(_ context.Context, _ string, id lanes.FlowID) (lanes.Standing, error) { return e.standing(id), nil })
	return e
}

// start begins the errands that the engine has for it.
func (e *Errands) start(ctx context.Context, tx *store.Tx, running *sync.WaitGroup) {
	for _, stall := range e.Engine.Detours.Stalls() {
		// A pause that was ordered here holds messages back on purpose. One from the other end is only that relay's word.
		if _, mine := e.overrides[stall.Relay].Pause.InForce(tx.Now()); e.searching[stall.To] || mine && e.Engine.Paused(stall.Relay) {
			continue
		}
		peers := slices.DeleteFunc(slices.Collect(maps.Keys(e.sessions)), func(peer string) bool { return peer == stall.Relay || e.Engine.Paused(peer) })
		if len(peers) > 0 {
			e.searching[stall.To] = true
			running.Go(func() {
				e.search(ctx, stall, peers)
				e.Store.Update(func(*store.Tx) { delete(e.searching, stall.To) })
			})
		}
	}
	if !e.settling && e.Engine.Unverified.Held() {
		e.settling = true
		running.Go(func() { e.settle(ctx) })
	}
}

// settle runs until the relay has no unverified copy.
func (e *Errands) settle(ctx context.Context) {
	for left := true; left && wake.Sleep(ctx, askEvery); {
		var questions []lanes.Question
		e.Store.Update(func(tx *store.Tx) {
			questions, left = e.Engine.Unverified.Questions(tx)
			e.settling = left
		})
		silent := map[string]bool{}
		for _, q := range questions {
			if silent[q.Site] {
				continue
			}
			standing, err := e.ask(ctx, q.Site, nil, q.FlowID)
			silent[q.Site] = err != nil
			for more := err == nil; more && ctx.Err() == nil; {
				e.Store.Update(func(tx *store.Tx) { more = e.Engine.Unverified.Answer(tx, q, standing) })
			}
		}
	}
}

func (e *Errands) standing(id lanes.FlowID) (s lanes.Standing) {
	e.Store.Update(func(tx *store.Tx) { s = e.Engine.Standing(tx, id) })
	s.Full = s.Full || !e.Store.HasRoom() || e.Store.Health().Waiting > confirmAfter
	return s
}

// ask goes by the given path, or else by the usual one.
func (e *Errands) ask(ctx context.Context, site string, path []string, id lanes.FlowID) (s lanes.Standing, err error) {
	if site == e.Site {
		return e.standing(id), nil
	}
	_, err = e.calls.Start(rpc.Request{To: site, Topic: standingTopic, Path: path, Routine: true}, id)(ctx, &s)
	return s, err
}
