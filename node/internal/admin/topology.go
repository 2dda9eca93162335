package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/status"
	"github.com/ferrymq/ferry/topology"
)

// ErrStranded is the error of an Apply that would strand messages, and was not allowed to.
var ErrStranded = errors.New("this change would strand messages")

// Plan is what a new topology would change.
type Plan struct {
	Version  uint64            `json:"version"` // the number that it would have
	Changes  []topology.Change `json:"changes"`
	Stranded []Stranded        `json:"stranded"`
}

// Stranded describes messages that a change would cut off from their destination.
type Stranded struct {
	Site     string `json:"site"`     // where they are
	Messages int64  `json:"messages"` // -1 if this node cannot know
	Reason   string `json:"reason"`
}

// Versions gives the signed topology in force, and the one before it or nil.
func (s *Site) Versions() (current, previous []byte) {
	if s.Member == nil {
		return nil, nil
	}
	return s.Member.Versions()
}

// Plan compares a topology with the one in force, and with what this site holds. It fails where signing would.
func (s *Site) Plan(after *topology.Topology) (Plan, error) {
	if s.Member == nil {
		return Plan{}, ErrStandalone
	}
	plan, err := s.compare(after)
	if err == nil {
		err = federation.CheckReplicas(s.Member, after)
	}
	return plan, err
}

func (s *Site) compare(after *topology.Topology) (Plan, error) {
	current := s.Member.Current()
	before := current.Topology
	if after.Network() != before.Network() {
		return Plan{}, fmt.Errorf("the file describes network %q, and this node belongs to %q", after.Network(), before.Network())
	}
	plan := Plan{Version: current.Number + 1, Changes: append([]topology.Change{}, topology.Diff(before, after)...), Stranded: []Stranded{}}
	now := s.localStatus()
	for _, site := range before.Sites() {
		if _, stays := after.Site(site.Name); !stays {
			plan.strand(site.Name, -1, "%s would be retired, and whatever it has not yet sent would stay there", site.Name)
		}
	}
	for _, backlog := range now.Backlogs {
		for _, lane := range backlog.Lanes {
			if lane.Messages == 0 {
				continue
			}
			if obstacle := obstacle(before, after, backlog.To, lane); obstacle != "" {
				plan.strand(now.Site, lane.Messages, "lane %q has %s waiting at %s, and %s", lane.Lane, status.Counted(lane.Messages, "message"), now.Site, obstacle)
			}
		}
	}
	was, will := before.SiteConfig(now.Site), after.SiteConfig(now.Site)
	for _, queue := range now.Queues {
		named := func(q topology.Queue) bool { return q.Vhost == queue.Vhost && q.Name == queue.Name }
		if held := int64(queue.Ready + queue.Delayed + queue.Waiting + queue.Unacked); held > 0 && dropped(was.Queues, will.Queues, named) {
			plan.strand(now.Site, held, "queue %q at %s holds %s, and would stay behind outside the topology", queue.Name, now.Site, status.Counted(held, "message"))
		}
	}
	plan.strandTransforms(&now, will)
	s.strandTypeChanges(&plan, now.Site, was, will)
	if site, stays := after.Site(now.Site); stays && s.Replication != nil {
		plan.strandReplicas(site, s.Replication().Replicas)
	}
	return plan, nil
}

// strandReplicas notices a change that keeps only replicas which an earlier one added, and which have no data yet. They would start an empty site.
func (p *Plan) strandReplicas(site topology.Site, replicas []status.Replica) {
	keepsData := func(r status.Replica) bool {
		_, stays := site.Replica(r.Name)
		return (r.Role == status.Leader || r.Role == status.Follower) && (stays || r.Address != "" && r.Address == site.Address)
	}
	// A site that is already shrinking has no replica at its address, and makes no new choice.
	if alone := len(site.Replicas) == 0 && !slices.ContainsFunc(replicas, func(r status.Replica) bool { return r.Address == site.Address }); alone {
		return
	}
	if len(replicas) > 0 && !slices.ContainsFunc(replicas, keepsData) {
		p.strand(site.Name, -1, "%s would keep no replica that is known to have its data; wait until the new ones are followers", site.Name)
	}
}

