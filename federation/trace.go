package federation

import (
	"context"
	"encoding/json"
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes"
	"github.com/ferrymq/ferry/federation/internal/trace"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/wake"
)

// Finding is what a site would do with a message.
type Finding struct {
	Queues  []ProbedQueue `json:"queues,omitempty"`
	Refusal string        `json:"refusal,omitempty"` // why it would be parked or turned away
	Onward  []Delivery    `json:"-"`                 // each with its Lane, To and Payload
}

// ProbedQueue is a queue that a message would enter.
type ProbedQueue struct {
	Vhost     string `json:"vhost"`
	Name      string `json:"name"`
	Ready     int    `json:"ready"`
	Consumers int    `json:"consumers"`
	Full      bool   `json:"full"`
}

// Hop is one step of a probe. Every time was measured on one site's clock.
type Hop struct {
	ID    int    `json:"id"`              // from 1
	After int    `json:"after,omitempty"` // the hop that led here
	Site  string `json:"site"`
	// State is "routed" or "refused" where a lane ends or the trace begins.
	// On a lane it is "waiting", "sent", or "passed" once the next site has the probe.
	State         string  `json:"state"`
	ElapsedMillis float64 `json:"elapsed_ms"` // until the probe got here
	Finding

	Lane        string  `json:"lane,omitempty"`
	To          string  `json:"to,omitempty"`
	Next        string  `json:"next,omitempty"`
	Why         string  `json:"why,omitempty"`   // it waits: link-down, link-paused, destination-full or backlog
	Ahead       int64   `json:"ahead,omitempty"` // messages that it waits behind
	BacklogFull bool    `json:"backlog_full,omitempty"`
	HeldMillis  float64 `json:"held_ms,omitempty"`
	LinkMillis  float64 `json:"link_ms,omitempty"`
}

// Trace sends probes along the lanes that start finds, and returns their hops, each after its parent, once all have
// ended or ctx has. Sites forget a probe after a minute. If only names a site, lanes that plainly lead elsewhere are left out.
func (m *Member) Trace(ctx context.Context, only string, start func(tx *store.Tx) (Finding, error)) (hops []Hop, complete bool, err error) {
	var running *trace.Trace
	news := wake.NewSignal()
	m.store.Update(func(tx *store.Tx) {
		var found Finding
		if found, err = start(tx); err == nil {
			finding, onward := found.split()
			running = m.traffic.Tracer.Start(tx, only, finding, onward, news.Raise)
		}
	})
	if err != nil {
		return nil, false, err
	}
	m.traffic.Wake.Raise()
	for over := false; !over; {
		over = !wake.Wait(ctx, news)
		m.store.Update(func(tx *store.Tx) {
			if complete = running.Walk(tx.Now(), func(int, trace.Report, bool) {}); complete || over {
				over = true
				running.Walk(tx.Now(), func(parent int, report trace.Report, confirmed bool) {
					hops = appendHop(hops, parent, report, confirmed)
				})
				m.traffic.Tracer.Forget(running)
			}
		})
	}
	return hops, complete, nil
}

func (m *Member) landProbe(tx *store.Tx, delivery lanes.Delivery) (json.RawMessage, []trace.Launch) {
	return m.config.Receiver.Probe(tx, delivery).split()
}

func (f Finding) split() (finding json.RawMessage, onward []trace.Launch) {
	for _, delivery := range f.Onward {
		onward = append(onward, trace.Launch{Lane: delivery.Lane, To: delivery.To, Payload: delivery.Payload})
	}
	finding, _ = json.Marshal(f) // plain values cannot fail
	return finding, onward
}

func appendHop(hops []Hop, parent int, r trace.Report, confirmed bool) []Hop {
	millis := func(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
	hop := Hop{
		ID: len(hops) + 1, After: parent, Site: r.Site, Finding: Finding{Refusal: r.Refusal}, Lane: r.Lane, To: r.To, Next: r.Next,
		Why: r.Obstacle, Ahead: r.Ahead, BacklogFull: r.Full, HeldMillis: millis(r.Held), LinkMillis: millis(r.Crossing),
	}
	if parent > 0 {
		before := hops[parent-1]
		hop.ElapsedMillis = before.ElapsedMillis + before.HeldMillis + before.LinkMillis
	}
	if r.Finding != nil && json.Unmarshal(r.Finding, &hop.Finding) != nil {
		hop.Refusal = "its answer cannot be read"
	}
	switch {
	case hop.Refusal != "":
		hop.State = "refused"
	case r.Finding != nil:
		hop.State = "routed"
	case r.Obstacle != "":
		hop.State = "waiting"
	case confirmed:
		hop.State = "passed"
	default:
		hop.State = "sent"
	}
	return append(hops, hop)
}
