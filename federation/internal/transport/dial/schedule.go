package dial

import (
	"math/bits"
	"time"

	"github.com/ferrymq/ferry/store/backoff"
	"github.com/ferrymq/ferry/topology"
)

const (
	// Probes start quick, for a peer that is only restarting, and slow to a steady pace.
	firstProbeInterval = 250 * time.Millisecond
	probeInterval      = time.Second
	// MeteredProbeInterval is the steady pace on a metered link.
	MeteredProbeInterval = 30 * time.Second
	// By this round a metered link has reached its steady pace.
	earlyRounds = 8

	// After about a minute an outage is a long one, and a name is no longer looked up for each probe.
	longOutageRounds     = 64
	longOutageLookupLife = 10 * time.Second
	// A lookup costs several probes' worth of bytes.
	meteredLookupLife = 10 * time.Minute
)

// schedule says what one round of an outage tries.
type schedule struct {
	topology.Link
	round int
	// wantsTCP is set if the link is pinned to TCP, or QUIC has let it down.
	wantsTCP bool
	// sparesTCP is set if a metered link wants TCP without having seen it work, and so cannot afford to try it often.
	sparesTCP bool
}

func (s schedule) allows(overTCP bool) bool { return Allows(s.Link, overTCP) }

// interval is stretched on a metered link by how many probes each round costs it.
func (s schedule) interval(probes int) time.Duration {
	longest := probeInterval
	if s.Metered {
		longest = MeteredProbeInterval * time.Duration(max(1, probes))
	}
	interval := min(firstProbeInterval<<min(s.round, 16), longest)
	return backoff.Jitter(interval)
}

func (s schedule) lookupLife() time.Duration {
	switch {
	case s.Metered && s.round >= earlyRounds:
		return meteredLookupLife
	case s.round >= longOutageRounds:
		return longOutageLookupLife
	}
	return 0
}

// breaksPin says when to try the transport that the link may not use. That
// makes no link, but fetches a version that may have lifted the pin.
func (s schedule) breaksPin() bool { return s.round%256 == 64 }

func (s schedule) triesTCP() bool {
	switch {
	case !s.allows(true):
		return s.breaksPin()
	case s.wantsTCP && !s.sparesTCP:
		return s.round%2 == 0
	case s.Metered && s.round > earlyRounds:
		return s.round%10 == 0
	}
	return s.round > 0 && s.round%2 == 0
}

func (s schedule) connectTimeout() time.Duration {
	if s.Metered {
		return meteredConnectTimeout
	}
	return connectTimeout
}

// dialsBlind says when to dial a site that answers no probe: a firewall may
// pass only QUIC, and a failed handshake tells more than silence does. It is
// often early in an outage, and where only such a dial has got through before.
func (s schedule) dialsBlind(blindOnly bool) bool {
	const rarest = 4096
	switch round := uint(s.round); {
	case !s.allows(false):
		return s.breaksPin()
	case round == 0 || round%4 != 0:
		return false
	case blindOnly && s.Metered && round%128 == 0, blindOnly && !s.Metered && round < rarest/2:
		return true
	default:
		return round%rarest == 0 || bits.OnesCount(round) == 1 && bits.TrailingZeros(round)%2 == 0
	}
}

const (
	firstRetryDelay = 250 * time.Millisecond
	maxRetryDelay   = 30 * time.Second
	// A dial costs several kilobytes, which a metered link can afford only a few times a day.
	maxMeteredRetryDelay = 2 * time.Hour
)

// retryPolicy spaces out dials that come to nothing.
func retryPolicy(metered bool) backoff.Policy {
	if metered {
		return backoff.Policy{First: firstRetryDelay, Max: maxMeteredRetryDelay, Factor: 4}
	}
	return backoff.Policy{First: firstRetryDelay, Max: maxRetryDelay}
}
