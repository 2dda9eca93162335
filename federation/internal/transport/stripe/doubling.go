package stripe

import "time"

// A lost packet holds up all that follows it for a round trip. So where a long path loses packets and has room, each is
// sent twice. The copy follows at once: a full queue then drops both, and QUIC still sees congestion.
const (
	// Below this round trip, a repeat is quick enough.
	minDoubledRoundTrip = 20 * time.Millisecond
	// Doubling begins at the second loss within so many packets.
	lossyPackets = 1000
	// It hides the loss that it is for, so it lapses after this long, until the next loss.
	doublingTerm = 5 * time.Minute
	// It is futile if it leaves this share of the losses, and that many.
	futileShare, futileLosses = 0.25, 3
	// A capped link has room if its traffic is at most this share of the cap.
	cappedShare = 0.3

	// After it has made a queue or been futile, it rests. The first rest is short, since a busy processor looks like a queue.
	firstRest, restFactor = 2 * time.Second, 8
	maxRest               = 5 * time.Minute
	// A failure this long after the last rest counts as a first.
	minSuccess = time.Minute
)

// Doubler sends each packet of a link's connections twice.
type Doubler interface {
	// DoubleUntil replaces the last time given. Calls do not overlap.
	DoubleUntil(time.Time)
	// SentBytes counts the copies.
	SentBytes() int64
}

// doubling decides when packets are sent twice.
type doubling struct {
	on    bool
	until time.Time // the end of the term, within which it is on whenever there is room

	rest      time.Duration // the last
	restUntil time.Time

	// Recent packets that were sent once, and twice.
	single, double tally
	idle           tally   // what was sent while nobody looked
	sinceLoss      float64 // single packets
	// deafUntil passes over what was sent before the last change, and the rest of a run of losses.
	deafUntil time.Time
}

// room is what a path has to spare.
type room int

const (
	ample   room = iota
	unsure       // a few frames wait, or the round trip has risen a little
	needed       // by a backlog, a trial, a cap or a meter
	crowded      // the path has a queue
)

func (d *doubling) look(r reading, has room) {
	futile := false
	r.add(d.idle)
	d.idle = tally{}
	if has == crowded && r.losses > 0 {
		d.until, d.sinceLoss = time.Time{}, lossyPackets // congestion, which copies would hide
	} else if has != needed && !r.at.Before(d.deafUntil) { // a backlog loses packets on any path
		futile = d.weigh(r)
	}
	if d.on && (futile || has == crowded) {
		if r.at.Sub(d.restUntil) > minSuccess {
			d.rest = 0
		}
		d.rest = min(max(d.rest*restFactor, firstRest), maxRest)
		d.restUntil = r.at.Add(d.rest)
	}
	on := r.at.Before(d.until) && !r.at.Before(d.restUntil) && (has == ample || has == unsure && d.on)
	if on != d.on {
		d.on, d.double, d.deafUntil = on, tally{}, r.at.Add(2*r.rtt)
	}
}

func (d *doubling) weigh(r reading) (futile bool) {
	if r.losses > 0 && r.count == 1 {
		d.deafUntil = r.at.Add(2 * r.rtt)
	}
	if d.on {
		d.double.add(r.tally)
		unaided := d.double.packets * d.single.losses / max(d.single.packets, 1)
		futile = d.double.losses >= max(futileLosses, futileShare*unaided)
		if unaided > learnLosses {
			d.double = tally{}
		}
		return futile
	}
	if d.single.add(r.tally); d.single.losses > learnLosses || d.single.packets > learnLosses*lossyPackets {
		d.single = tally{d.single.packets / 2, d.single.losses / 2}
	}
	if d.sinceLoss += r.packets; r.losses > 0 {
		if d.single.losses > r.losses && d.sinceLoss < lossyPackets {
			d.until = r.at.Add(doublingTerm)
		}
		d.sinceLoss = 0
	}
	return false
}

// roomOf judges the path by a reading that the controller has seen.
func (b *Bundle) roomOf(r reading, metered bool) room {
	switch {
	case metered || r.rtt == 0 || b.control.base < minDoubledRoundTrip || r.capBytesPerSecond > 0 && r.bytesPerSecond > cappedShare*r.capBytesPerSecond:
		return needed
	case r.unsentBytes > max(2*r.windowBytes, burstBytes) || b.control.judge.onTrial:
		return needed
	case b.control.queued || b.control.delayed && r.losses > 0:
		return crowded
	case r.waiting || b.control.delayed:
		return unsure
	}
	return ample
}

// doubleLocked acts on a reading.
func (b *Bundle) doubleLocked(r reading, metered bool) {
	if d := &b.doubling; b.config.Doubler != nil {
		was := d.on
		if d.look(r, b.roomOf(r, metered)); d.on && !was {
			b.config.Doubler.DoubleUntil(d.until)
		} else if was && !d.on {
			b.config.Doubler.DoubleUntil(time.Time{})
		}
	}
}
