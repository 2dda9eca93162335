package transport

import (
	"fmt"
	"time"
)

// Pace says how closely a connection is watched. The two ends need not agree:
// whichever grows impatient first sends the heartbeat.
type Pace int32

const (
	// Brisk notices a dead connection in about ten seconds, or four while it is written to.
	Brisk Pace = iota
	// Standby suits a link that carries no route.
	Standby
	// Metered sends just enough to keep a NAT mapping.
	Metered
	// Unhurried is Brisk with half as many heartbeats while idle, so that none falls between batches that are seconds apart.
	Unhurried
)

const (
	maxTimeout = 90 * time.Second

	// After a write, the connection gets a few close looks.
	closeLook  = 500 * time.Millisecond
	closeLooks = 4

	// A NAT keeps a TCP mapping far longer than a UDP one, and a heartbeat over TCP costs more.
	meteredTCPLook = 30 * time.Second

	// By now QUIC's repeats are far apart. Until one is acknowledged a sender with a full window
	// stays mute, whatever it hears, so a new connection is the quicker way on.
	backedOffAfter = 1500 * time.Millisecond

	// On a slow path the handshake's own repeats fill the queue, and the estimate of the round trip is a default or
	// comes from the first packet, which found that queue empty. So until it has changed at so many looks, the
	// time that the handshake took stands in for it.
	trustedSamples = 4
	// A QUIC handshake that took this much more than its round trips has queued, and its repeats, timed by the empty
	// path, may be some thirty full packets.
	queuedHandshake = 500 * time.Millisecond
	repeatsDrain    = 35 * time.Second

	// A timer this late shows that the process was paused, and answers may be waiting unread.
	pausedAfter = time.Second
)

// timing returns how often an idle connection is looked at, and the least time that a
// heartbeat is given, idle and in use. An idle dialler sends one at every second look.
func (p Pace) timing() (look, idlePatience, patienceInUse time.Duration) {
	switch p {
	case Standby:
		return 10 * time.Second, 10 * time.Second, 10 * time.Second
	case Metered:
		return 12500 * time.Millisecond, 30 * time.Second, 15 * time.Second
	case Unhurried:
		return 5 * time.Second, 4500 * time.Millisecond, 3 * time.Second
	default:
		return 2500 * time.Millisecond, 4500 * time.Millisecond, 3 * time.Second
	}
}

// SetPace takes effect at once.
func (c *Conn) SetPace(pace Pace) {
	if Pace(c.pace.Swap(int32(pace))) != pace {
		c.repaced.Raise()
	}
}

// watchedStream tells the watch when there is something for the peer to acknowledge.
type watchedStream struct {
	Stream
	conn *Conn
}

func (s watchedStream) Write(data []byte) (int, error) {
	c := s.conn
	c.writing.Add(1)
	if !c.inUse.Swap(true) {
		c.stirred.Raise()
	}
	n, err := s.Stream.Write(data)
	c.written.Store(true)
	c.writing.Add(-1)
	return n, err
}

// watcher is the state of a connection's watch.
type watcher struct {
	*Conn
	// received and sent are the counts when the peer was last heard.
	received, sent, acknowledged uint64
	heard                        time.Time
	// asked is when the first unanswered heartbeat was sent, or zero.
	asked          time.Time
	closeLooksLeft int
	samples        int // looks at which the estimate of the round trip had changed
	tally          tally
}

// watch closes the connection once a heartbeat goes unanswered. Any packet
// counts as an answer, so a busy connection needs no heartbeats, and a slow
// one is safe for as long as anything arrives.
func (c *Conn) watch() {
	w := watcher{Conn: c, heard: time.Now(), tally: tally{at: time.Now()}}
	done, due := c.Context().Done(), time.Now()
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		var wait time.Duration
		select {
		case <-timer.C:
			if !w.asked.IsZero() && time.Since(due) > pausedAfter {
				w.asked = time.Now()
			}
			wait = w.look()
		case <-c.stirred:
			stats := c.carrier.counters()
			w.listen(stats)
			w.sent, w.closeLooksLeft, wait = stats.repeats, closeLooks, closeLookFor(stats)
		case <-c.repaced:
			// A link that takes over a route may have died along with the one before it.
			w.listen(c.carrier.counters())
			if pace := Pace(c.pace.Load()); (pace == Brisk || pace == Unhurried) && w.asked.IsZero() {
				w.ask()
			}
			wait, _, _ = Brisk.timing()
			if w.closeLooksLeft > 0 {
				wait = closeLookFor(c.carrier.counters())
			}
		case <-done:
			return
		}
		due = time.Now().Add(wait)
		timer.Reset(wait)
	}
}

