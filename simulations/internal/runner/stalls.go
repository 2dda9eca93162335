package runner

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/simulations/internal/bubble"
	"github.com/ferrymq/ferry/simulations/internal/check"
	"github.com/ferrymq/ferry/simulations/internal/scenario"
	"github.com/ferrymq/ferry/store/wake"
	"github.com/ferrymq/ferry/topology"
)

const auditPatience = 2 * time.Minute

// blocks follows which routes the emulator lets nothing through, and notes when their origins show them as healthy.
type blocks struct {
	mu         sync.Mutex
	since      map[check.Pair]check.Assurance
	assurances []check.Assurance
	changed    wake.Signal
}

// changeFaults makes a change to the faults, and notes the blocks on either side of it.
func (r *run) changeFaults(change func()) {
	r.noteBlocks()
	change()
	r.noteBlocks()
	r.blocks.changed.Raise()
}

func (r *run) noteBlocks() {
	t, now, neighbours := r.rollout.newest(), r.journal.Now(), map[string][]string{}
	for _, name := range r.names {
		for _, link := range t.Links(name) {
			if r.sites[name].answers() && r.sites[link.Peer].answers() && r.reach.passable(t, name, link.Peer) {
				neighbours[name] = append(neighbours[name], link.Peer)
			}
		}
	}
	b := &r.blocks
	b.mu.Lock()
	defer b.mu.Unlock()
	blocked, done := map[check.Pair]check.Assurance{}, map[string]bool{}
	for _, publisher := range r.Publishers {
		from := publisher.Site
		if done[from] || !scenario.Lists(t, from) || r.sites[from].serving() == nil {
			continue
		}
		done[from] = true
		reached := spread(t, from, func(site string) []string { return neighbours[site] })
		for _, to := range r.names {
			stuck, full := r.sites[to].diskFaults()
			if pair := (check.Pair{From: from, To: to}); to != from && scenario.Lists(t, to) && (!reached[to] || stuck || full) {
				block := check.Assurance{Pair: pair, Blocked: now, Leaky: reached[to] && !stuck}
				if earlier, ok := b.since[pair]; ok && earlier.Leaky == block.Leaky {
					block.Blocked = earlier.Blocked
				}
				blocked[pair] = block
			}
		}
	}
	b.since = blocked
}

// watchBlocks looks often for a minute after each change, and then ever more seldom. A look costs the square of the sites.
func (r *run) watchBlocks(ctx context.Context) {
	soonest := max(2*time.Second, time.Duration(len(r.names))*time.Second/10)
	pause, changedAt := soonest, time.Now()
	for {
		var again <-chan time.Time
		if r.lookAtBlocks() {
			again = time.After(pause)
		}
		select {
		case <-again:
			r.noteBlocks() // a revived site takes a while to serve
			pause = max(soonest, (time.Since(changedAt)-time.Minute)/4)
		case <-r.blocks.changed:
			pause, changedAt = soonest, time.Now()
		case <-ctx.Done():
			return
		}
	}
}

// lookAtBlocks reports whether there are any.
func (r *run) lookAtBlocks() bool {
	b, t, now := &r.blocks, r.rollout.newest(), r.journal.Now()
	b.mu.Lock()
	defer b.mu.Unlock()
	troubled := map[string]map[string]bool{}
	for pair, block := range b.since {
		running := r.sites[pair.From].serving()
		if running == nil || now-block.Blocked <= check.StallLimit {
			continue
		}
		if troubled[pair.From] == nil {
			troubled[pair.From] = troubledSites(running.Status())
		}
		if !troubled[pair.From][pair.To] {
			block.At, block.Metered, block.MaxDelay = now, mayBeMetered(t, pair), t.LongestDelay()
			b.assurances = append(b.assurances, block)
		}
	}
	return len(b.since) > 0
}

// answers reports whether the site's node serves, or a clone does in its place.
func (s *site) answers() bool {
	s.mu.Lock()
	cloned := s.linkedClones > 0
	s.mu.Unlock()
	return cloned || s.serving() != nil
}

// diskFaults tells a disk that syncs nothing from one that is full. A clone's disk has neither fault.
func (s *site) diskFaults() (stuck, full bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	stuck = s.mostLocked(func(m *machine) bool { return m.hangs+m.failures > 0 })
	full = !slices.ContainsFunc(s.machines, func(m *machine) bool { return m.fills == 0 })
	return s.linkedClones == 0 && stuck, s.linkedClones == 0 && full
}

// troubledSites are those that a status names in a problem, and whose backlog it does not call moving.
// A site that has been cut off from the start may be called not installed instead, and one within an offline time is away.
func troubledSites(status node.Status) map[string]bool {
	troubled := map[string]bool{}
	for _, problem := range status.Problems {
		troubled[problem.Site] = true
		if problem.Code == "destination-full" {
			troubled[problem.Peer] = true // the full site may be a relay on the way there
		}
	}
	for _, backlog := range status.Backlogs {
		if backlog.State == "moving" && backlog.OldestSeconds > check.StallLimit.Seconds() {
			delete(troubled, backlog.To)
		} else if backlog.Away {
			troubled[backlog.To] = true
		}
	}
	for _, site := range status.Sites {
		troubled[site.Name] = troubled[site.Name] || site.State == federation.NotInstalled || site.Away
	}
	return troubled
}

func mayBeMetered(t *topology.Topology, pair check.Pair) bool {
	onWay := func(name string) bool {
		site, _ := t.Site(name)
		return site.Relay || name == pair.From || name == pair.To
	}
	return slices.ContainsFunc(t.Sites(), func(site topology.Site) bool {
		return onWay(site.Name) && slices.ContainsFunc(t.Links(site.Name), func(link topology.Link) bool { return link.Metered && onWay(link.Peer) })
	})
}

// audit has one site, which the seed chooses, audit the network.
func (r *run) audit(ctx context.Context, end *check.Ending) {
	t := r.rollout.newest()
	sites := t.Sites()
	end.Declared = map[string]bool{}
	for _, site := range sites {
		end.Declared[site.Name] = true
	}
	name := sites[r.options.Seed%uint64(len(sites))].Name
	if r.sites[name] == nil || r.sites[name].serving() == nil {
		return
	}
	if !end.FaultStands {
		end.Reaches = r.reach.reachable(t, name)
	}
	// A lossy link may have just gone down, and is soon back.
	for range 5 {
		asking, cancel := context.WithTimeout(ctx, auditPatience)
		audit, err := r.sites[name].serving().Audit(asking)
		cancel()
		if err != nil {
			r.fail("audit", err.Error())
			return
		}
		end.Audit = &audit
		if !slices.ContainsFunc(audit.NotAsked, func(a federation.Absent) bool { return end.Reaches[a.Site] }) || !bubble.Sleep(ctx, 30*time.Second) {
			return
		}
	}
}
