package admin

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/admin/strand"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/vhosts"
	"github.com/ferrymq/ferry/topology"
)

const (
	// Any member may ask for holdings, since they are counts like those in a status.
	holdingsTopic = "holdings"

	maxHoldingsCalls   = 64
	holdingsTimeout    = 5 * time.Second // for one site
	allHoldingsTimeout = 20 * time.Second
)

// holdingsQuestion names the queues that a change touches, as a topology.Change does, since a client may have declared them.
// Those that the topology declares are always counted: no change names a shovel's own queue.
type holdingsQuestion struct {
	Queues map[string]bool `json:"queues,omitempty"`
}

func (s *Site) holdings(_ context.Context, asker string, question holdingsQuestion) (held strand.Holdings, _ error) {
	if !s.showsClientQueues(asker) {
		question.Queues = nil // or it could find them by trying names
	}
	now := s.localStatus()
	for _, backlog := range now.Backlogs {
		for _, lane := range backlog.Lanes {
			if lane.Messages > 0 {
				held.Backlogs = append(held.Backlogs, strand.Backlog{Lane: lane.Lane, To: backlog.To, Messages: lane.Messages})
			}
		}
	}
	for _, t := range now.Transforms {
		if t.Waiting > 0 {
			held.Transforms = append(held.Transforms, strand.Backlog{Lane: t.Shovel, Messages: t.Waiting})
		}
	}
	for _, q := range s.Broker.Inventory.Queues(vhosts.Scope{}) {
		name, messages := q.Spec.Name, int64(q.Ready+q.Delayed+q.Waiting+q.Unacked)
		if (q.Declared || question.Queues[name] || question.Queues[name+"@"+q.Vhost]) && (messages > 0 || q.Consumers > 0) {
			isStream := q.Spec.Type != nil && *q.Spec.Type == routing.Stream
			held.Queues = append(held.Queues, strand.Queue{Vhost: q.Vhost, Name: name, Stream: isStream, Messages: messages, Consumers: q.Consumers})
		}
	}
	if s.Replication != nil {
		held.Replicas = s.Replication().Replicas
	}
	return held, nil
}

// countStranded fills in a plan from what this site holds, and with askOthers from what every site within reach does.
func (s *Site) countStranded(ctx context.Context, plan *Plan, before, after *topology.Topology, askOthers bool) {
	question := holdingsQuestion{Queues: map[string]bool{}}
	for _, change := range plan.Changes {
		if change.Kind == "queue" {
			question.Queues[change.Name] = true
		}
	}
	ctx, cancel := context.WithTimeout(ctx, allHoldingsTimeout)
	defer cancel()
	sites := before.Sites()
	held, failures := make([]*strand.Holdings, len(sites)), make([]error, len(sites))
	notInstalled := map[string]bool{}
	if askOthers {
		for _, site := range s.Member.Status().Sites {
			notInstalled[site.Name] = site.State == federation.NotInstalled
		}
	}
	var asking sync.WaitGroup
	turns := make(chan struct{}, maxHoldingsCalls)
	for i, site := range sites {
		if site.Name == s.Name() || askOthers {
			turns <- struct{}{}
			asking.Go(func() {
				held[i], failures[i] = s.askHoldings(ctx, site.Name, question)
				<-turns
			})
		}
	}
	asking.Wait()
	for i, site := range sites {
		plan.Stranded = append(plan.Stranded, strand.At(site.Name, before, after, held[i])...)
		if failures[i] != nil && notInstalled[site.Name] {
			plan.NotAsked = append(plan.NotAsked, federation.Absent{Site: site.Name, Reason: federation.NotInstalled, NotInstalled: true})
		} else if failures[i] != nil {
			plan.NotAsked = append(plan.NotAsked, federation.Absent{Site: site.Name, Reason: failures[i].Error()})
		}
	}
}

func (s *Site) askHoldings(ctx context.Context, site string, question holdingsQuestion) (*strand.Holdings, error) {
	if site == s.Name() {
		own, err := s.holdings(ctx, site, question)
		return &own, err
	}
	if ctx.Err() != nil {
		return nil, errors.New("the time for asking ran out")
	}
	ctx, cancel := context.WithTimeout(ctx, holdingsTimeout)
	defer cancel()
	var held strand.Holdings
	if err := s.Member.Ask(ctx, site, holdingsTopic, question, &held); err != nil {
		return nil, err
	}
	return &held, nil
}