// closeLookFor leaves time for an acknowledgement to return.
func closeLookFor(stats counters) time.Duration {
	return max(closeLook, 2*stats.rtt+4*stats.deviation)
}

// listen reports whether anything has arrived since the last call.
func (w *watcher) listen(stats counters) bool {
	if stats.receivedBytes == w.received {
		return false
	}
	backedOff := !w.OverTCP() && w.closeLooksLeft > 0 && !w.asked.IsZero() && time.Since(w.asked) >= backedOffAfter
	if backedOff && stats.acknowledged == w.acknowledged {
		return false
	}
	if stats.acknowledged != w.acknowledged {
		w.acknowledged, w.samples = stats.acknowledged, min(w.samples+1, trustedSamples)
	}
	w.received, w.sent, w.heard, w.asked = stats.receivedBytes, stats.repeats, time.Now(), time.Time{}
	return true
}

// look judges the connection, and returns how long to wait for the next look.
func (w *watcher) look() time.Duration {
	stats := w.carrier.counters()
	heard := w.listen(stats)
	wait, timeout, patienceInUse := Pace(w.pace.Load()).timing()
	if w.OverTCP() && Pace(w.pace.Load()) == Metered {
		wait = meteredTCPLook
	}
	quiet, soon := wait, min(wait, closeLookFor(stats))
	if !w.Dialled {
		quiet *= 2 // leave it to the dialler, whose NAT needs the traffic
	}
	inUse := w.stillInUse()
	if inUse {
		wait, timeout = soon, patienceInUse
	}
	switch {
	case heard:
		if !w.OverTCP() && w.stalled(stats) {
			w.Close(Stalled, "heartbeats pass over UDP, but most of what is sent does not")
		}
	case w.asked.IsZero():
		// Packets that leave while none arrive are QUIC's repeats of something unacknowledged.
		// It sends those in pairs, and a lone packet is its late acknowledgement of what was last heard.
		if inUse && (stats.waiting || stats.repeats > w.sent+1) || time.Since(w.heard) >= quiet {
			w.ask()
		}
	default:
		timeout = max(timeout, w.answerTime(stats))
		left := timeout - time.Since(w.asked)
		if left <= 0 {
			w.Close(Silent, fmt.Sprintf("no answer for %s", time.Since(w.heard).Round(time.Second)))
			break
		}
		// QUIC doubles the pause between its own probes, and would be slow to find a healed path.
		w.ask()
		wait = min(max(soon, timeout/8), left)
	}
	return wait
}

// SilenceAllowed is about how long a connection with this round trip is kept after the peer was
// last heard. Eight round trips let QUIC probe three times more.
func SilenceAllowed(rtt time.Duration) time.Duration { return min(8*rtt, maxTimeout) }

// answerTime is how long this path may take to answer a heartbeat.
func (w *watcher) answerTime(stats counters) time.Duration {
	wait := SilenceAllowed(stats.rtt) + 4*stats.deviation
	if w.samples < trustedSamples {
		wait = max(wait, SilenceAllowed(w.HandshakeTime))
		if !w.OverTCP() && w.HandshakeTime > queuedHandshake+2*stats.leastRTT {
			wait = max(wait, repeatsDrain)
		}
	} else if w.OverTCP() {
		// Small pings cross even a very slow path quickly, until one finds full packets ahead of it.
		wait = max(wait, 3*w.HandshakeTime)
	}
	return min(wait, maxTimeout)
}

// stillInUse counts off one close look, unless there has been a write or an answer is awaited.
func (w *watcher) stillInUse() bool {
	switch {
	case w.closeLooksLeft == 0:
	case w.written.Swap(false) || w.writing.Load() > 0:
		w.closeLooksLeft = closeLooks
	case w.asked.IsZero():
		if w.closeLooksLeft--; w.closeLooksLeft == 0 {
			w.inUse.Store(false)
		}
	}
	return w.closeLooksLeft > 0
}

func (w *watcher) ask() {
	if w.asked.IsZero() {
		w.asked = time.Now()
	}
	w.carrier.ping(w.post)
}
