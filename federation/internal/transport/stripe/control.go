package stripe

import (
	"cmp"
	"slices"
	"time"
)

const (
	// Connections are added below the low delay and shed above the high one. Each is a share of the empty path's round trip.
	lowShare, minLowDelay   = 12, 3 * time.Millisecond
	highShare, minHighDelay = 6, 6 * time.Millisecond
	// Below this delay a loss is not put down to a queue.
	calmShare, minCalmDelay = 24, 2 * time.Millisecond

	// After a queue has been seen, the target rises by this share, and then by twice the share before.
	leastGain = 0.03
	// backOff is what QUIC itself keeps of a window after a loss.
	backOff = 0.7
	// What is kept of the target when loss has risen, and during a trial.
	cutShare, trialShare = 0.8, 0.25

	// A path with no loss at all gets connections if this many round trips have not filled it, which
	// is more than slow start takes, unless a queue on it has overflowed within congestionMemory.
	patientRoundTrips = 16
	congestionMemory  = 2 * time.Minute

	// While packets are doubled, the target is this many times the need, of which each reading keeps this share.
	headroom, headroomKept = 2, 0.97

	// Windows that are used less than this are shed.
	leastUse = 0.4

	// A packet and its acknowledgement wait for a processor at least this often, so a busy one lengthens the round trip by
	// as many times what a timer waits. An idle one still takes up to the grain.
	wakeUpsPerRoundTrip, timerGrain = 3, time.Millisecond

	// A delay that stands still for this long on one connection is a longer path, not a queue.
	steadyFor = 30 * time.Second
)

// controller decides how much congestion window the connections in use should have together.
// Counting windows, not connections, lets it answer at once when one is cut back or races ahead.
type controller struct {
	targetBytes float64 // 0: the first connection alone
	triedBytes  float64 // the target before a trial
	gain        float64 // the last step up
	// holdUntil lets the last change show in the readings.
	holdUntil time.Time

	// Moving averages of reading.waiting and reading.use.
	backlog, use float64
	backlogged   int        // readings since there was last little to send
	windows      [4]float64 // of the latest readings

	base   time.Duration // the round trip of the empty path
	jitter time.Duration // how far round trips vary with no queue to explain it
	late   time.Duration // a moving average of reading.late
	last   reading
	steady struct {
		since     time.Time
		low, high time.Duration
	}

	queued  bool // the last two readings show a queue
	delayed bool // one of them hints at one
	memory  memory
	ramp    ramp
	// doubled is set while packets are sent twice, which hides the path's loss. neededBytes is then the most that has lately been on the way.
	doubled     bool
	neededBytes float64

	judge lossJudge
	// deepAt is when a queue last passed the high delay, and congestedAt when one last lost a packet.
	deepAt, congestedAt time.Time
	unfilled            int // readings with a backlog and no queue, since congestedAt
}

func (c *controller) idle() bool { return c.backlog < 0.05 }

func (c *controller) look(r reading) {
	c.average(r)
	if r.rtt == 0 {
		c.targetBytes = 0 // the path is new, and not yet measured
		return
	}
	c.learnBase(r)
	c.learnJitter(r)
	low, high := c.delays()
	rank := min(r.rtt, c.last.rtt) - c.base
	calm := max(r.usualRTT, c.last.usualRTT)-c.base < max(c.base/calmShare, minCalmDelay)+c.jitter
	sustained := min(r.bytesPerSecond, c.last.bytesPerSecond) * c.base.Seconds()
	c.delayed = max(r.rtt, c.last.rtt)-c.base >= max(c.base/calmShare, minCalmDelay)+c.jitter+c.starved()
	c.last, c.queued = r, rank >= low
	if rank > high {
		c.deepAt = r.at
	}
	c.memory.note(r, c.base, c.queued)
	if c.doubled {
		c.ramp.on = false
		c.keepHeadroom(r, sustained)
		return
	}
	c.neededBytes = 0
	verdict := c.judge.weigh(r, calm || c.ramp.on && !c.queued, r.at.Sub(c.deepAt) < congestionMemory)
	if verdict != carryOn || !calm && r.losses > 0 {
		c.unfilled, c.congestedAt = 0, r.at
	} else if calm && r.waiting {
		c.unfilled++
	}

	if c.rampUp(r, calm, verdict) {
		return
	}
	switch {
	case verdict == beginTrial:
		c.triedBytes = min(c.targetBytes, r.windowBytes)
		c.shed(r, c.triedBytes*trialShare)
	case verdict == endTrial && c.judge.isLossy():
		c.shed(r, c.triedBytes*backOff)
	case verdict == endTrial, !calm && r.losses > 0 && !c.judge.isLossy():
		c.shed(r, 0) // nothing is lost here but to a full queue
	case verdict == cutBack:
		c.shed(r, min(c.targetBytes, r.windowBytes)*cutShare)
	case r.at.Before(c.holdUntil):
	case rank > high:
		// The delay is that of the windows a round trip or two ago, which may have overshot the target.
		fitting := slices.Max(c.windows[:]) * float64(c.base+(low+high)/2) / float64(r.rtt)
		c.shed(r, min(fitting, c.targetBytes*(1-leastGain)))
	case c.use < leastUse && r.unsentBytes > max(burstBytes, r.windowBytes) && c.starved() > 0:
		// The backlog is waiting for the processor, and will need the windows again.
	case c.use < leastUse:
		c.shed(r, min(c.targetBytes, r.windowBytes)*backOff)
	case rank >= low:
		c.gain = 0
	case c.backlog > 0.7 && c.use > 0.7 && !r.short && c.mayGrow(r):
		c.grow(r)
	}
}

