package monitor

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes"
	"github.com/ferrymq/ferry/store"
	"github.com/ferrymq/ferry/store/wake"
)

// Whatever waits on a live route has a deadline, and only evidence of progress puts that off: an
// acknowledgement, the next site taking something, or that site's report of progress beyond it.
// So silence is never health, while a slow link, or a lane that others outrank, is no stall.
const (
	watchInterval = 2 * time.Second
	stallTimeout  = 12 * time.Second
	// A metered link is seldom asked how it does, so it gets longer.
	meteredStallTimeout = 2 * time.Minute
	rateWindow          = 10 * time.Second
	oldNewsWithin       = time.Second
)

type outboxState struct {
	scannedAt time.Time
	settled   int64     // at the last scan
	provenAt  time.Time // of the latest evidence
	samples   []sample  // one for each scan that found more settled, oldest first
	// due is when it counts as stalled, or zero if it does not wait on a live route. movedAt is what that counts from.
	due, movedAt time.Time
	refusedAt    time.Time
	// Other evidence can mislead: a site whose disk hangs still passes on others' messages, and a new relay takes
	// what the old one could not deliver. So a lane asks for obstacles once its own deadline, ownDue, draws near.
	ownAt, ownDue time.Time
	// obstacle is what the next site says is in the way. While there is one, only acknowledgements count.
	obstacle string
	culprit  string // the site where it lies
}

type sample struct {
	at             time.Time
	added, settled int64
}

type neighbour struct {
	acceptances      uint64
	movedAt, askedAt time.Time
	asking           bool
	fault            string // why it takes nothing, as far as is known
}

// Run watches until ctx ends. It has no timer running while nothing waits on a live route.
func (m *Monitor) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	for busy := false; busy || wake.Wait(ctx, m.traffic.Active); {
		var checks map[string]*check
		m.store.Update(func(*store.Tx) { checks, busy = m.scan(time.Now()) })
		for peer, d := range checks {
			running.Go(func() { m.checkProgress(ctx, peer, d) })
		}
		if !wake.Sleep(ctx, watchInterval) {
			return
		}
	}
}

// scan returns the outboxes to ask each neighbour about, and whether anything has a deadline.
func (m *Monitor) scan(now time.Time) (checks map[string]*check, busy bool) {
	// After a rest, or a pause of this process, nothing is known of the time between.
	resumed := now.Sub(m.scannedAt) > 3*watchInterval
	m.scannedAt, checks = now, map[string]*check{}
	for peer := range m.traffic.Peers() {
		m.neighbour(peer, now) // also while nothing waits, or old progress would later pass for new
	}
	m.engine.EachProgress(func(p lanes.Progress) {
		w := m.outboxes[p.OutboxID]
		if w == nil {
			w = &outboxState{settled: p.Settled}
			m.outboxes[p.OutboxID] = w
		}
		moved := w.note(now, p, resumed, m.cameLive[p.To])
		route := m.engine.Route(p.To)
		if !p.Waiting || p.Refused || !route.Live || route.Next == "" || m.engine.Paused(route.Next) {
			w.due = time.Time{}
			return
		}
		busy = true
		next, timeout := m.neighbour(route.Next, now), m.timeout(route.Next)
		switch {
		case moved || resumed || w.due.IsZero():
			w.due, w.movedAt, w.ownAt, w.obstacle = now.Add(timeout), now, now, ""
		case route.Next == p.To && p.Unsent:
			w.trustLink(next.movedAt, timeout) // but that proves nothing until the site says that its disk works
		}
		// A slow link's round trip grows as its queue fills, and questions wait in that queue too.
		if due := w.movedAt.Add(timeout); due.After(w.due) {
			w.due = due
		}
		w.ownDue = w.ownAt.Add(timeout)
		if now.Sub(w.ownAt) >= m.checkAfter(route.Next) && next.mayBeAsked(now, timeout, now.After(w.due)) {
			d := cmp.Or(checks[route.Next], &check{link: m.traffic.Link(route.Next)})
			checks[route.Next], d.outboxes, d.urgent = d, append(d.outboxes, p.OutboxID), d.urgent || !now.After(w.due)
		}
	})
	for peer := range checks {
		next := m.neighbours[peer]
		next.asking, next.askedAt = true, now
	}
	maps.DeleteFunc(m.outboxes, func(_ lanes.OutboxID, w *outboxState) bool { return w.scannedAt != now })
	return checks, busy
}

// note reports whether the outbox has moved since the last scan. Its path has been live since cameLive.
func (w *outboxState) note(now time.Time, p lanes.Progress, resumed bool, cameLive time.Time) (moved bool) {
	if w.hasMovedSince(cameLive, p) {
		w.prove(now)
	}
	moved, w.settled, w.scannedAt = w.hasMoved(p), p.Settled, now
	if !p.Refused {
		w.refusedAt = time.Time{}
	} else if w.refusedAt.IsZero() {
		w.refusedAt = now
	}
	if resumed || w.due.IsZero() && len(w.samples) > 0 && now.Sub(w.samples[len(w.samples)-1].at) > rateWindow {
		w.samples = w.samples[:0]
	}
	if moved || len(w.samples) == 0 {
		w.samples = append(w.samples, sample{now, p.Added, p.Settled})
	}
	for len(w.samples) > 2 && now.Sub(w.samples[1].at) >= rateWindow {
		w.samples = w.samples[1:]
	}
	return moved
}

