// Package strand works out which messages a change of topology would cut off from their destination.
// It is given what each site holds, and does no I/O.
package strand

import (
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node/internal/status"
	"github.com/ferrymq/ferry/topology"
)

// Unknown stands for a count that cannot be had.
const Unknown = -1

// Messages describes some that a change would strand.
type Messages struct {
	Site     string `json:"site"`     // where they are
	Messages int64  `json:"messages"` // or Unknown
	Reason   string `json:"reason"`
}

// Holdings is what waits at one site. It crosses links as JSON.
type Holdings struct {
	Backlogs   []Backlog        `json:"backlogs,omitempty"`
	Transforms []Backlog        `json:"transforms,omitempty"` // waiting for a shovel's jq program
	Queues     []Queue          `json:"queues,omitempty"`
	Replicas   []status.Replica `json:"replicas,omitempty"`
}

// Backlog is the messages of one of the site's own lanes. A relay's copies do not count, since their origin still has them.
type Backlog struct {
	Lane     string `json:"lane"`
	To       string `json:"to,omitempty"`
	Messages int64  `json:"messages"`
}

// Queue is one that has messages or consumers.
type Queue struct {
	Vhost     string `json:"vhost"`
	Name      string `json:"name"`
	Stream    bool   `json:"stream,omitempty"`
	Messages  int64  `json:"messages"`
	Consumers int    `json:"consumers"`
}

// Possible reports whether the changes could strand anything, so that the sites are worth asking.
func Possible(changes []topology.Change) bool {
	return slices.ContainsFunc(changes, func(c topology.Change) bool {
		// A queue that is added may be there already, with another type.
		return c.Kind == "queue" || c.Action != "add" && c.Kind != "user" && c.Kind != "limit"
	})
}

// At lists what a change would strand at one site. Its holdings are nil if it could not be asked.
func At(site string, before, after *topology.Topology, held *Holdings) []Messages {
	c := count{site: site}
	declared, stays := after.Site(site)
	if !stays {
		c.retirement(held)
	}
	if held == nil {
		return c.found
	}
	if stays {
		c.lanes(before, after, held)
		c.replicas(declared, held.Replicas)
	}
	if len(held.Queues) > 0 {
		c.queues(before.SiteConfig(site).Queues, after.SiteConfig(site).Queues, held.Queues)
	}
	return c.found
}

type count struct {
	site  string
	found []Messages
}

func (c *count) add(messages int64, format string, args ...any) {
	c.found = append(c.found, Messages{Site: c.site, Messages: messages, Reason: fmt.Sprintf(format, args...)})
}

// retirement is listed even with nothing waiting, because the site takes messages until the version reaches it.
func (c *count) retirement(held *Holdings) {
	unsent := int64(Unknown)
	if held != nil {
		unsent = 0
		for _, backlog := range slices.Concat(held.Backlogs, held.Transforms) {
			unsent += backlog.Messages
		}
	}
	c.add(unsent, "%s would be retired, and whatever it has not yet sent would stay there", c.site)
}

func (c *count) lanes(before, after *topology.Topology, held *Holdings) {
	for _, lane := range held.Backlogs {
		if obstacle := obstacle(before, after, c.site, lane); obstacle != "" {
			c.add(lane.Messages, "lane %q has %s waiting at %s, and %s", lane.Lane, status.Counted(lane.Messages, "message"), c.site, obstacle)
		}
	}
	for _, t := range held.Transforms {
		if !slices.ContainsFunc(after.SiteConfig(c.site).Shovels, func(s topology.Shovel) bool { return s.Lane == t.Lane }) {
			c.add(t.Messages, "shovel %q at %s has %s waiting for its jq program, which would be parked", t.Lane, c.site, status.Counted(t.Messages, "message"))
		}
	}
}

func (c *count) queues(was, will []topology.Queue, held []Queue) {
	for _, q := range held {
		named := func(t topology.Queue) bool { return t.Vhost == q.Vhost && t.Name == q.Name }
		otherType := func(t topology.Queue) bool { return named(t) && t.Stream != q.Stream }
		switch messages := status.Counted(q.Messages, "message"); {
		case q.Messages > 0 && dropped(was, will, named):
			c.add(q.Messages, "queue %q at %s holds %s, and would stay behind outside the topology", q.Name, c.site, messages)
		case slices.ContainsFunc(will, otherType) && !slices.ContainsFunc(was, otherType): // a change of type that is already pending holds up no other
			c.add(q.Messages, "queue %q at %s has %s and %s, and cannot change its type until it has none", q.Name, c.site, messages, status.Counted(q.Consumers, "consumer"))
		}
	}
}

// replicas notices a change that keeps only replicas which an earlier one added, and which have no data yet. They would start an empty site.
func (c *count) replicas(site topology.Site, replicas []status.Replica) {
	keepsData := func(r status.Replica) bool {
		_, stays := site.Replica(r.Name)
		return (r.Role == status.Leader || r.Role == status.Follower) && (stays || r.Address != "" && r.Address == site.Address)
	}
	// A site that is already shrinking has no replica at its address, and makes no new choice.
	if alone := len(site.Replicas) == 0 && !slices.ContainsFunc(replicas, func(r status.Replica) bool { return r.Address == site.Address }); alone {
		return
	}
	if len(replicas) > 0 && !slices.ContainsFunc(replicas, keepsData) {
		c.add(Unknown, "%s would keep no replica that is known to have its data; wait until the new ones are followers", site.Name)
	}
}

func dropped[T any](before, after []T, is func(T) bool) bool {
	return slices.ContainsFunc(before, is) && !slices.ContainsFunc(after, is)
}

// obstacle says what would keep a backlog from its target, or is empty. A backlog whose rule is merely removed still drains.
func obstacle(before, after *topology.Topology, origin string, lane Backlog) string {
	here, to := before.SiteConfig(origin), lane.To
	onLane := func(s topology.Shovel) bool { return s.Lane == lane.Lane }
	if to == federation.Anywhere {
		if dropped(here.Shovels, after.SiteConfig(origin).Shovels, onLane) {
			return "their shovel would be removed before it had chosen a site, so they would be parked"
		}
		return ""
	}
	if _, stays := after.Site(to); !stays {
		return fmt.Sprintf("%s would be retired: work would go to another site or be parked, and federated copies would be let go", to)
	}
	if _, reachable := after.Paths(origin, nil)[to]; !reachable && to != origin {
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
