// Package tunlink joins two new network namespaces through an emulated wide-area path. It moves IP packets
// between TUN devices, so real programs meet the same delay, rate, queue and loss over TCP and UDP.
// It needs Linux and root. The namespaces have no names, so they go with the last process that uses them.
package tunlink

import (
	"math/rand/v2"
	"time"
)

// Conditions hold in each direction separately.
type Conditions struct {
	RoundTrip     time.Duration
	BitsPerSecond float64       // of IP packets, headers included
	Queue         time.Duration // the longest wait at the bottleneck; later packets are dropped
	Loss          float64       // the chance that a packet vanishes after using the link
	Cut           bool          // every packet vanishes, and no sender is told
}

// shaper decides the fate of the packets of one direction.
type shaper struct {
	random    *rand.Rand
	busyUntil time.Time
}

// admit says when a packet that is sent now arrives, if it does.
func (s *shaper) admit(c Conditions, now time.Time, sizeBytes int) (arrival time.Time, arrives bool) {
	if s.busyUntil.Before(now) {
		s.busyUntil = now
	}
	if c.Cut || s.busyUntil.Sub(now) > c.Queue {
		return time.Time{}, false
	}
	s.busyUntil = s.busyUntil.Add(time.Duration(float64(8*sizeBytes) / c.BitsPerSecond * float64(time.Second)))
	return s.busyUntil.Add(c.RoundTrip / 2), s.random.Float64() >= c.Loss
}
