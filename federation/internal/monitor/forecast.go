package monitor

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes"
	"github.com/ferrymq/ferry/federation/internal/mesh"
	"github.com/ferrymq/ferry/store"
)

// The states of a backlog.
const (
	stateEmpty        = "empty"
	stateMoving       = "moving"
	stateNotInstalled = mesh.NotInstalled
	stateUnreachable  = "unreachable"
	statePaused       = "paused"
	stateRefused      = "refused"
	stateStalled      = "stalled"
)

func stateRank(state string) int {
	return slices.Index([]string{stateEmpty, stateNotInstalled, stateMoving, stateUnreachable, statePaused, stateRefused, stateStalled}, state)
}

// addProgress completes a status with what the monitor has seen: how backlogs move, what has stalled, and since when.
func (m *Monitor) addProgress(tx *store.Tx, s *Status, notInstalled map[string]bool) {
	now := time.Now()
	for relayed, backlogs := range map[bool][]Backlog{false: s.Backlogs, true: s.Relayed} {
		for _, backlog := range backlogs {
			for i := range backlog.Lanes {
				lane := &backlog.Lanes[i]
				o := lanes.OutboxID{Origin: lane.Origin, Lane: lane.Lane, To: backlog.To, Relayed: relayed}
				if m.pace(tx, now, o, lane); lane.State == stateUnreachable && !relayed && m.canReach(o) {
					s.problem("destination-unreachable", o.To, "the path to %s is back, but has yet to carry lane %q, which has %s waiting at %s",
						o.To, o.Lane, messageCount(lane.Messages), m.site).onLane(o.Lane, m.site).ForSeconds = lane.OldestSeconds
				} else if lane.State == stateUnreachable && notInstalled[o.To] {
					lane.State = stateNotInstalled
				}
			}
		}
	}
	forecast(s.Backlogs, s.Relayed, m.quotas(tx))
	m.addStalls(now, s)
	for i := range s.Sites {
		if at, heard := m.lastLive[s.Sites[i].Name]; heard && !at.IsZero() {
			s.Sites[i].HeardSeconds = new(now.Sub(at).Seconds())
		} else if heard || s.Sites[i].Name == m.site {
			s.Sites[i].HeardSeconds = new(0.0)
		}
	}
}

// quotas are the disk's free space, and the host's limits on its use.
func (m *Monitor) quotas(tx *store.Tx) (all []Quota) {
	if m.hostQuotas != nil {
		all = m.hostQuotas(tx)
	}
	if free := m.store.Health().FreeBytes; free >= 0 {
		all = append(all, Quota{Bytes: free})
	}
	return all
}

func pointers[T any](list []T) (all []*T) {
	for i := range list {
		all = append(all, &list[i])
	}
	return all
}

func (m *Monitor) pace(tx *store.Tx, now time.Time, o lanes.OutboxID, lane *LaneBacklog) {
	p, w := m.engine.Progress(o), m.outboxes[o]
	switch {
	case lane.Messages == 0:
		lane.State = stateEmpty
	case p.Refused:
		lane.State = stateRefused
	case !m.canReach(o):
		lane.State = stateUnreachable
	case m.engine.Paused(m.engine.Route(o.To).Next):
		lane.State = statePaused
	case w.isStalled(now, p) || !p.Waiting && m.store.Health().Waiting > stallTimeout:
		lane.State = stateStalled
	case m.isUnproven(now, p, time.Duration(lane.OldestSeconds*float64(time.Second))):
		lane.State = stateUnreachable
	case (o.To == lanes.Anywhere || o.To == m.site) && lane.OldestSeconds > stallTimeout.Seconds() && w != nil && !w.hasMoved(p):
		lane.State = stateRefused // no link drives these, so they wait only for room
	default:
		lane.State = stateMoving
	}
	// A trickle's receipts take up to two looks, after any max_delay.
	lane.inFlight = lane.State == stateMoving && lane.OldestSeconds < (2*watchInterval+m.engine.LongestDelay()).Seconds()
	flowing := lane.State == stateMoving || lane.State == stateEmpty && now.Sub(m.scannedAt) < rateWindow
	if flowing && w != nil && len(w.samples) > 0 {
		first := w.samples[0]
		span := max(now.Sub(first.at), time.Second/4).Seconds()
		lane.DrainPerSecond, lane.FillPerSecond = float64(max(p.Settled-first.settled, 0))/span, float64(max(p.Added-first.added, 0))/span
		if lane.Messages > 0 && now.Sub(first.at) > 2*rateWindow {
			// Samples are taken only when something is acknowledged, so these reach back to messages that came long ago.
			lane.FillPerSecond = m.engine.FillRate(tx, o, rateWindow)
		}
	} else if lane.Messages > 0 {
		lane.FillPerSecond = m.engine.FillRate(tx, o, rateWindow)
	}
}

func (m *Monitor) canReach(o lanes.OutboxID) bool {
	if o.To != lanes.Anywhere {
		return m.engine.Route(o.To).Live
	}
	return slices.ContainsFunc(m.engine.Origin.Choices(o.Lane), func(site string) bool { return m.engine.Route(site).Live })
}

