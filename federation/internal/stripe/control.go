package stripe

import (
	"cmp"
	"math"
	"time"
)

const (
	// Connections are added below the low delay and shed above the high one. Each is a share of the empty path's round trip.
	lowShare, minLowDelay   = 20, 2 * time.Millisecond
	highShare, minHighDelay = 8, 6 * time.Millisecond

	// proofLosses is how many losses with no queue in sight show that loss is random.
	proofLosses = 2
	// learnLosses is how many such losses give the path's own loss rate.
	learnLosses = 30

	// A path with no loss at all gets connections if this many round trips have not filled it, which
	// is more than slow start takes, unless a queue on it has overflowed within congestionMemory.
	patientRoundTrips = 16
	congestionMemory  = 2 * time.Minute

	// A delay that stands still for this long on one connection is a longer path, not a queue.
	steadyFor = 30 * time.Second
)

// reading is what the connections in use have seen in about half a round trip.
type reading struct {
	at            time.Time
	rtt, leastRTT time.Duration
	tally
	use     float64 // the share of their congestion windows that they filled
	waiting bool    // frames were waiting for them
	open    int
}

// tally counts packets, and the connections that lost any. A burst of losses so counts once, as it does for QUIC.
type tally struct{ packets, losses float64 }

func (t *tally) add(other tally) {
	t.packets, t.losses = t.packets+other.packets, t.losses+other.losses
}

// controller decides how many connections to send on.
type controller struct {
	want int
	step int
	// holdUntil lets the last change show in the readings.
	holdUntil time.Time

	// Moving averages of reading.waiting and reading.use.
	backlog, use float64

	base      time.Duration // the round trip of the empty path
	lastDelay time.Duration
	steady    struct {
		since     time.Time
		low, high time.Duration
	}

	// own is the loss that the path has with no queue, and recent what it has had lately.
	own, recent tally
	// proof counts losses with no queue since the last with one.
	proof       float64
	congestedAt time.Time
	unfilled    int // readings with a backlog and no queue, since congestedAt
}

func (c *controller) idle() bool { return c.backlog < 0.05 }

func (c *controller) look(r reading, limit int) {
	c.average(r)
	if r.rtt == 0 {
		c.want = 1 // the path is new, and not yet measured
		return
	}
	c.learnBase(r)
	low, high := max(c.base/lowShare, minLowDelay), max(c.base/highShare, minHighDelay)
	delay := r.rtt - c.base
	calm := max(delay, c.lastDelay) < low
	c.lastDelay = delay
	overflowing := c.weighLosses(r, calm)
	if c.want > r.open {
		c.hold(r)
	}
	c.want = max(min(c.want, limit), 1)

	switch {
	case overflowing:
		c.shed(r, c.want/4)
	case c.backlog < 0.3 && c.want > r.open:
		c.want = r.open
	case r.at.Before(c.holdUntil) && (delay <= high || c.want <= r.open):
	case delay > high:
		c.shed(r, int(float64(c.want)*float64(delay-high)/float64(r.rtt)))
	case c.backlog < 0.3 || c.use < 0.4:
		c.shed(r, c.want/4)
	case delay >= low:
		c.step = 0
	case c.backlog > 0.7 && c.use > 0.6 && c.want < limit && c.mayGrow(r):
		c.step = min(max(2*c.step, 1), c.want)
		c.want = min(c.want+c.step, limit)
		c.hold(r)
	}
}

func (c *controller) average(r reading) {
	const weight = 0.25
	c.backlog *= 1 - weight
	if r.waiting {
		c.backlog += weight
	}
	c.use += weight * (min(r.use, 1.5) - c.use)
}

func (c *controller) hold(r reading) { c.holdUntil = r.at.Add(r.rtt * 3 / 2) }

func (c *controller) shed(r reading, count int) {
	c.want, c.step = max(min(c.want-max(count, 1), r.open), 1), 0
	c.hold(r)
}

func (c *controller) mayGrow(r reading) bool {
	forgiven := c.congestedAt.IsZero() || r.at.Sub(c.congestedAt) > congestionMemory
	return c.proof >= proofLosses || forgiven && c.unfilled > 2*patientRoundTrips
}

func (c *controller) learnBase(r reading) {
	c.base = min(cmp.Or(c.base, r.leastRTT), r.rtt)
	s := &c.steady
	s.low, s.high = min(s.low, r.rtt), max(s.high, r.rtt)
	switch {
	case c.want > 1 || s.high-s.low >= max(s.low/lowShare, minLowDelay) || !r.waiting:
		s.since, s.low, s.high = r.at, r.rtt, r.rtt
	case r.at.Sub(s.since) >= steadyFor && c.recent.losses+c.own.losses > 0:
		c.base, s.since = s.low, r.at
	}
}

// weighLosses tells random loss from congestion. It reports whether loss has risen
// well above the path's own, which is all that shows of a queue too short to measure.
func (c *controller) weighLosses(r reading, calm bool) (overflowing bool) {
	c.recent.add(r.tally)
	expected := c.recent.packets * (c.own.losses + 1) / (c.own.packets + 1)
	overflowing = c.recent.losses > 1.5*expected+3*math.Sqrt(expected)+1
	if overflowing || expected > learnLosses {
		c.recent = tally{}
	}
	if overflowing && c.want <= 2 {
		c.own = tally{} // the path itself may have changed
	}
	switch {
	case overflowing || !calm && r.losses > 0:
		c.proof, c.unfilled, c.congestedAt = 0, 0, r.at
	case calm:
		c.proof += r.losses
		if c.own.losses < learnLosses {
			c.own.add(r.tally)
		}
		if r.waiting {
			c.unfilled++
		}
	}
	return overflowing
}
