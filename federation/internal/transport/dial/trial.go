package dial

import (
	"context"
	"math/rand/v2"
	"net"
	"time"

	"github.com/ferrymq/ferry/federation/internal/transport"
	"github.com/ferrymq/ferry/store/backoff"
	"github.com/ferrymq/ferry/store/wake"
	"github.com/ferrymq/ferry/topology"
)

const (
	// A trial moves the bytes of dozens of handshakes, and would take up a very slow path. So
	// trials are at least so many times as far apart as the link's own handshake took.
	handshakesPerTrial = 100
	// A handshake that takes this much more than a round trip is short of bandwidth.
	slowHandshake = time.Second
	// Every so many probes without an answer, a trial is made regardless.
	probesPerBlindTrial = 64
)

// trialPlan says how eagerly a link on TCP looks for its way back.
type trialPlan struct {
	// pause is between probes, and doubles up to maxPause while trials fail.
	pause, maxPause time.Duration
	// maxDelay bounds the wait for the first probe, which grows with each return that did not last that long.
	maxDelay   time.Duration
	roundBytes int
}

func trialPlanOf(link topology.Link) trialPlan {
	if link.Metered {
		return trialPlan{pause: 10 * time.Minute, maxPause: 6 * time.Hour, maxDelay: 12 * time.Hour, roundBytes: 2 << 10}
	}
	return trialPlan{pause: 10 * time.Second, maxPause: time.Minute, maxDelay: 30 * time.Minute, roundBytes: 16 << 10}
}

// Link is a link that is up.
type Link interface {
	Peer() string
	Context() context.Context
	Settings() topology.Link
	RTT() time.Duration
	HandshakeTime() time.Duration
}

// SeekQUIC moves a link that this site dialled over TCP to QUIC, once a trial shows that to work.
// trial tests a new connection with rounds of so many bytes, and serves it if it passes.
func (dialer *Dialer) SeekQUIC(link Link, history QUICHistory, trial func(conn *transport.Conn, roundBytes int)) {
	ctx, delay, answers := link.Context(), history.trialDelay, make(chan transport.Answer, maxResolved)
	c := dialer.newCaller(link.Peer(), answers)
	defer c.prober.Close()
	plan := trialPlanOf(link.Settings())
	pause := plan.pause
	spacing := min(handshakesPerTrial*link.HandshakeTime(), plan.maxDelay)
	for probes := 1; wake.Sleep(ctx, max(delay, spacing, backoff.Jitter(pause))); probes, delay = probes+1, 0 {
		if link.Settings().Transport != "" {
			continue
		}
		names := dialer.Site.Peer(c.peer).Addresses
		c.probe(ctx, names)
		wake.Sleep(ctx, leastGrace+graceRoundTrips*link.RTT())
		a := attempt{timeout: dialTimeout + graceRoundTrips*link.RTT()}
		for n := 1; len(answers) > 0; n++ { // any of those that answer, since one may lose large packets
			if answer := <-answers; rand.N(n) == 0 {
				a.address = answer.Address
			}
		}
		if a.address == nil && probes%probesPerBlindTrial == 0 {
			a.address = c.anyAddress(names, nil)
		}
		if a.address == nil || dialer.tooSlowForTrial(link, a.address) {
			continue
		}
		if dialer.try(ctx, c.peer, &a); a.err == nil {
			trial(a.conn, plan.roundBytes)
		}
		pause = backoff.Policy{Max: plan.maxPause}.Next(pause)
	}
}

// tooSlowForTrial reports whether the path was very slow when the link came up, and a new TCP handshake shows that it
// still is. No trial could pass there, and QUIC's repeats would fill the queue until the link itself seemed dead.
func (dialer *Dialer) tooSlowForTrial(link Link, address net.Addr) bool {
	if link.HandshakeTime() < slowHandshake {
		return false
	}
	probe := attempt{overTCP: true, address: address, timeout: connectTimeout}
	dialer.try(link.Context(), link.Peer(), &probe)
	probe.discard()
	return probe.err != nil || probe.rtt > slowHandshake+link.RTT()
}