// forecast says when each backlog will be empty or full, and sums its lanes up.
func forecast(own, relayed []Backlog, quotas []Quota) {
	left := secondsLeft(own, relayed, quotas)
	for n, backlog := range slices.Concat(pointers(own), pointers(relayed)) {
		backlog.State = stateEmpty
		allEmpty, emptySeconds := true, 0.0
		for i := range backlog.Lanes {
			lane := &backlog.Lanes[i]
			lane.forecast(left(lane, n < len(own)))
			backlog.DrainPerSecond += lane.DrainPerSecond
			backlog.FillPerSecond += lane.FillPerSecond
			backlog.OldestSeconds = max(backlog.OldestSeconds, lane.OldestSeconds)
			if stateRank(lane.State) > stateRank(backlog.State) {
				backlog.State = lane.State
			}
			if lane.FullSeconds != nil && (backlog.FullSeconds == nil || *lane.FullSeconds < *backlog.FullSeconds) {
				backlog.FullSeconds = lane.FullSeconds
			}
			if lane.EmptySeconds != nil {
				emptySeconds = max(emptySeconds, *lane.EmptySeconds)
			} else if lane.Messages > 0 {
				allEmpty = false
			}
		}
		// A lane that waits behind a more urgent one has no rate of its own yet.
		if net := backlog.DrainPerSecond - backlog.FillPerSecond; backlog.State == stateMoving && allEmpty {
			backlog.EmptySeconds = &emptySeconds
		} else if backlog.State == stateMoving && net > 0 && backlog.FullSeconds == nil {
			backlog.EmptySeconds = new(float64(backlog.Messages) / net)
		}
	}
}

// growth is in bytes a second. It is zero for what is merely in flight, and for a backlog that its rule already trims.
func (l *LaneBacklog) growth() float64 {
	if l.Messages == 0 || l.Skipped > 0 || l.inFlight {
		return 0
	}
	return max(l.FillPerSecond-l.DrainPerSecond, 0) * float64(l.Bytes) / float64(l.Messages)
}

func (l *LaneBacklog) forecast(quotaSeconds float64) {
	if l.Messages == 0 {
		return
	}
	if net := l.DrainPerSecond - l.FillPerSecond; net > 0 {
		l.EmptySeconds = new(float64(l.Messages) / net)
		return
	}
	full, growth := math.Inf(1), l.growth()
	if l.MaxBytes > 0 && l.Bytes+l.Bytes/l.Messages > l.MaxBytes {
		full = 0
	} else if l.MaxBytes > 0 && growth > 0 {
		full = float64(l.MaxBytes-l.Bytes) / growth
	}
	if growth > 0 {
		full = min(full, quotaSeconds)
	}
	if !math.IsInf(full, 1) {
		l.FullSeconds = &full
	}
}

// addStalls raises one problem for each neighbour that takes nothing, and one for each site beyond that gets nothing.
func (m *Monitor) addStalls(now time.Time, s *Status) {
	type stall struct {
		cause, culprit string
		since          time.Time
	}
	links, routes := map[string]stall{}, map[string]stall{}
	note := func(all map[string]stall, site string, found stall) {
		if known, ok := all[site]; !ok || cmp.Or(found.since.Compare(known.since), cmp.Compare(found.cause, known.cause)) < 0 {
			all[site] = found
		}
	}
	for o, w := range m.outboxes {
		if !w.isOverdue(now) {
			continue
		}
		p, route := m.engine.Progress(o), m.engine.Route(o.To)
		if !w.isStalled(now, p) || !route.Live || p.Refused || m.engine.Paused(route.Next) {
			continue
		}
		found := stall{since: w.movedAt}
		if found.cause, found.culprit = m.causeOfStall(w, p, route.Next); w.obstacle != "" {
			found.since = w.ownAt
		}
		if o.To == route.Next || p.Unsent && w.obstacle == "" && now.Sub(m.neighbour(route.Next, now).movedAt) > stallTimeout {
			note(links, route.Next, found)
		}
		if o.To != route.Next {
			note(routes, o.To, found)
		}
	}
	for i, link := range s.Links {
		if found, ok := links[link.Peer]; ok {
			s.Links[i].Stalled = link.State == "up"
			s.problem("link-stalled", link.Peer, "%s", found.cause).ForSeconds = now.Sub(found.since).Seconds()
		}
	}
	for _, site := range slices.Sorted(maps.Keys(routes)) {
		p := s.problem("route-stalled", site, "nothing from %s reaches %s: %s", m.site, site, routes[site].cause)
		if p.ForSeconds = now.Sub(routes[site].since).Seconds(); routes[site].culprit != site {
			p.Peer = routes[site].culprit
		}
	}
}

// troubledFor says how long a holding has been refused or without a path, in seconds; or 0 if that is not known.
func (m *Monitor) troubledFor(h lanes.Holding) float64 {
	since := cmp.Or(m.lastLive[h.To], m.started)
	if w := m.outboxes[lanes.OutboxID{Origin: h.Origin, Lane: h.Lane, To: h.To, Relayed: h.Relayed}]; h.Refused {
		if w == nil || w.refusedAt.IsZero() {
			return 0
		}
		since = w.refusedAt
	}
	return time.Since(since).Seconds()
}