// strandTypeChanges finds this site's queues that cannot yet become a stream, or cease to be one.
func (s *Site) strandTypeChanges(plan *Plan, site string, was, will *topology.SiteConfig) {
	for _, wanted := range will.Queues {
		for _, q := range s.Broker.Inventory.Queues(broker.Scope{Vhost: wanted.Vhost, Name: wanted.Name}) {
			held, isStream := int64(q.Ready+q.Delayed+q.Waiting+q.Unacked), q.Spec.Type != nil && *q.Spec.Type == routing.Stream
			if wanted.Stream == isStream || held == 0 && q.Consumers == 0 {
				continue
			}
			// A type change that is already pending does not hold up other changes.
			if !slices.ContainsFunc(was.Queues, func(t topology.Queue) bool {
				return t.Vhost == wanted.Vhost && t.Name == wanted.Name && t.Stream == wanted.Stream
			}) {
				plan.strand(site, held, "queue %q at %s has %s and %s, and cannot change its type until it has none",
					wanted.Name, site, status.Counted(held, "message"), status.Counted(q.Consumers, "consumer"))
			}
		}
	}
}

func (p *Plan) strand(site string, messages int64, format string, args ...any) {
	p.Stranded = append(p.Stranded, Stranded{Site: site, Messages: messages, Reason: fmt.Sprintf(format, args...)})
}

func dropped[T any](before, after []T, is func(T) bool) bool {
	return slices.ContainsFunc(before, is) && !slices.ContainsFunc(after, is)
}

// obstacle says what would keep a backlog from its target, or is empty. A backlog whose rule is merely removed still drains.
func obstacle(before, after *topology.Topology, to string, lane federation.LaneBacklog) string {
	here := before.SiteConfig(lane.Origin)
	onLane := func(s topology.Shovel) bool { return s.Lane == lane.Lane }
	if to == federation.Anywhere {
		if dropped(here.Shovels, after.SiteConfig(lane.Origin).Shovels, onLane) {
			return "their shovel would be removed before it had chosen a site, so they would be parked"
		}
		return ""
	}
	if _, stays := after.Site(to); !stays {
		return fmt.Sprintf("%s would be retired: work would go to another site or be parked, and federated copies would be let go", to)
	}
	if _, reachable := after.Paths(lane.Origin, nil)[to]; !reachable && to != lane.Origin {
		return fmt.Sprintf("no link would lead to %s", to)
	}
	was, will := before.SiteConfig(to), after.SiteConfig(to)
	for _, target := range laneTargets(here, lane.Lane) {
		if dropped(was.Queues, will.Queues, func(q topology.Queue) bool { return q.Vhost == target.vhost && q.Name == target.queue }) {
			return fmt.Sprintf("queue %q would be removed at %s", target.queue, to)
		}
		if dropped(was.Bindings, will.Bindings, func(b topology.Binding) bool { return b.Vhost == target.vhost && b.Source == target.exchange }) {
			return fmt.Sprintf("exchange %q would lose its last declared binding at %s", target.exchange, to)
		}
		if dropped(was.Exchanges, will.Exchanges, func(e topology.Exchange) bool { return e.Vhost == target.vhost && e.Name == target.exchange }) {
			return fmt.Sprintf("exchange %q would be removed at %s", target.exchange, to)
		}
	}
	return ""
}

type laneTarget struct{ vhost, exchange, queue string }

func laneTargets(part *topology.SiteConfig, lane string) (targets []laneTarget) {
	for _, spread := range part.FanOuts {
		if slices.ContainsFunc(spread.Legs(), func(leg topology.Leg) bool { return leg.Lane == lane }) {
			targets = append(targets, laneTarget{vhost: spread.Vhost, exchange: spread.Exchange})
		}
	}
	for _, shovel := range part.Shovels {
		if shovel.Lane == lane {
			targets = append(targets, laneTarget{shovel.ToVhost, shovel.ToExchange, shovel.ToQueue})
		}
	}
	for _, shared := range part.SharedQueues {
		if shared.Lane == lane {
			targets = append(targets, laneTarget{vhost: shared.Vhost, queue: shared.Name})
		}
	}
	return targets
}

// Apply adopts a topology version that the operator has signed, and returns once
// it is on disk here, from where it spreads. Unless strand is set, it refuses a
// change that would strand messages with ErrStranded, and the Plan says which.
func (s *Site) Apply(ctx context.Context, signed []byte, strand bool) (Plan, error) {
	if s.Member == nil {
		return Plan{}, ErrStandalone
	}
	version, err := s.Member.Verify(signed)
	if err != nil {
		return Plan{}, err
	}
	plan, err := s.compare(version.Topology)
	if err != nil {
		return Plan{}, err
	}
	plan.Version = version.Number
	if len(plan.Stranded) > 0 && !strand {
		return plan, ErrStranded
	}
	return plan, s.Member.Apply(ctx, signed)
}
