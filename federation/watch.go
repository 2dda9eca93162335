package federation

import (
	"cmp"
	"context"
	"maps"
	"time"

	"github.com/ferrymq/ferry/federation/internal/lanes"
	"github.com/ferrymq/ferry/store"
)

// Whatever waits on a live route has a deadline, and only evidence of progress puts that off: an
// acknowledgement, the next site taking something, or that site's word for the rest of the way.
// So silence is never health, while a slow link, or a lane that others outrank, is no stall.
const (
	watchInterval = 2 * time.Second
	stallPatience = 12 * time.Second
	// A metered link is seldom asked how it does, so it gets longer.
	meteredPatience = 2 * time.Minute
	rateWindow      = 10 * time.Second
)

// watch follows the progress of every outlet. It belongs to the store's lock.
type watch struct {
	started, lookedAt time.Time
	outlets           map[lanes.Outlet]*watched
	neighbours        map[string]*neighbour
	// lastLive holds when a working path last led to each site, and the zero time while one does.
	lastLive map[string]time.Time
	cameLive map[string]time.Time // when the present one began to
}

type watched struct {
	lookedAt time.Time
	settled  int64     // at the last look
	provenAt time.Time // of the latest evidence
	samples  []sample  // one for each look that found more settled, oldest first
	// due is when it counts as stalled, or zero if it does not wait on a live route. movedAt is what that counts from.
	due, movedAt time.Time
	refusedAt    time.Time
	beyond       string // why the next site does not pass it on, in that site's words
	// A relay whose disk hangs still passes on others' messages, which is no evidence for its own.
	// So a lane that rests on the link's progress since ownAt asks, and keeps the fault that it hears.
	ownAt time.Time
	fault string
}

type sample struct {
	at             time.Time
	added, settled int64
}

type neighbour struct {
	landings         uint64
	movedAt, askedAt time.Time
	asking           bool
	fault            string // why it takes nothing, as far as is known
}

func newWatch() watch {
	return watch{
		started: time.Now(), outlets: map[lanes.Outlet]*watched{}, neighbours: map[string]*neighbour{}, lastLive: map[string]time.Time{},
		cameLive: map[string]time.Time{},
	}
}

// keepWatch has no timer running while nothing waits on a live route.
func (m *Member) keepWatch(ctx context.Context) {
	for busy := false; busy || m.stirred.wait(ctx) == nil; {
		var doubts map[string]*doubt
		m.store.Update(func(*store.Tx) { doubts, busy = m.look(time.Now()) })
		for peer, d := range doubts {
			m.running.Go(func() { m.takePulse(ctx, peer, d) })
		}
		select {
		case <-time.After(watchInterval):
		case <-ctx.Done():
			return
		}
	}
}

// look returns the outlets to ask each neighbour about, and whether anything has a deadline.
func (m *Member) look(now time.Time) (doubts map[string]*doubt, busy bool) {
	// After a rest, or a pause of this process, nothing is known of the time between.
	afresh := now.Sub(m.watch.lookedAt) > 3*watchInterval
	m.watch.lookedAt, doubts = now, map[string]*doubt{}
	for peer := range m.traffic {
		m.neighbour(peer, now) // also while nothing waits, or old progress would later pass for new
	}
	m.engine.EachProgress(func(p lanes.Progress) {
		w := m.watch.outlets[p.Outlet]
		if w == nil {
			w = &watched{settled: p.Settled}
			m.watch.outlets[p.Outlet] = w
		}
		moved := w.note(now, p, afresh)
		route := m.engine.Route(p.To)
		if !p.Waiting || p.Refused || !route.Live || route.Next == "" || m.engine.Paused(route.Next) {
			w.due = time.Time{}
			return
		}
		busy = true
		next, patience := m.neighbour(route.Next, now), m.patience(route.Next)
		switch {
		case moved || afresh || w.due.IsZero():
			w.due, w.movedAt, w.ownAt, w.beyond, w.fault = now.Add(patience), now, now, "", ""
		// The link's progress can prevent a stall, but only the lane's own ends one.
		case route.Next == p.To && p.Unsent && w.fault == "" && next.movedAt.Sub(w.due) <= watchInterval:
			w.putOff(next.movedAt, next.movedAt.Add(patience))
			w.prove(next.movedAt)
		}
		// A slow link's round trip grows as its queue fills, and questions wait in that queue too.
		if due := w.movedAt.Add(patience); due.After(w.due) {
			w.due = due
		}
		doubted := w.due.Sub(now) <= patience*2/3 || route.Next == p.To && now.Sub(w.ownAt) >= patience/3
		if doubted && next.mayBeAsked(now, patience, now.After(w.due)) {
			d := cmp.Or(doubts[route.Next], &doubt{})
			doubts[route.Next], d.outlets, d.pressing = d, append(d.outlets, p.Outlet), d.pressing || !now.After(w.due)
		}
	})
	for peer := range doubts {
		next := m.watch.neighbours[peer]
		next.asking, next.askedAt = true, now
	}
	maps.DeleteFunc(m.watch.outlets, func(_ lanes.Outlet, w *watched) bool { return w.lookedAt != now })
	return doubts, busy
}

