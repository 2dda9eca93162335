package stripe

import (
	"slices"
	"time"
)

// reading is what the connections in use have seen in about half a round trip.
type reading struct {
	at time.Time
	// A standing queue delays every packet, and jitter or a busy processor only some.
	// So rtt is one of the quickest round trips, and usualRTT the middle one.
	rtt, usualRTT time.Duration
	leastRTT      time.Duration // ever
	tally
	lostPackets    float64
	windowBytes    float64 // their congestion windows together
	use            float64 // the share of that which they filled
	waiting        bool    // frames were waiting for them
	bytesPerSecond float64 // that they sent
	demand
	// late is how long the process waited for a processor, on average, each time that it was due to glance.
	late  time.Duration
	count int
	// short is set if the connections that are open cannot make up the target.
	short bool
}

// glances are the samples that one reading is made of.
type glances struct {
	began      time.Time
	roundTrips []time.Duration
	waiting    bool
	late       time.Duration
	demand
}

// demand is what Config.Demand says.
type demand struct{ unsentBytes, capBytesPerSecond float64 }

// askDemand must not be called with b.mu held.
func (b *Bundle) askDemand() (d demand) {
	if b.config.Demand != nil {
		unsent, capBits := b.config.Demand()
		d = demand{float64(unsent), float64(capBits) / 8}
	}
	return d
}

func (b *Bundle) glanceLocked(g *glances) {
	g.waiting = g.waiting || len(b.out.queue) > 0
	for _, s := range b.stripes {
		if rtt := s.conn.Path().LatestRTT; s.chosen && rtt > 0 {
			g.roundTrips = append(g.roundTrips, rtt)
		}
	}
}

// read sums up what the connections have seen since the last look.
func (b *Bundle) read(g glances, now time.Time) reading {
	r := reading{at: now, waiting: g.waiting, demand: g.demand, late: g.late}
	var sentBytes, allWindowBytes int64
	for i, s := range b.stripes {
		path := s.conn.Path()
		if path.ReceivedPackets != s.seen.ReceivedPackets {
			if s.owing = (time.Time{}); s.writing {
				s.owing = now
			}
		}
		if i == 0 {
			r.leastRTT = path.LeastRTT
		}
		if path.SentBytes+path.ReceivedBytes-s.seen.SentBytes-s.seen.ReceivedBytes > minCostBytes {
			s.busyAt = now
		}
		if allWindowBytes += path.WindowBytes; s.chosen {
			r.count++
			sentBytes += path.SentBytes - s.seen.SentBytes
			r.windowBytes += float64(path.WindowBytes)
			r.packets += float64(path.SentPackets - s.seen.SentPackets)
			if path.LostPackets > s.seen.LostPackets {
				r.losses++
				r.lostPackets += float64(path.LostPackets - s.seen.LostPackets)
			}
		}
		s.seen = path
	}
	if slices.Sort(g.roundTrips); len(g.roundTrips) > 0 {
		r.rtt, r.usualRTT = g.roundTrips[len(g.roundTrips)/8], g.roundTrips[len(g.roundTrips)/2]
	}
	r.bytesPerSecond = float64(sentBytes) / max(now.Sub(g.began).Seconds(), 1e-9)
	r.use = r.bytesPerSecond * r.usualRTT.Seconds() / max(r.windowBytes, 1)
	r.short = float64(allWindowBytes) < b.control.targetBytes
	b.pool.spellBytes += sentBytes
	return r
}
