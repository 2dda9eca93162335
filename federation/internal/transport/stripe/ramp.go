package stripe

import (
	"math"
	"time"
)

const (
	// A queue that overflows in slow start loses more than this share of the packets, and so many more.
	overflowShare, overflowPackets = 0.03, 4
	// initialWindowBytes is QUIC's.
	initialWindowBytes = 32 * 1200
	// rampSpare is spareFactor while the target doubles in each round trip, which is what a dial takes.
	rampSpare = 1.5
)

// ramp carries on with slow start where a stray loss has ended QUIC's own. It is no faster than slow start on a clean path.
type ramp struct {
	on            bool
	packets, lost float64
	known         tally // the path's own losses, as of its start
	endedAt       time.Time
}

// rampUp reports whether it has set the target.
func (c *controller) rampUp(r reading, calm bool, judged verdict) bool {
	p := &c.ramp
	switch {
	case r.at.Sub(p.endedAt) < congestionMemory:
		return false
	case judged != carryOn || c.judge.onTrial || c.backlogged == 0 || c.backlogged > 2*patientRoundTrips:
		*p = ramp{}
		return false
	}
	_, high := c.delays()
	p.packets, p.lost = p.packets+r.packets, p.lost+r.lostPackets
	overflowed := p.lost > overflowShare*p.packets+overflowPackets
	switch {
	case !p.on:
		// A loss before the backlog began shows as a window below a new connection's.
		cutBefore := c.backlogged == firstReadings && r.windowBytes < initialWindowBytes && r.at.Sub(c.congestedAt) > congestionMemory
		if r.count == 1 && r.waiting && (r.losses > 0 || cutBefore) && calm && !overflowed && r.unsentBytes > max(burstBytes, 8*r.windowBytes) {
			*p = ramp{on: true, known: c.judge.own}
			c.targetBytes, c.use = max(c.targetBytes, 2*r.windowBytes/backOff), 1
		}
		return p.on
	case overflowed:
		c.judge.own = p.known // the losses since were not the path's own
		fallthrough
	case c.queued || r.rtt-c.base > high || c.use < leastUse:
		// The reading is a round trip old, and the windows have grown since.
		*p = ramp{endedAt: r.at}
		c.shed(r, min(c.targetBytes, r.windowBytes)*backOff)
	case !r.short && r.waiting && r.unsentBytes > 2*c.targetBytes:
		c.targetBytes *= math.Sqrt2
	}
	return true
}
