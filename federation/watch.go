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
	oldNewsWithin   = time.Second
)

// watch follows the progress of every outlet. It belongs to the store's lock.
type watch struct {
	started, lookedAt time.Time
	outlets           map[lanes.Outlet]*watched
	neighbours        map[string]*neighbour
	// lastLive holds when a working path last led to each site, and the zero time while one does.
	lastLive map[string]time.Time
	cameLive map[string]time.Time // when the present one began to
	// hostQuotas gives the host's limits on the disk. It may be nil.
	hostQuotas func(*store.Tx) []Quota
}

type watched struct {
	lookedAt time.Time
	settled  int64     // at the last look
	provenAt time.Time // of the latest evidence
	samples  []sample  // one for each look that found more settled, oldest first
	// due is when it counts as stalled, or zero if it does not wait on a live route. movedAt is what that counts from.
	due, movedAt time.Time
	refusedAt    time.Time
	// Other evidence can mislead: a site whose disk hangs still passes on others' messages, and a new relay takes
	// what the old one could not deliver. So a lane asks for obstacles once its own deadline, ownDue, draws near.
	ownAt, ownDue time.Time
	// obstacle is what the next site says is in the way. While there is one, only acknowledgements count.
	obstacle string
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
		moved := w.note(now, p, afresh, m.watch.cameLive[p.To])
		route := m.engine.Route(p.To)
		if !p.Waiting || p.Refused || !route.Live || route.Next == "" || m.engine.Paused(route.Next) {
			w.due = time.Time{}
			return
		}
		busy = true
		next, patience := m.neighbour(route.Next, now), m.patience(route.Next)
		switch {
		case moved || afresh || w.due.IsZero():
			w.due, w.movedAt, w.ownAt, w.obstacle = now.Add(patience), now, now, ""
		case route.Next == p.To && p.Unsent:
			w.trustLink(next.movedAt, patience) // but that proves nothing until the site says that its disk works
		}
		// A slow link's round trip grows as its queue fills, and questions wait in that queue too.
		if due := w.movedAt.Add(patience); due.After(w.due) {
			w.due = due
		}
		w.ownDue = w.ownAt.Add(patience)
		if now.Sub(w.ownAt) >= m.doubtAfter(route.Next) && next.mayBeAsked(now, patience, now.After(w.due)) {
			d := cmp.Or(doubts[route.Next], &doubt{session: m.traffic[route.Next].session})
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

// note reports whether the outlet has moved since the last look. Its path has been live since cameLive.
func (w *watched) note(now time.Time, p lanes.Progress, afresh bool, cameLive time.Time) (moved bool) {
	if w.hasMovedSince(cameLive, p) {
		w.prove(now)
	}
	moved, w.settled, w.lookedAt = w.hasMoved(p), p.Settled, now
	if !p.Refused {
		w.refusedAt = time.Time{}
	} else if w.refusedAt.IsZero() {
		w.refusedAt = now
	}
	if afresh || w.due.IsZero() && len(w.samples) > 0 && now.Sub(w.samples[len(w.samples)-1].at) > rateWindow {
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

func (w *watched) hasMoved(p lanes.Progress) bool { return w.settled != p.Settled }

// hasMovedSince leaves out what comes with a path's return: acknowledgements that relays have kept from earlier.
func (w *watched) hasMovedSince(cameLive time.Time, p lanes.Progress) bool {
	return w.hasMoved(p) && w.lookedAt.Sub(cameLive) >= oldNewsWithin
}

func (w *watched) prove(at time.Time) {
	if at.After(w.provenAt) {
		w.provenAt = at
	}
}

// isUnproven reports whether a lane waited for its path, and has not been seen to move since that came back.
// Otherwise a link that comes and goes would show as healthy each time, whatever is wrong beyond it.
func (m *Member) isUnproven(now time.Time, p lanes.Progress, oldest time.Duration) bool {
	back, w := m.watch.cameLive[p.To], m.watch.outlets[p.Outlet]
	return p.Waiting && oldest > max(2*watchInterval, now.Sub(back)) && (w == nil || w.provenAt.Before(back) && !w.hasMovedSince(back, p))
}

// trustLink takes the next link's progress for the lane's.
func (w *watched) trustLink(movedAt time.Time, patience time.Duration) (trusted bool) {
	if trusted = w.obstacle == ""; trusted {
		w.putOff(movedAt, movedAt.Add(patience))
	}
	return trusted
}

// putOff can prevent a stall, but only an acknowledgement ends one.
func (w *watched) putOff(movedAt, due time.Time) {
	if due.After(w.due) && movedAt.Sub(w.due) <= watchInterval {
		w.due, w.movedAt = due, movedAt
	}
}

func (w *watched) isOverdue(now time.Time) bool {
	return !w.due.IsZero() && (now.After(w.due) || w.obstacle != "" && now.After(w.ownDue))
}

func (w *watched) isStalled(now time.Time, p lanes.Progress) bool {
	return w != nil && p.Waiting && w.isOverdue(now) && !w.hasMoved(p)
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

// doubtAfter does not grow with the round trip, since a slow link's answer needs the most time.
func (m *Member) doubtAfter(peer string) time.Duration {
	if s := m.traffic[peer].session; s != nil && s.link.Settings().Metered {
		return meteredPatience / 3
	}
	return stallPatience / 3
}

// patience leaves time for a question and its answer, however long the link. Where an overflowing
// queue has made the round trip long, they also wait for several rounds of repeated packets.
func (m *Member) patience(peer string) time.Duration {
	s := m.traffic[peer].session
	switch {
	case s == nil:
		return stallPatience
	case s.link.Settings().Metered:
		return meteredPatience
	}
	return min(max(stallPatience, stallPatience/3+8*s.link.RTT()), meteredPatience)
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
