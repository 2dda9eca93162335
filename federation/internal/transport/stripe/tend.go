package stripe

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/ferrymq/ferry/store/backoff"
)

const (
	minLook        = 10 * time.Millisecond
	glancesPerLook = 4

	// Windows shrink with each loss and a dial takes two round trips, so some connections are opened ahead of need.
	spareFactor = 1.1
	// freshWindowBytes is what a new connection soon has.
	freshWindowBytes = 48 << 10

	// maxDials stays within the 32 handshakes that a listener queues.
	maxDials = 24
	// A dial that fails holds the next back for this long, doubling.
	firstDialPause = time.Second
	maxDialPause   = 16 * time.Second
	// A connection that neither end wants stays open for this long, since the next burst would wait a round trip for a dial.
	lingerRoundTrips     = 200
	minLinger, maxLinger = 10 * time.Second, 2 * time.Minute

	// A handshake takes about 8 KB, so a metered link earns each connection by sending this much.
	meteredBytesPerStripe = 128 << 10

	// A chunk is sent again, another way, once its class has waited this long for it.
	overdueRoundTrips = 5
	minOverdue        = 250 * time.Millisecond
	// An extra connection is given up once it has answered nothing for this long.
	silentRoundTrips = 8
	minSilence       = 2 * time.Second
)

// pool is the state of opening and closing connections.
type pool struct {
	tending bool
	// How many connections each end would like to have open.
	wants, peerWants int
	// spellBytes is what has been sent since the bundle was last idle.
	spellBytes int64

	dials      int
	lastNumber uint32
	backoff    backoff.State
	// needed is the most connections that either end has wanted since neededAt.
	needed   int
	neededAt time.Time

	noteDue, noteAwaited bool
	givenUp              []uint32
}

func (b *Bundle) sleep(duration time.Duration) bool {
	timer := time.NewTimer(duration)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-b.ctx.Done():
		return false
	}
}

func (b *Bundle) wakeTenderLocked() {
	if !b.pool.tending {
		b.pool.tending, b.pool.spellBytes = true, 0
		first := b.stripes[0]
		before := first.seen
		first.seen = b.config.First.Path()
		if b.doubling.idle.packets += float64(first.seen.SentPackets - before.SentPackets); first.seen.LostPackets > before.LostPackets {
			b.doubling.idle.losses++
		}
		b.startLocked(b.tend)
	}
}

// tend looks at the path twice in a round trip, until the bundle is idle on one connection.
func (b *Bundle) tend() {
	b.resume()
	for tending := true; tending; {
		g := glances{began: time.Now()}
		period := max(b.config.First.Path().LeastRTT/2, minLook)
		for range glancesPerLook {
			due := time.Now().Add(period / glancesPerLook)
			if !b.sleep(period / glancesPerLook) {
				return
			}
			g.late += time.Since(due) / glancesPerLook
			b.mu.Lock()
			waited := g.waiting
			b.glanceLocked(&g)
			b.mu.Unlock()
			if g.waiting && !waited {
				b.resume()
			}
		}
		if period > minLook { // a LAN has no use for it
			g.demand = b.askDemand()
		}
		b.mu.Lock()
		b.look(b.read(g, time.Now()))
		tending = len(b.stripes) > 1 || b.control.targetBytes > 0 || !b.control.idle() || b.config.Dial != nil && b.pool.peerWants > 1
		b.pool.tending = tending
		b.mu.Unlock()
	}
}

// resume opens at once the connections that the path is remembered to need, if a burst has begun.
func (b *Bundle) resume() {
	b.mu.Lock()
	possible := len(b.out.queue) > 0 && b.control.backlogged <= firstReadings && b.control.base >= minDoubledRoundTrip && b.control.memory.peakBytes > 0
	b.mu.Unlock()
	if !possible {
		return
	}
	d := b.askDemand()
	limit, metered := b.config.Settings()
	b.mu.Lock()
	defer b.mu.Unlock()
	if now := time.Now(); !metered && b.control.resume(d.unsentBytes, b.config.First.Path(), now) {
		b.doubleLocked(reading{at: now}, metered) // the burst needs the room
		b.adjust(limit, now)
	}
}

