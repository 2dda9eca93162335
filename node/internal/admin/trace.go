package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/forward/planner"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/status"
	"github.com/ferrymq/ferry/node/internal/translate"
	"github.com/ferrymq/ferry/store"
)

const (
	// MaxTraceWait is the longest that a trace waits for its probe.
	MaxTraceWait  = 50 * time.Second
	maxProbeBytes = 16 << 10
)

// Probe stands for a message that is published here, to an exchange or else straight to a queue.
type Probe struct {
	Vhost    string         `json:"vhost,omitempty"`
	Exchange string         `json:"exchange,omitempty"`
	Key      string         `json:"key,omitempty"`
	Queue    string         `json:"queue,omitempty"`
	Headers  map[string]any `json:"headers,omitempty"` // strings, booleans, int64s and float64s
	To       string         `json:"to,omitempty"`      // show only the way to this site
}

// Trace is what became of a probe.
type Trace struct {
	Complete bool             `json:"complete"` // it no longer waits or travels anywhere
	Reached  bool             `json:"reached"`  // it is complete, was refused nowhere, and found a queue (at To, if that is set)
	Hops     []federation.Hop `json:"hops"`     // each after the one that led to it
}

// Trace sends a probe wherever such a message would go, behind what already waits, and returns
// when that is complete or ctx ends. No queue or consumer gets the probe, and nothing counts it.
func (s *Site) Trace(ctx context.Context, p Probe) (trace Trace, err error) {
	message, err := p.message()
	if err != nil {
		return trace, err
	}
	start := func(tx *store.Tx) (federation.Finding, error) {
		r, err := s.Broker.Vhosts.StartProbe(tx, cmp.Or(p.Vhost, broker.DefaultVhost), message)
		switch {
		case err != nil:
			return federation.Finding{}, err
		case s.Forwarder == nil:
			return federation.Finding{Queues: planner.ProbedQueues(r)}, nil
		}
		return s.Forwarder.Foresee(tx, r), nil
	}
	switch {
	case p.To != "" && !s.Declares(p.To):
		return trace, fmt.Errorf("the topology has no site %q", p.To)
	case s.Member != nil:
		ctx, cancel := context.WithTimeout(ctx, MaxTraceWait)
		defer cancel()
		trace.Hops, trace.Complete, err = s.Member.Trace(ctx, p.To, start)
	default:
		trace = Trace{Complete: true, Hops: []federation.Hop{{ID: 1, Site: status.Standalone, State: "routed"}}}
		s.Store.Update(func(tx *store.Tx) { trace.Hops[0].Finding, err = start(tx) })
	}
	trace.narrow(p.To)
	return trace, err
}

func (p Probe) message() (message message.Message, err error) {
	if (p.Queue == "") == (p.Exchange == "") || p.Queue != "" && p.Key != "" {
		return message, errors.New("name an exchange and a key, or else a queue")
	}
	message.Exchange, message.Key = p.Exchange, cmp.Or(p.Queue, p.Key)
	properties := translate.Defaults()
	if properties.Headers, err = translate.TableFromJSON(p.Headers); err != nil {
		return message, err
	}
	if err := errors.Join(translate.CheckName("the key", message.Key), translate.Encode(&message, &properties)); err != nil {
		return message, err
	}
	if len(message.Properties) > maxProbeBytes {
		return message, fmt.Errorf("a probe's headers may take %d bytes", maxProbeBytes)
	}
	return message, nil
}

// narrow keeps the hops on the way to a site, if any leads there, and sets Complete and Reached from them.
func (t *Trace) narrow(to string) {
	wanted := make([]bool, len(t.Hops)+1)
	for _, hop := range slices.Backward(t.Hops) {
		if to != "" && (hop.To == to || hop.Site == to && hop.Lane == "") || wanted[hop.ID] {
			wanted[hop.ID], wanted[hop.After] = true, true
		}
	}
	if wanted[0] {
		t.Hops = slices.DeleteFunc(t.Hops, func(hop federation.Hop) bool { return !wanted[hop.ID] })
	}
	var found, refused, unfinished bool
	for _, hop := range t.Hops {
		found = found || len(hop.Queues) > 0 && (to == "" || hop.Site == to)
		refused = refused || hop.State == "refused"
		unfinished = unfinished || hop.State == "waiting" || hop.State == "sent"
	}
	t.Complete = t.Complete || to != "" && found && !unfinished
	t.Reached = t.Complete && found && !refused
}
