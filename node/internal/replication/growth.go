package replication

import (
	"bytes"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/status"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/wake"
	"github.com/ferrymq/ferry/topology"
)

// growthPoll is how often a site that is to grow looks for its new replicas. The first pause also lets the apply be answered.
const growthPoll = time.Second

// Growth decides when a site of one machine becomes a replica. The site goes on alone until every other replica
// answers, so that it is never down for lack of them. It may not found a group unasked, because it cannot tell
// a new topology from one that it has forgotten with its data. A site that never grows loads nothing here.
type Growth struct {
	open   func() *federation.ReplicaEndpoint
	opened atomic.Bool
	woken  wake.Signal
	signed atomic.Pointer[[]byte]
	status atomic.Pointer[status.Replication]
}

// NewGrowth takes a function that makes the endpoint, or else returns nil.
func NewGrowth(open func() *federation.ReplicaEndpoint) *Growth {
	return &Growth{open: sync.OnceValue(open), woken: wake.NewSignal()}
}

// Endpoint is for when a replica dials this machine. It may return nil.
func (g *Growth) Endpoint() *federation.ReplicaEndpoint {
	g.opened.Store(true)
	g.woken.Raise()
	return g.open()
}

// Adopt is told of each topology that the site adopts.
func (g *Growth) Adopt(tx *store.Tx, site topology.Site) {
	if len(site.Replicas) == 0 && !g.opened.Load() {
		return
	}
	g.opened.Store(true)
	tx.AfterSync(func(tx *store.Tx) {
		if signed, found := tx.Get(federation.TopologyKey); found {
			g.signed.Store(new(bytes.Clone(signed)))
			g.woken.Raise()
		}
	})
}

// Status lists no replicas unless the site waits for some.
func (g *Growth) Status() status.Replication {
	if now := g.status.Load(); now != nil {
		return *now
	}
	return status.Replication{}
}

// Await returns the roster once the machine is to become a replica, or nil if ctx ends first.
func (g *Growth) Await(ctx context.Context) *federation.Roster {
	if !wake.Wait(ctx, g.woken) {
		return nil
	}
	endpoint := g.open()
	if endpoint == nil {
		<-ctx.Done()
		return nil
	}
	for {
		changed := endpoint.Roster.Changed()
		if signed := g.signed.Swap(nil); signed != nil {
			_ = endpoint.Roster.Learn(*signed) // the site has verified it
		}
		var again <-chan time.Time
		if view := endpoint.Roster.View(); len(view.Site.Replicas) == 0 || !view.Listed || view.Self.Name == "" {
			g.status.Store(nil)
		} else if ready, late := g.look(ctx, endpoint, view); late || ready && wake.Sleep(ctx, growthPoll) && g.signed.Load() == nil {
			return endpoint.Roster
		} else {
			again = time.After(growthPoll)
		}
		select {
		case <-changed:
		case <-g.woken:
		case <-again:
		case <-ctx.Done():
			return nil
		}
	}
}

// look reports whether all the other replicas answer, and whether any of them has a group already.
func (g *Growth) look(ctx context.Context, endpoint *federation.ReplicaEndpoint, view federation.RosterView) (ready, late bool) {
	now := status.Replication{Replica: view.Self.Name, Growing: true}
	ready = true
	for _, each := range view.Site.Replicas {
		shown := status.Replica{Name: each.Name, Role: status.Leader, Address: each.Address}
		if each.Name != view.Self.Name {
			if conn, err := endpoint.Dial(ctx, each.Name, federation.ForCheck); err != nil {
				shown.Role, shown.Fault, ready = status.Unreachable, err.Error(), false
			} else {
				shown.Role, late = status.Learner, late || conn.InGroup
				_ = conn.Close()
			}
		}
		now.Replicas = append(now.Replicas, shown)
	}
	g.status.Store(&now)
	return ready, late
}