// adjust brings the connections in line with the target.
func (b *Bundle) adjust(limit int, now time.Time) {
	if wants := b.choose(limit); wants != b.pool.wants {
		if b.pool.wants = wants; b.config.Dial == nil {
			b.tell()
		}
	}
	if b.config.Dial != nil {
		b.recruit(now)
	}
	b.dispatchLocked()
}

func (b *Bundle) look(r reading) {
	now := r.at
	limit, metered := b.config.Settings()
	if metered {
		limit = int(min(int64(limit), 1+b.pool.spellBytes/meteredBytesPerStripe))
	}
	b.control.doubled = b.doubling.on
	b.control.look(r)
	b.doubleLocked(r, metered)

	b.out.recallOverdue(now.Add(-max(overdueRoundTrips*r.usualRTT, minOverdue)))
	silentSince := now.Add(-max(silentRoundTrips*r.usualRTT, minSilence))
	for _, s := range slices.Clone(b.stripes[1:]) {
		if !s.owing.IsZero() && s.owing.Before(silentSince) {
			b.giveUp(s)
		}
	}
	b.adjust(limit, now)
}

// choose picks the fewest connections whose windows make up the target, and says how many should be open.
func (b *Bundle) choose(limit int) (wants int) {
	extras := slices.Clone(b.stripes[1:])
	slices.SortStableFunc(extras, func(a, b *stripe) int {
		// Those in use stay so, because one that starts again sends a burst.
		if a.chosen != b.chosen {
			if a.chosen {
				return -1
			}
			return 1
		}
		return cmp.Compare(b.seen.WindowBytes, a.seen.WindowBytes)
	})
	target, first := b.control.targetBytes, float64(b.stripes[0].seen.WindowBytes)
	spared := target * spareFactor
	if b.control.ramp.on {
		spared = target * rampSpare
	}
	chosen, chosenBytes, wants, wantedBytes := 1, first, 1, first
	for _, s := range extras {
		window := float64(s.seen.WindowBytes)
		// Headroom is rounded up, and any other target to the nearest window.
		needed := chosenBytes+window/2 < target || b.control.doubled && chosenBytes < target
		if s.chosen = chosen < limit && needed; s.chosen {
			chosen, chosenBytes = chosen+1, chosenBytes+window
		}
		if wantedBytes < spared {
			wants, wantedBytes = wants+1, wantedBytes+window
		}
	}
	wants += int(math.Ceil(max(spared-wantedBytes, 0) / freshWindowBytes))
	return max(min(max(wants, chosen), limit), 1)
}

// giveUp closes a connection, and says so by note too, since that connection may no longer carry a word.
func (b *Bundle) giveUp(s *stripe) {
	b.dropLocked(s)
	if len(b.pool.givenUp) < maxGivenUp {
		b.pool.givenUp = append(b.pool.givenUp, s.number)
	}
	b.tell()
}

// recruit dials and closes connections, so that each end has as many as it wants.
func (b *Bundle) recruit(now time.Time) {
	c := &b.pool
	limit, _ := b.config.Settings()
	wanted := min(max(c.wants, c.peerWants), limit)
	if wanted >= c.needed || now.Sub(c.neededAt) >= min(max(lingerRoundTrips*b.config.First.Path().LeastRTT, minLinger), maxLinger) {
		c.needed, c.neededAt = wanted, now
	}
	for len(b.stripes) > max(min(c.needed, limit), 1) {
		b.giveUp(slices.MinFunc(b.stripes[1:], func(a, b *stripe) int { return a.busyAt.Compare(b.busyAt) }))
	}
	for len(b.stripes)+c.dials < wanted && c.dials < maxDials && !c.backoff.Waiting() {
		c.dials++
		c.lastNumber = max(c.lastNumber+1, 1)
		number := c.lastNumber
		b.startLocked(func() { b.dial(number) })
	}
}

func (b *Bundle) dial(number uint32) {
	conn, err := b.config.Dial(b.ctx, number)
	if err == nil {
		b.Adopt(number, conn)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.pool.dials--; err != nil {
		b.pool.pauseDials()
	}
}

// pauseDials follows a connection that could not be made, or did not last.
func (c *pool) pauseDials() {
	if c.backoff.Waiting() {
		return
	}
	if time.Since(c.backoff.Until) > maxDialPause {
		c.backoff.Delay = 0
	}
	c.backoff.Fail(backoff.Policy{First: firstDialPause, Max: maxDialPause})
}
