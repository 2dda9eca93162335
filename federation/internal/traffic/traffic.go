// Package traffic drives the lane engine. For each link that the mesh brings up it moves batches, receipts and
// trace probes between the link's streams and the engine, and its pump does the work that no link drives.
//
// It owns those sessions, their counters, and the operator's overrides of links. That state belongs to the store's
// lock. Nothing crosses a link before the store's recovered state is on disk, and no network call or signature runs under the lock.
package traffic

import (
	"encoding/json"
	"iter"
	"log/slog"
	"maps"
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes"
	"github.com/ferrymq/ferry/federation/internal/lanes/wire"
	"github.com/ferrymq/ferry/federation/internal/mesh"
	"github.com/ferrymq/ferry/federation/internal/signing"
	"github.com/ferrymq/ferry/federation/internal/trace"
	"github.com/ferrymq/ferry/federation/internal/traffic/override"
	"github.com/ferrymq/ferry/federation/internal/transport/stripe"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/wake"
)

// Config connects a Driver to its site. The functions run inside a transaction.
type Config struct {
	Site   string
	Store  *store.Store
	Engine *lanes.Engine
	Signer *signing.Signer
	Logger *slog.Logger
	// Wake gives the pump a turn. The engine raises it too.
	Wake wake.Signal
	// Active is raised whenever a link looks for something to send.
	Active wake.Signal
	// Linked says that a link has come up, and may be nil. Changed says that an override has begun or ended.
	Linked  func(tx *store.Tx, peer string)
	Changed func(tx *store.Tx)
	// Land says what would become of a trace's probe that leaves its lane here.
	Land func(tx *store.Tx, delivery lanes.Delivery) (finding json.RawMessage, onward []trace.Launch)

	// Prepare alone runs with no lock, before a batch is received. It may be nil.
	Prepare func(deliveries iter.Seq2[lanes.Delivery, *any]) (done func())
}

// Driver moves one site's lanes over its links. The methods that describe a link must be called inside a transaction.
type Driver struct {
	Config
	// Tracer holds the traces under way. It belongs to the store's lock.
	Tracer *trace.Tracer

	recovered <-chan struct{}
	sessions  map[string]*session // of the links that are up
	earlier   map[string]Stats    // the counts of each peer's sessions that have ended
	overrides map[string]override.Link
	spares    wire.Spares // needs no lock
}

// New loads the overrides that the store holds.
func New(config Config) *Driver {
	d := &Driver{Config: config, recovered: watchRecovery(config.Store), sessions: map[string]*session{}, earlier: map[string]Stats{}}
	d.Tracer = d.newTracer()
	d.Store.Update(d.loadOverrides)
	return d
}

// watchRecovery closes its result once all that the store held at its start is on disk. A disk that fails may hold the end
// of the log only in the kernel's memory, and a receipt for that would let the origin forget what a power cut can still take.
func watchRecovery(s *store.Store) <-chan struct{} {
	recovered := make(chan struct{})
	if s.Health().Failing == nil {
		close(recovered)
	} else {
		s.Update(func(tx *store.Tx) { tx.AfterSync(func(*store.Tx) { close(recovered) }) })
	}
	return recovered
}

func (d *Driver) newTracer() *trace.Tracer {
	onSession := func(act func(*session)) func(peer string) {
		return func(peer string) {
			if s := d.sessions[peer]; s != nil {
				act(s)
			}
		}
	}
	return &trace.Tracer{Config: trace.Config{
		Site: d.Site, Engine: d.Engine,
		Land:        d.Land,
		WakeProbes:  onSession(func(s *session) { s.batches.Raise() }),
		WakeReports: onSession(func(s *session) { s.receipts.Raise() }),
		RTT: func(peer string) (rtt time.Duration) {
			onSession(func(s *session) { rtt = s.link.RTT() })(peer)
			return rtt
		},
	}}
}

// Stats is what the mesh does not know of a link. The counts run from this node's start.
type Stats struct {
	SentMessages int64
	// SentBytes and ReceivedBytes are those of the link's further stripes.
	SentBytes, ReceivedBytes int64
	Stripes                  int // 0 while the link is down
	Compressing, TCPStripe   bool
}

// Stats describes the link to a neighbour, up or down.
func (d *Driver) Stats(peer string) Stats {
	earlier, s := d.earlier[peer], d.sessions[peer]
	total := Stats{SentMessages: earlier.SentMessages + d.Engine.SentMessages(peer), SentBytes: earlier.SentBytes, ReceivedBytes: earlier.ReceivedBytes}
	if s == nil {
		return total
	}
	total.Stripes, total.Compressing = 1, time.Since(s.compressedAt) < compressingShownFor
	if bundle := d.Bundle(peer); bundle != nil {
		stats := bundle.Stats()
		total.SentBytes += stats.SentBytes
		total.ReceivedBytes += stats.ReceivedBytes
		total.Stripes, total.TCPStripe = stats.Sending, stats.Direct
	}
	return total
}

// Peers lists the neighbours whose links are up.
func (d *Driver) Peers() iter.Seq[string] { return maps.Keys(d.sessions) }

// Link is the link to a neighbour, or nil while that is down.
func (d *Driver) Link(peer string) *mesh.Link {
	if s := d.sessions[peer]; s != nil {
		return s.link
	}
	return nil
}

// Bundle is the stripes of the link to a neighbour, or nil if that is down or has none.
func (d *Driver) Bundle(peer string) *stripe.Bundle {
	if s := d.sessions[peer]; s != nil {
		return s.bundle
	}
	return nil
}

// ReadingMillis is how long ago a neighbour's link brought part of a batch that is still arriving, or nil if none is.
func (d *Driver) ReadingMillis(peer string) *int64 {
	if s := d.sessions[peer]; s != nil {
		return s.reading.sinceMillis()
	}
	return nil
}

// Overrides gives the pause and the cap of a link.
func (d *Driver) Overrides(peer string) override.Link { return d.overrides[peer] }

// LendsReserve reports whether the disk is full of backlog for sites that are up, and so lends links half
// its reserve. Otherwise two that are full of backlog for each other would wait for ever.
func LendsReserve(s *store.Store, engine *lanes.Engine) bool {
	return engine.SendableBytes() > s.Health().LiveBytes/8
}
