package stripe

import "time"

const (
	// burstBytes is the least backlog that is worth more connections at once.
	burstBytes = 256 << 10
	// What a path has carried is remembered for this long.
	memoryLasts = time.Hour
	// By this many readings, a backlog has had its first round trip.
	firstReadings = 3
	// resumeGain is the step from which the target grows after it has been recalled.
	resumeGain = 0.05
)

// memory is how much a path held in a round trip, the last time that a backlog needed several connections.
// Loss has long since cut the windows that carried that, and it takes many round trips to find them again.
type memory struct {
	carried   float64 // a moving average
	peakBytes float64
	at        time.Time
	base      time.Duration
}

// note takes a reading. Whatever a queue held is left out.
func (m *memory) note(r reading, base time.Duration, queued bool) {
	bytes := r.bytesPerSecond * base.Seconds() * min(float64(base)/float64(r.usualRTT), 1)
	m.carried += (bytes - m.carried) / 3
	switch {
	case r.count == 1 || !r.waiting:
	case m.carried > m.peakBytes || r.at.Sub(m.at) > memoryLasts:
		m.peakBytes, m.at, m.base = m.carried, r.at, base
	case queued:
		// The path is full, so this is all that it has for us now.
		m.peakBytes, m.at = m.peakBytes+(m.carried-m.peakBytes)/8, r.at
	}
}

// resume sets the target for a burst that finds the path idle, and reports whether it did.
func (c *controller) resume(unsentBytes float64, first Path, now time.Time) bool {
	m := &c.memory
	low, _ := c.delays()
	// A round trip that has changed means another path, or a queue on this one.
	samePath := (first.LatestRTT-m.base).Abs() < low && now.Sub(m.at) < memoryLasts
	target := min(m.peakBytes, unsentBytes/2)
	if !samePath || c.judge.onTrial || unsentBytes < burstBytes || target < max(c.targetBytes, 2*float64(first.WindowBytes)) {
		return false
	}
	c.targetBytes, c.gain, c.backlog, c.use, c.holdUntil = target, resumeGain, 1, 1, time.Time{}
	c.ramp = ramp{endedAt: now}
	return true
}