func (c *controller) delays() (low, high time.Duration) {
	excused := c.jitter + c.starved()
	return max(c.base/lowShare, minLowDelay) + excused, max(c.base/highShare, minHighDelay) + excused
}

// starved is how much of the round trip is spent waiting for a processor, and not in a queue on the path.
func (c *controller) starved() time.Duration {
	return min(wakeUpsPerRoundTrip*max(c.late-timerGrain, 0), c.base/2)
}

// keepHeadroom wants more window than is used, so that no frame waits for one, even after a loss has cut it.
func (c *controller) keepHeadroom(r reading, sustainedBytes float64) {
	c.neededBytes = max(sustainedBytes, c.neededBytes*headroomKept)
	c.judge.deafUntil = r.at.Add(2 * r.rtt)
	if c.targetBytes, c.gain = headroom*c.neededBytes, 0; r.count == 1 && c.targetBytes < r.windowBytes {
		c.targetBytes = 0
	}
}

func (c *controller) grow(r reading) {
	if c.gain = min(max(2*c.gain, leastGain), 1); c.targetBytes == 0 {
		c.targetBytes, c.gain = r.windowBytes, 1
	}
	c.targetBytes *= 1 + c.gain
	c.hold(r)
}

func (c *controller) average(r reading) {
	const weight = 0.25
	if c.backlogged++; !r.waiting && r.unsentBytes < burstBytes {
		c.backlogged = 0
	}
	c.backlog *= 1 - weight
	if r.waiting {
		c.backlog += weight
	}
	c.windows = [...]float64{r.windowBytes, c.windows[0], c.windows[1], c.windows[2]}
	c.late += (r.late - c.late) / 8
	c.use += weight * (min(r.use, 1.5) - c.use)
}

func (c *controller) hold(r reading) { c.holdUntil = r.at.Add(r.rtt * 3 / 2) }

func (c *controller) shed(r reading, toBytes float64) {
	if c.targetBytes, c.gain = toBytes, 0; r.count == 1 && toBytes < r.windowBytes/2 {
		c.targetBytes = 0
	}
	c.hold(r)
}

func (c *controller) mayGrow(r reading) bool {
	forgiven := r.at.Sub(c.congestedAt) > congestionMemory
	return !c.judge.onTrial && (c.judge.isLossy() || forgiven && c.unfilled > 2*patientRoundTrips)
}

// learnJitter goes by the first connection alone, because packets that keep their order hide it when they come close together.
func (c *controller) learnJitter(r reading) {
	if r.count == 1 && r.waiting {
		c.jitter += (min(4*(r.usualRTT-r.rtt), c.base/2) - c.jitter) / 16
	}
}

func (c *controller) learnBase(r reading) {
	c.base = min(cmp.Or(c.base, r.leastRTT), r.rtt)
	s := &c.steady
	s.low, s.high = min(s.low, r.rtt), max(s.high, r.rtt)
	switch {
	case r.count > 1 || s.high-s.low >= max(s.low/calmShare, minCalmDelay) || !r.waiting:
		s.since, s.low, s.high = r.at, r.rtt, r.rtt
	case r.at.Sub(s.since) >= steadyFor && r.losses > 0:
		c.base, s.since = s.low, r.at
	}
}
