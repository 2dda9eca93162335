package peering

import (
	"fmt"
	"time"
)

// Pace says how closely a connection is watched. The two ends need not agree:
// whichever grows impatient first sends the heartbeat.
type Pace int32

const (
	// Brisk notices a dead connection in about ten seconds.
	Brisk Pace = iota
	// Standby suits a link that carries no route.
	Standby
	// Metered sends just enough to keep a NAT mapping.
	Metered
)

// A heartbeat is large enough that a restarted peer answers it with a stateless reset.
const heartbeatBytes = 32

const maxPatience = 90 * time.Second

// timing returns how often the connection is looked at, and the least time
// that a heartbeat is given. An idle dialler sends one at every second look.
func (p Pace) timing() (look, patience time.Duration) {
	switch p {
	case Standby:
		return 10 * time.Second, 10 * time.Second
	case Metered:
		return 12500 * time.Millisecond, 30 * time.Second
	default:
		return 2500 * time.Millisecond, 4500 * time.Millisecond
	}
}

// SetPace takes effect at once.
func (c *Conn) SetPace(pace Pace) {
	if Pace(c.pace.Swap(int32(pace))) != pace {
		select {
		case c.repaced <- struct{}{}:
		default:
		}
	}
}

// watch closes the connection once a heartbeat goes unanswered. Any packet
// counts as an answer, so a busy connection needs no heartbeats, and a slow
// one is safe for as long as anything arrives.
func (c *Conn) watch() {
	var (
		received uint64
		heard    = time.Now()
		asked    time.Time
		done     = c.Context().Done()
	)
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-timer.C:
		case <-c.repaced:
			// A link that takes over a route may have died along with the one before it.
			if Pace(c.pace.Load()) == Brisk && asked.IsZero() {
				received, asked = c.quic.ConnectionStats().PacketsReceived, time.Now()
				c.sendHeartbeat()
			}
		case <-done:
			return
		}
		now, stats := time.Now(), c.quic.ConnectionStats()
		look, patience := Pace(c.pace.Load()).timing()
		quiet := look
		if !c.Dialled {
			quiet *= 2 // leave it to the dialler, whose NAT needs the traffic
		}
		switch {
		case stats.PacketsReceived != received:
			received, heard, asked = stats.PacketsReceived, now, time.Time{}
		case asked.IsZero() && now.Sub(heard) >= quiet:
			asked = now
			c.sendHeartbeat()
		case !asked.IsZero():
			// Eight round trips let QUIC probe three times more.
			patience = max(patience, min(8*stats.SmoothedRTT+4*stats.MeanDeviation, maxPatience))
			left := patience - now.Sub(asked)
			if left <= 0 {
				c.Close(Silent, fmt.Sprintf("nothing arrived for %s", now.Sub(heard).Round(time.Second)))
				return
			}
			look = min(look, left)
		}
		timer.Reset(look)
	}
}

func (c *Conn) sendHeartbeat() {
	heartbeat := make([]byte, heartbeatBytes)
	heartbeat[0] = heartbeatDatagram
	c.post(heartbeat)
}