// note reports whether the outlet has moved since the last look.
func (w *watched) note(now time.Time, p lanes.Progress, afresh bool) (moved bool) {
	w.lookedAt = now
	if !p.Refused {
		w.refusedAt = time.Time{}
	} else if w.refusedAt.IsZero() {
		w.refusedAt = now
	}
	if afresh || w.due.IsZero() && len(w.samples) > 0 && now.Sub(w.samples[len(w.samples)-1].at) > rateWindow {
		w.samples = w.samples[:0]
	}
	if moved, w.settled = w.hasMoved(p), p.Settled; moved {
		w.prove(now)
	}
	if moved || len(w.samples) == 0 {
		w.samples = append(w.samples, sample{now, p.Added, p.Settled})
	}
	for len(w.samples) > 2 && now.Sub(w.samples[1].at) >= rateWindow {
		w.samples = w.samples[1:]
	}
	return moved
}

func (w *watched) hasMoved(p lanes.Progress) bool { return w.settled != p.Settled }

func (w *watched) prove(at time.Time) {
	if at.After(w.provenAt) {
		w.provenAt = at
	}
}

// isUnproven reports whether a lane waited for its path, and has not been seen to move since that came back.
// Otherwise a link that comes and goes would show as healthy each time, whatever is wrong beyond it.
func (m *Member) isUnproven(now time.Time, p lanes.Progress, oldest time.Duration) bool {
	back, w := m.watch.cameLive[p.To], m.watch.outlets[p.Outlet]
	return p.Waiting && oldest > max(2*watchInterval, now.Sub(back)) && (w == nil || w.provenAt.Before(back) && !w.hasMoved(p))
}

func (w *watched) putOff(movedAt, due time.Time) {
	if due.After(w.due) {
		w.due, w.movedAt, w.beyond = due, movedAt, ""
	}
}

func (w *watched) isStalled(now time.Time, p lanes.Progress) bool {
	return w != nil && p.Waiting && !w.due.IsZero() && now.After(w.due) && !w.hasMoved(p)
}

// neighbour brings up to date what is known of a neighbour's progress.
func (m *Member) neighbour(peer string, now time.Time) *neighbour {
	n := m.watch.neighbours[peer]
	if n == nil {
		n = &neighbour{}
		m.watch.neighbours[peer] = n
	}
	if landings := m.engine.Landings(peer); landings != n.landings {
		if n.landings = landings; landings > 0 {
			n.movedAt, n.fault = now, ""
		}
	}
	return n
}

// mayBeAsked asks less often once there is a stall, which an acknowledgement ends without a question.
func (n *neighbour) mayBeAsked(now time.Time, patience time.Duration, stalled bool) bool {
	pause := patience / 8
	if stalled {
		pause = patience / 2
	}
	return !n.asking && now.Sub(n.askedAt) >= pause
}

// patience leaves time for a question and its answer, however long the link.
func (m *Member) patience(peer string) time.Duration {
	s := m.traffic[peer].session
	switch {
	case s == nil:
		return stallPatience
	case s.link.Settings().Metered:
		return meteredPatience
	}
	return min(max(stallPatience, stallPatience*2/3+4*s.link.RTT()), meteredPatience)
}

// noteRoutes keeps when each site was last within reach.
func (m *Member) noteRoutes(routes map[string]lanes.Route) {
	for site, route := range routes {
		if at, known := m.watch.lastLive[site]; route.Live && (!known || !at.IsZero()) {
			m.watch.lastLive[site], m.watch.cameLive[site] = time.Time{}, time.Now()
		} else if !route.Live && known && at.IsZero() {
			m.watch.lastLive[site] = time.Now()
		}
	}
	gone := func(site string) bool {
		_, declared := routes[site]
		return !declared
	}
	maps.DeleteFunc(m.watch.lastLive, func(site string, _ time.Time) bool { return gone(site) })
	maps.DeleteFunc(m.watch.cameLive, func(site string, _ time.Time) bool { return gone(site) })
	maps.DeleteFunc(m.watch.neighbours, func(site string, n *neighbour) bool { return gone(site) && !n.asking })
	m.stirred.raise()
}
