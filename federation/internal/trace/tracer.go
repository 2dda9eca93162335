// Package trace follows a message's way without sending one. A probe keeps a place
// behind what its lane holds, crosses each link when that has, and is never stored.
//
// It does no I/O, and its state belongs to the store's lock.
package trace

import (
	"cmp"
	"encoding/json"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes"
	"github.com/ferrymq/ferry/store"
)

const (
	// Life is how long a site remembers a trace.
	Life = time.Minute
	// A waiting probe is looked at this often. Sending one does not wait for that.
	tendEvery = 250 * time.Millisecond

	maxDepth = 128
	// Past either of these, the oldest trace is forgotten.
	maxTraces = 64
	maxBytes  = 32 << 20
	hopBytes  = 512 // roughly, beside a payload
)

// Launch is a probe that starts on a lane here.
type Launch struct {
	Lane, To string
	Payload  []byte
}

// Config connects a tracer to its site.
type Config struct {
	Site   string
	Engine *lanes.Engine
	// Land says what would become of a message that left its lane here.
	Land func(tx *store.Tx, delivery lanes.Delivery) (finding json.RawMessage, onward []Launch)
	// WakeProbes and WakeReports say that NextProbe or NextReports may have something for a neighbour.
	WakeProbes, WakeReports func(peer string)
	RTT                     func(peer string) time.Duration
}

// Tracer holds the traces that start at, pass through or end at one site.
type Tracer struct {
	Config
	traces []*Trace // oldest first
	bytes  int
	tendAt time.Duration
}

// Trace is one site's part of a trace, and what it has heard of the parts beyond.
type Trace struct {
	id, root uint64
	only     string
	rootSite string
	revision uint64 // of this site's latest report
	upstream string // the neighbour that first brought it; empty where it began
	endsAt   time.Duration
	bytes    int
	changed  func()

	reports map[uint64]*heard
	due     []uint64 // reports that upstream lacks
	carried []*hop   // that the next site has not confirmed
}

type heard struct {
	Report
	at  time.Duration
	due bool
}

// Start begins a trace from what this site makes of a message. It calls changed whenever there is a new report.
func (d *Tracer) Start(tx *store.Tx, only string, finding json.RawMessage, onward []Launch, changed func()) *Trace {
	t := d.open(tx, newID(), "", only)
	t.root, t.rootSite, t.changed = newID(), d.Site, changed
	d.branch(tx, t, Probe{ID: t.root}, finding, onward)
	return t
}

func newID() uint64 { return rand.Uint64() | 1 }

func (d *Tracer) find(id uint64) *Trace {
	if at := slices.IndexFunc(d.traces, func(t *Trace) bool { return t.id == id }); at >= 0 {
		return d.traces[at]
	}
	return nil
}

func (d *Tracer) open(tx *store.Tx, id uint64, upstream, only string) *Trace {
	if len(d.traces) == maxTraces {
		d.Forget(d.traces[0])
	}
	t := &Trace{id: id, upstream: upstream, only: only, endsAt: tx.Now() + Life, reports: map[uint64]*heard{}}
	d.traces = append(d.traces, t)
	return t
}

// Forget ends this site's part of a trace.
func (d *Tracer) Forget(t *Trace) {
	if at := slices.Index(d.traces, t); at >= 0 {
		d.traces, d.bytes = slices.Delete(d.traces, at, at+1), d.bytes-t.bytes
	}
}

// charge makes room for more of a trace, and reports whether that is still remembered.
func (d *Tracer) charge(t *Trace, bytes int) bool {
	if d.find(t.id) != t {
		return false
	}
	t.bytes, d.bytes = t.bytes+bytes+hopBytes, d.bytes+bytes+hopBytes
	for d.bytes > maxBytes {
		d.Forget(d.traces[0])
	}
	return d.find(t.id) == t
}

// branch reports a finding, and puts a probe on each lane that leads on.
func (d *Tracer) branch(tx *store.Tx, t *Trace, landed Probe, finding json.RawMessage, onward []Launch) {
	if slices.ContainsFunc(onward, func(l Launch) bool { return l.To == t.only }) && t.only != d.Site {
		onward = slices.DeleteFunc(onward, func(l Launch) bool { return l.To != t.only })
	}
	report := Report{ID: landed.ID, Site: d.Site, Finding: finding, Launch: landed.Launch}
	for range onward {
		report.Children = append(report.Children, newID())
	}
	d.note(tx, t, report)
	for i, l := range onward {
		d.carry(tx, t, Probe{
			Trace: t.id, ID: report.Children[i], Launch: report.Children[i], Depth: landed.Depth + 1, Root: t.rootSite, Only: t.only,
			Origin: d.Site, Lane: l.Lane, To: l.To, Payload: l.Payload, own: true,
		})
	}
}

// Arrive takes in a probe from a neighbour.
func (d *Tracer) Arrive(tx *store.Tx, peer string, p Probe) {
	if d.Engine.TurnedBack(peer, lanes.Place{Origin: p.Origin, Lane: p.Lane, To: p.To, Epoch: p.Epoch}, p.Attempt) {
		return
	}
	t := d.find(p.Trace)
	if t == nil {
		t = d.open(tx, p.Trace, peer, p.Only)
		t.rootSite = p.Root
	}
	switch known := t.reports[p.ID]; {
	case known != nil: // the answer was lost with a connection
		d.pass(t, known)
	case !d.Engine.MayCarry(peer, p.Origin, p.To):
		d.note(tx, t, Report{ID: p.ID, Site: d.Site, Refusal: "the topology at " + d.Site + " does not let these sites relay it"})
	case !p.verified:
		d.note(tx, t, Report{ID: p.ID, Site: d.Site, Refusal: "the probe lacks its origin's signature: a site on the way runs an older Ferry, or has changed it"})
	case p.To == d.Site:
		d.land(tx, t, p)
	default:
		p.Via = append(p.Via, d.Site)
		d.carry(tx, t, p)
	}
}

func (d *Tracer) land(tx *store.Tx, t *Trace, p Probe) {
	finding, onward := d.Land(tx, lanes.Delivery{Origin: p.Origin, Lane: p.Lane, To: p.To, Via: p.Via, Payload: p.Payload, Born: tx.Now()})
	d.branch(tx, t, p, finding, onward)
}

// Tend looks at the probes that wait, and forgets old traces. It returns when it next wants a call, or zero.
func (d *Tracer) Tend(tx *store.Tx) (next time.Duration) {
	now := tx.Now()
	for len(d.traces) > 0 && d.traces[0].endsAt <= now {
		d.Forget(d.traces[0])
	}
	if len(d.traces) == 0 {
		return 0
	}
	if d.tendAt <= now {
		d.tendAt = now + tendEvery
		for _, t := range slices.Clone(d.traces) {
			for _, h := range slices.Clone(t.carried) {
				d.review(tx, t, h)
			}
		}
	}
	for _, t := range d.traces {
		if next = cmp.Or(next, t.endsAt); len(t.carried) > 0 {
			return d.tendAt
		}
	}
	return next
}