func (w *outboxState) hasMoved(p lanes.Progress) bool { return w.settled != p.Settled }

// hasMovedSince leaves out what comes with a path's return: acknowledgements that relays have kept from earlier.
func (w *outboxState) hasMovedSince(cameLive time.Time, p lanes.Progress) bool {
	return w.hasMoved(p) && w.scannedAt.Sub(cameLive) >= oldNewsWithin
}

func (w *outboxState) prove(at time.Time) {
	if at.After(w.provenAt) {
		w.provenAt = at
	}
}

// isUnproven reports whether a lane waited for its path, and has not been seen to move since that came back.
// Otherwise a link that comes and goes would show as healthy each time, whatever is wrong beyond it.
func (m *Monitor) isUnproven(now time.Time, p lanes.Progress, oldest time.Duration) bool {
	back, w := m.cameLive[p.To], m.outboxes[p.OutboxID]
	return p.Waiting && oldest > max(2*watchInterval, now.Sub(back)) && (w == nil || w.provenAt.Before(back) && !w.hasMovedSince(back, p))
}

// trustLink takes the next link's progress for the lane's.
func (w *outboxState) trustLink(movedAt time.Time, timeout time.Duration) (trusted bool) {
	if trusted = w.obstacle == ""; trusted {
		w.extendDeadline(movedAt, movedAt.Add(timeout))
	}
	return trusted
}

// extendDeadline can prevent a stall, but only an acknowledgement ends one.
func (w *outboxState) extendDeadline(movedAt, due time.Time) {
	if due.After(w.due) && movedAt.Sub(w.due) <= watchInterval {
		w.due, w.movedAt = due, movedAt
	}
}

func (w *outboxState) isOverdue(now time.Time) bool {
	return !w.due.IsZero() && (now.After(w.due) || w.obstacle != "" && now.After(w.ownDue))
}

func (w *outboxState) isStalled(now time.Time, p lanes.Progress) bool {
	return w != nil && p.Waiting && w.isOverdue(now) && !w.hasMoved(p)
}

// neighbour brings up to date what is known of a neighbour's progress.
func (m *Monitor) neighbour(peer string, now time.Time) *neighbour {
	n := m.neighbours[peer]
	if n == nil {
		n = &neighbour{}
		m.neighbours[peer] = n
	}
	if acceptances := m.engine.Acceptances(peer); acceptances != n.acceptances {
		if n.acceptances = acceptances; acceptances > 0 {
			n.movedAt, n.fault = now, ""
		}
	}
	return n
}

// mayBeAsked asks less often once there is a stall, which an acknowledgement ends without a question.
func (n *neighbour) mayBeAsked(now time.Time, timeout time.Duration, stalled bool) bool {
	pause := timeout / 8
	if stalled {
		pause = timeout / 2
	}
	return !n.asking && now.Sub(n.askedAt) >= pause
}

// checkAfter does not grow with the round trip, since a slow link's answer needs the most time.
func (m *Monitor) checkAfter(peer string) time.Duration {
	if link := m.traffic.Link(peer); link != nil && link.Metered() {
		return meteredStallTimeout / 3
	}
	return stallTimeout / 3
}

// timeout leaves time for a question and its answer, however long the link. Where an overflowing
// queue has made the round trip long, they also wait for several rounds of repeated packets.
func (m *Monitor) timeout(peer string) time.Duration {
	link := m.traffic.Link(peer)
	switch {
	case link == nil:
		return stallTimeout
	case link.Metered():
		return meteredStallTimeout
	}
	return min(max(stallTimeout, stallTimeout/3+8*link.RTT()), meteredStallTimeout)
}

// NoteRoutes keeps when each site was last within reach.
func (m *Monitor) NoteRoutes(_ *store.Tx, routes map[string]lanes.Route) {
	for site, route := range routes {
		if at, known := m.lastLive[site]; route.Live && (!known || !at.IsZero()) {
			m.lastLive[site], m.cameLive[site] = time.Time{}, time.Now()
		} else if !route.Live && known && at.IsZero() {
			m.lastLive[site] = time.Now()
		}
	}
	gone := func(site string) bool {
		_, declared := routes[site]
		return !declared
	}
	maps.DeleteFunc(m.lastLive, func(site string, _ time.Time) bool { return gone(site) })
	maps.DeleteFunc(m.cameLive, func(site string, _ time.Time) bool { return gone(site) })
	maps.DeleteFunc(m.neighbours, func(site string, n *neighbour) bool { return gone(site) && !n.asking })
	m.traffic.Active.Raise()
}
