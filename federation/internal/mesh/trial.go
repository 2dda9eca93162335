package mesh

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"time"

	"github.com/ferrymq/ferry/federation/internal/transport"
	"github.com/ferrymq/ferry/topology"
)

const (
	// A trial sends several rounds each way, for longer than firewalls take to judge a flow.
	trialRounds  = 4
	trialGap     = 3 * time.Second
	trialTimeout = 25 * time.Second
	// A trial moves the bytes of dozens of handshakes, and would take up a very slow path. So
	// trials are at least so many times as far apart as the link's own handshake took.
	handshakesPerTrial = 100
	// A handshake that takes this much more than a round trip is short of bandwidth.
	slowHandshake = time.Second
	// Every so many knocks without an answer, a trial is made regardless.
	knocksPerBlindTrial = 64

	// handoverTimeout is how long the acceptor leaves it to the dialler to close the connection that was replaced.
	handoverTimeout = 10 * time.Second
)

// trialPlan says how eagerly a link on TCP looks for its way back.
type trialPlan struct {
	// pause is between knocks, and doubles up to maxPause while trials fail.
	pause, maxPause time.Duration
	// maxDelay bounds the wait for the first knock, which grows with each return that did not last that long.
	maxDelay   time.Duration
	roundBytes int
}

func trialPlanOf(link topology.Link) trialPlan {
	if link.Metered {
		return trialPlan{pause: 10 * time.Minute, maxPause: 6 * time.Hour, maxDelay: 12 * time.Hour, roundBytes: 2 << 10}
	}
	return trialPlan{pause: 10 * time.Second, maxPause: time.Minute, maxDelay: 30 * time.Minute, roundBytes: 16 << 10}
}

// seekQUIC moves a link that this site dialled over TCP to QUIC, once a trial shows that to work.
func (m *Mesh) seekQUIC(link *Link, delay time.Duration) {
	ctx, answers := link.ctx, make(chan transport.Answer, maxResolved)
	c := m.newCaller(link.Peer(), answers)
	defer c.door.Close()
	plan := trialPlanOf(link.Settings())
	pause := plan.pause
	spacing := min(handshakesPerTrial*link.session.conn.HandshakeTime, plan.maxDelay)
	for knocks := 1; sleep(ctx, max(delay, spacing, pause-rand.N(pause/8))); knocks, delay = knocks+1, 0 {
		if link.Settings().Transport != "" {
			continue
		}
		m.mu.Lock()
		names := m.addressesOf(c.peer)
		m.mu.Unlock()
		c.knock(ctx, names)
		sleep(ctx, leastGrace+graceRoundTrips*link.RTT())
		a := attempt{patience: dialPatience + graceRoundTrips*link.RTT()}
		for n := 1; len(answers) > 0; n++ { // any of those that answer, since one may lose large packets
			if answer := <-answers; rand.N(n) == 0 {
				a.address = answer.Address
			}
		}
		if a.address == nil && knocks%knocksPerBlindTrial == 0 {
			a.address = c.anyAddress(names, nil)
		}
		if a.address == nil || m.tooSlowForTrial(link, a.address) {
			continue
		}
		if m.try(ctx, c.peer, &a); a.err == nil {
			s := newSession(a.conn)
			if s.tried = runTrial(ctx, s, plan.roundBytes) == nil; s.tried {
				_ = m.serve(s) // serve records what matters
			}
		}
		pause = min(2*pause, plan.maxPause)
	}
}

// tooSlowForTrial reports whether the path was very slow when the link came up, and a new TCP handshake shows that it
// still is. No trial could pass there, and QUIC's repeats would fill the queue until the link itself seemed dead.
func (m *Mesh) tooSlowForTrial(link *Link, address net.Addr) bool {
	if link.session.conn.HandshakeTime < slowHandshake {
		return false
	}
	probe := attempt{overTCP: true, address: address, patience: connectPatience}
	m.try(link.ctx, link.Peer(), &probe)
	probe.discard()
	return probe.err != nil || probe.rtt > slowHandshake+link.RTT()
}

// runTrial has the peer echo full packets, and closes the connection if it does not.
func runTrial(ctx context.Context, s *session, roundBytes int) error {
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { s.conn.Close(transport.Stalled, "the trial did not finish") })()
	s.in = bufio.NewReader(s.conn.Control)
	padding := make([]byte, roundBytes)
	for round := range trialRounds {
		if round > 0 {
			sleep(ctx, trialGap)
		}
		if _, err := s.conn.Control.Write(appendFrame(nil, trialFrame, padding)); err != nil {
			return s.conn.Fail(err)
		}
		kind, echo, err := readFrame(s.in)
		if err == nil && (kind != trialFrame || !bytes.Equal(echo, padding)) {
			err = errors.New("the peer did not echo the trial")
		}
		if err != nil {
			return s.conn.Fail(err)
		}
	}
	return nil
}

// echoTrial sends back the trial frames that come before a hello, if any do.
func echoTrial(s *session) error {
	for {
		if next, err := s.in.Peek(1); err != nil || next[0] != trialFrame {
			return err
		}
		_, padding, err := readFrame(s.in)
		if err == nil {
			_, err = s.conn.Control.Write(appendFrame(nil, trialFrame, padding))
		}
		if err != nil {
			return err
		}
		s.tried = true
	}
}

// handOver ends a session on TCP whose place a QUIC one takes in the same step,
// so that the link never counts as down. It needs m.mu.
func (m *Mesh) handOver(old, next *session) {
	const reason = "the link has moved to QUIC"
	p := old.peer
	if link := p.link(); link != nil {
		plan := trialPlanOf(link.Settings())
		p.quic.trialDelay, next.handedOver = min(4*max(p.quic.trialDelay, plan.pause), plan.maxDelay), true
		old.stopLink(errors.New(reason))
		m.reroute = true
	}
	old.dismissed, p.quic.strikes, p.quic.failures = true, maxStrikes-1, maxFailures-1 // one early death is then enough
	m.running.Go(func() {
		if !old.conn.Dialled { // the dialler must have this end's hello before it sees the old connection go
			sleep(old.conn.Context(), handoverTimeout)
		}
		old.conn.Close(transport.Replaced, reason)
	})
}
