package node

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/bridge"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/httpapi"
	"github.com/ferrymq/ferry/node/internal/translate"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/topology/tomlfile"
)

const (
	defaultTraceWait = "10s"
	maxTraceWait     = 50 * time.Second
	maxProbeBytes    = 16 << 10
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
func (n *Node) Trace(ctx context.Context, p Probe) (trace Trace, err error) {
	message, err := p.message()
	if err != nil {
		return trace, err
	}
	start := func(tx *store.Tx) (federation.Finding, error) {
		r, err := n.broker.StartProbe(tx, cmp.Or(p.Vhost, broker.DefaultVhost), message)
		switch {
		case err != nil:
			return federation.Finding{}, err
		case n.bridge == nil:
			return federation.Finding{Queues: bridge.ProbedQueues(r)}, nil
		}
		return n.bridge.Foresee(tx, r), nil
	}
	switch {
	case p.To != "" && !n.declares(p.To):
		return trace, fmt.Errorf("the topology has no site %q", p.To)
	case n.member != nil:
		ctx, cancel := context.WithTimeout(ctx, maxTraceWait)
		defer cancel()
		trace.Hops, trace.Complete, err = n.member.Trace(ctx, p.To, start)
	default:
		trace = Trace{Complete: true, Hops: []federation.Hop{{ID: 1, Site: "standalone", State: "routed"}}}
		n.store.Update(func(tx *store.Tx) { trace.Hops[0].Finding, err = start(tx) })
	}
	trace.narrow(p.To)
	return trace, err
}

func (n *Node) declares(site string) (declared bool) {
	if n.member != nil {
		_, declared = n.member.Current().Topology.Site(site)
	}
	return declared
}

func (p Probe) message() (message broker.Message, err error) {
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

// narrow keeps the hops on the way to a site, if any leads there, and judges them.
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

func (n *Node) traceRoutes() []httpapi.Route {
	return []httpapi.Route{httpapi.NewRoute("POST /api/v1/trace", auth.Admin, httpapi.JSON(n.postTrace))}
}

func (n *Node) postTrace(r *http.Request) (any, error) {
	var request struct {
		Probe
		Headers json.RawMessage `json:"headers"`
		Wait    string          `json:"wait"`
	}
	if err := httpapi.ReadJSON(r, &request); err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(request.Headers))
	if decoder.UseNumber(); len(request.Headers) > 0 && decoder.Decode(&request.Probe.Headers) != nil {
		return nil, errors.New(`"headers" must be an object`)
	}
	wait, err := measure("wait", cmp.Or(request.Wait, defaultTraceWait), tomlfile.Value.Duration)
	if err != nil {
		return nil, err
	}
	if wait > maxTraceWait {
		return nil, fmt.Errorf("a trace waits at most %s", maxTraceWait)
	}
	ctx, cancel := context.WithTimeout(r.Context(), wait)
	defer cancel()
	return n.Trace(ctx, request.Probe)
}
